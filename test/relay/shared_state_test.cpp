// What the relay's threads share, where a test of the gateway would have to wait for minutes or
// could not choose the order of events.
#include "relay/shared_state.hpp"

#include "support/catch.hpp"

namespace rpcrdma::relay {
namespace {

using namespace std::chrono_literals;

TEST_CASE("a reply is kept until ten minutes after its connection has ended") {
  ReplyCache cache(mib, 2);
  ReplyCache::Client original(cache);
  ReplyCache::Client resender(cache);
  CallKey key;
  key.xid = Xid{7};
  const Time start{};
  original.note_call(key.origin, key.xid);
  resender.note_call(key.origin, key.xid);
  REQUIRE(original.keep(key, std::make_shared<ReplyCache::Reply>(100), start));

  CHECK(resender.find(key, start + 1h));
  original.end(start + 1h);
  CHECK(resender.find(key, start + 1h + 10min - 1s));
  CHECK_FALSE(resender.find(key, start + 1h + 10min));
}

TEST_CASE("replies that have expired make room for others") {
  ReplyCache cache(mib, 2);
  const auto keep_one = [&cache](Time now) {
    ReplyCache::Client client(cache);
    const bool is_kept = client.keep({}, std::make_shared<ReplyCache::Reply>(kib), now);
    client.end(now);
    return is_kept;
  };
  std::size_t count = 0;
  while (count < kib && keep_one({})) {
    ++count;
  }
  CHECK(count > kib / 2);
  CHECK(count < kib);
  CHECK(keep_one(Time() + 10min));
}

TEST_CASE("one record at a time exceeds the budget, that of the relay which has waited longest") {
  BufferBudget budget(mib);
  BufferBudget::Account first(budget, {});
  BufferBudget::Account second(budget, {});
  BufferBudget::Account third(budget, {});
  std::array<BufferBudget::Charge, 3> charges;
  REQUIRE(first.raise(charges[0], mib / 2));
  REQUIRE(second.raise(charges[1], mib / 2));

  CHECK(first.raise(charges[0], 8 * mib));
  CHECK_FALSE(second.raise(charges[1], 8 * mib));
  CHECK_FALSE(third.raise(charges[2], 8 * mib));
  charges[0] = {};
  CHECK_FALSE(third.raise(charges[2], 8 * mib));
  CHECK(second.raise(charges[1], 8 * mib));
  charges[1] = {};
  CHECK(third.raise(charges[2], 8 * mib));
  CHECK_FALSE(budget.has_waiters());
}

TEST_CASE("half of the budget is left for relays that hold nothing") {
  BufferBudget budget(mib);
  BufferBudget::Account busy(budget, {});
  BufferBudget::Account other(budget, {});
  std::array<BufferBudget::Charge, 4> charges;
  REQUIRE(busy.raise(charges[0], mib / 2));
  REQUIRE(busy.raise(charges[1], kib));  // the excess

  CHECK_FALSE(busy.raise(charges[2], kib));
  CHECK(other.raise(charges[3], mib / 2));
}

}  // namespace
}  // namespace rpcrdma::relay
