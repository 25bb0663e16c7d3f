#include <unistd.h>

#include "memory/bulk_pool.hpp"
#include "support/catch.hpp"

namespace rpcrdma::test {

// test/toolchains/run has this meet pages of 64 KiB.
TEST_CASE("the pool counts the pages that a block takes, whatever their size") {
  const auto page = static_cast<std::size_t>(::getpagesize());
  const std::size_t size = GENERATE(as<std::size_t>{}, 1, 5000, 64 * kib, 300'000, mib);
  const Options options = Options::parse("");
  memory::Budget budget(SIZE_MAX);
  memory::BulkPool pool(budget, options);
  const memory::Block block = pool.get(size);

  const std::size_t start = address_of(block->bytes());
  const std::size_t taken = round_up(start + block->bytes().size(), page) - start / page * page;
  CHECK(taken <= pool.busy_bytes() + pool.busy_bytes() / 16);
}

}  // namespace rpcrdma::test
