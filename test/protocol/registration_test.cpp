// What a call costs a device in registrations, and the pages that it registers.
#include <fstream>

#include "support/catch.hpp"
#include "support/stack.hpp"

namespace rpcrdma::test {
namespace {

/// The kernel's flags for the mapping that holds `bytes`, as in "rd wr hg".
std::string flags_of(Bytes bytes) {
  std::ifstream maps("/proc/self/smaps");
  bool holds = false;
  for (std::string line; std::getline(maps, line);) {
    if (const std::size_t dash = line.find('-'); dash < line.find(' ')) {
      holds = std::stoull(line, nullptr, 16) <= address_of(bytes) &&
              address_of(bytes) + bytes.size() <= std::stoull(line.substr(dash + 1), nullptr, 16);
    } else if (holds && line.starts_with("VmFlags:")) {
      return line;
    }
  }
  return {};
}

/// Neither a kernel without huge pages nor an emulator does.
bool takes_huge_page_advice() {
  const memory::Pages pages(2 * mib);
  ::madvise(pages.bytes().data(), pages.bytes().size(), MADV_HUGEPAGE);
  return flags_of(pages.bytes()).find(" hg") != std::string::npos;
}

}  // namespace

TEST_CASE("in steady state, only a key that has to end with its call takes a registration",
          "[fabric]") {
  const bool is_announced = GENERATE(false, true);
  const std::size_t size = GENERATE(20'000, 600'000);
  CAPTURE(is_announced, size);
  Pair pair;
  pair.server.hold = true;
  Buffer call = echo_call(1, noise(size));
  Buffer result(size);
  Buffer reply = echo_of(call);
  if (is_announced) {
    pair.client.environment.announced.add(call);
    pair.client.environment.announced.add(result);
    pair.server.environment.announced.add(reply);
  }
  // The reply is in the server's own memory, as that of a READ is.
  const auto make_calls = [&](int count) {
    for (; count != 0; --count) {
      Outcome& outcome = pair.client.call(Gather(call), {.result = result});
      pair.wiring.until([&pair] { return !pair.server.held.empty(); });
      pair.server.connection.responder().reply(*std::exchange(pair.server.held, {}).front(),
                                               Gather(reply), nullptr, protocol::Lent::yes);
      REQUIRE((pair.wait(outcome).reply == reply));
      pair.wiring.settle();
    }
    return std::pair(pair.client.counters().registrations, pair.server.counters().registrations);
  };
  constexpr int calls = 4;
  const auto before = make_calls(2);
  const auto after = make_calls(calls);

  const fabric::Properties& client = pair.client.endpoint()->properties();
  const fabric::Properties& server = pair.server.endpoint()->properties();
  // Without windows, each of the two chunks is a region; so is a sink that the peer could write to.
  CHECK(after.first - before.first == (client.registers && !client.windows ? 2 * calls : 0));
  CHECK(after.second - before.second == (server.exposes_sinks ? calls : 0));
  CHECK_FALSE((server.exposes_sinks && server.keeps_read_pages));  // siw needs no such sink
  CHECK((!pair.wiring.network || pair.wiring.network->exposed() == 0));
}

TEST_CASE("what the pool could not keep is registered in place, and not copied as well") {
  Pair pair("connection_memory=128K", "", Wiring(sim::Device{}));
  Buffer result(200'000);
  REQUIRE(pair.echoes(echo_call(1, noise(result.size())), {.result = result}));
  CHECK(pair.client.counters().bounced_unannounced_bytes == 0);
}

TEST_CASE("large blocks lie side by side on huge pages, and begin in mid-page") {
  memory::Budget budget(SIZE_MAX);
  const Options options = Options::parse("");
  memory::BulkPool pool(budget, options);
  {
    const std::array blocks{pool.get(mib), pool.get(mib), pool.get(64 * kib)};
    CHECK(address_of(blocks[0]->bytes()) % (2 * mib) == 2 * kib);
    CHECK(address_of(blocks[1]->bytes()) % (4 * kib) == 2 * kib);
    CHECK(address_of(blocks[1]->bytes()) - address_of(blocks[0]->bytes()) <= mib + 64 * kib);
    if (takes_huge_page_advice()) {
      CHECK_SAYS(flags_of(blocks[1]->bytes()), " hg");
      CHECK(flags_of(blocks[2]->bytes()).find(" hg") == std::string::npos);
    }
    CHECK(budget.slack == 2 * mib);
  }
  pool.trim();
  pool.trim();
  CHECK(budget.bulk() == 0);
}

TEST_CASE("a reply_size over connection_memory is registered once") {
  Pair pair("extensions=off,reply_size=1M,connection_memory=64K", "", Wiring(sim::Device{}));
  const auto after_call = [&pair] {
    REQUIRE(pair.echoes(echo_call(1, noise(10), unbound_program)));
    return pair.client.counters().registrations;
  };
  after_call();
  const auto before = after_call();
  CHECK(after_call() == before);
}

}  // namespace rpcrdma::test
