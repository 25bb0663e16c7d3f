#include <sys/mman.h>

#include <set>

#include "binding/nfs.hpp"
#include "binding/nfs4_cases.hpp"
#include "binding/walker.hpp"
#include "support/catch.hpp"
#include "support/fenced.hpp"

namespace rpcrdma::test {
namespace {

using binding::Excess;
using binding::FirstItem;
using binding::Items;
using Compound = std::vector<Nfs4Case>;

const binding::Procedure& compound() {
  static const binding::Program program = binding::nfs4();
  return program.procedures.at(1);
}

Nfs4Case first_case(std::uint32_t operation) {
  const Compound cases = nfs4_cases();
  return *std::ranges::find(cases, operation, &Nfs4Case::operation);
}

binding::Shape shape_of(const Compound& operations, std::uint32_t minor_version = 1) {
  const Buffer arguments = compound_arguments(minor_version, operations);
  binding::Shape shape;
  wire::Reader in(arguments);
  REQUIRE(read_arguments(compound(), in, shape));
  return shape;
}

}  // namespace

TEST_CASE("every operation is walked to its last byte, and no cut of it is accepted") {
  const Buffer data = noise(7);
  std::set<std::uint32_t> covered;
  Fenced memory(4 * kib);
  for (const Nfs4Case& each : nfs4_cases()) {
    CAPTURE(each.operation, covered.count(each.operation));
    covered.insert(each.operation);
    binding::Shape shape;
    Items items;

    const Buffer arguments = compound_arguments(2, {each, nfs4_write(data)});
    wire::Reader in(arguments);
    REQUIRE(read_arguments(compound(), in, shape));
    REQUIRE_FALSE(shape.items.empty());
    CHECK(shape.items.back() == binding::Item{arguments.size() - 8, 7});
    CHECK(shape.items.size() ==
          (each.operation == 38 || (each.operation == 6 && load<std::uint32_t>(each.arguments) == 5)
               ? 2
               : 1));

    const Buffer results = compound_results({each, nfs4_read(7, data)});
    wire::Reader back(results);
    REQUIRE(read_results(compound(), back, FirstItem::present, items));
    REQUIRE_FALSE(items.empty());
    CHECK(items.back() == binding::Item{results.size() - 8, 7});
    CHECK(items.size() == (each.operation == 25 || each.operation == 27 ? 2 : 1));

    const binding::Bound bound = shape_of({each}).results.value();
    CHECK((bound.excess != Excess::none || bound.size >= compound_results({each}).size()));

    for (std::size_t size = 0; size < arguments.size(); ++size) {
      wire::Reader cut(memory.hold(Bytes(arguments).first(size)));
      REQUIRE_FALSE(read_arguments(compound(), cut, shape));
    }
    for (std::size_t size = 0; size < results.size(); ++size) {
      wire::Reader cut(memory.hold(Bytes(results).first(size)));
      REQUIRE_FALSE(read_results(compound(), cut, FirstItem::present, items));
    }
  }
  CHECK(covered.size() == 75 - 2 + 1);
}

TEST_CASE("the walker does not touch payload bytes") {
  const memory::Pages payload(mib);
  REQUIRE(::mprotect(payload.bytes().data(), mib, PROT_NONE) == 0);
  const Nfs4Case getattr = first_case(9);
  const Buffer whole = compound_arguments(1, {nfs4_write(Buffer(mib)), getattr});
  const std::size_t tail = 4 + getattr.arguments.size();
  Gather message(Bytes(whole).first(whole.size() - tail - mib));
  message.append(payload.bytes());
  message.append(Bytes(whole).last(tail));

  binding::Shape shape;
  wire::Reader in(message);
  CHECK(read_arguments(compound(), in, shape));
  CHECK(in.left() == 0);
  CHECK(shape.items == Items{{whole.size() - tail - mib, mib}});
}

TEST_CASE("counts that a message cannot hold end the walk at once") {
  const Buffer arguments = GENERATE(words({0, 1, UINT32_MAX, 24}), words({0, 1, 1, 55, UINT32_MAX}),
                                    words({0, 1, 1, 9, UINT32_MAX}), words({UINT32_MAX, 1, 0}));
  binding::Shape shape;
  wire::Reader in(arguments);
  CHECK_FALSE(read_arguments(compound(), in, shape));
}

TEST_CASE("a reduced result is found, and those after it where they will stand") {
  const Compound operations{first_case(22), nfs4_read(101, noise(101)), nfs4_read(9, noise(9))};
  Buffer results = compound_results(operations);
  Items expected;
  wire::Reader whole(results);
  REQUIRE(read_results(compound(), whole, FirstItem::present, expected));
  const auto start = results.begin() + static_cast<std::ptrdiff_t>(expected.at(0).position);
  results.erase(start, start + 104);

  Items items;
  wire::Reader reduced(results);
  CHECK(read_results(compound(), reduced, FirstItem::reduced, items));
  CHECK(items == expected);
}

TEST_CASE("at what it does not know the walker stops, and promises nothing") {
  const Nfs4Case write = nfs4_write(noise(9));
  const Nfs4Case unknown = GENERATE(Nfs4Case{76, words({38, 38}), {}}, Nfs4Case{2, {}, {}},
                                    Nfs4Case{56, words({1, 7}), {}});
  const binding::Shape shape = shape_of({write, nfs4_read(9, {}), unknown, write});
  CHECK(shape.items.size() == 1);
  CHECK(shape.unknown_from < compound_arguments(1, {write, nfs4_read(9, {}), unknown}).size() + 1);
  CHECK(shape.results.value().excess == Excess::unknown);
  CHECK_FALSE(shape.results.value().takes_write_chunk);
  CHECK_FALSE(shape.may_resend);
  CHECK(shape_of({write}, 3).items.empty());
}

TEST_CASE("a Write chunk is for a COMPOUND's only READ") {
  const Nfs4Case read = nfs4_read(70'001, {});
  const auto takes = [](const Compound& operations) {
    return shape_of(operations).results.value().takes_write_chunk;
  };
  CHECK(takes({first_case(53), first_case(22), read, first_case(9)}));
  CHECK_FALSE(takes({read, read}));
  CHECK_FALSE(takes({first_case(27)}));
  CHECK_FALSE(takes({first_case(27), read}));
  CHECK_FALSE(takes({first_case(68), read}));
}

TEST_CASE("a COMPOUND may be resent if a session guards it or all of it is idempotent") {
  CHECK(shape_of({first_case(22), first_case(38)}, 0).may_resend);
  CHECK_FALSE(shape_of({first_case(22), first_case(28)}, 0).may_resend);
  CHECK(shape_of({first_case(53), first_case(22), first_case(28)}).may_resend);
  CHECK_FALSE(shape_of({first_case(28), first_case(53)}).may_resend);
}

TEST_CASE("only attributes without a bound, in a harmless NFSv4.0 call, allow a retry") {
  const Nfs4Case acl = nfs4_getattr({1U << 12}, {});
  const auto excess = [](const Compound& operations, std::uint32_t minor) {
    return shape_of(operations, minor).results.value().excess;
  };
  CHECK(excess({first_case(9)}, 0) == Excess::none);
  CHECK(excess({first_case(22), acl}, 0) == Excess::retry);
  CHECK(excess({nfs4_getattr({0, 0, 0, 1}, {})}, 0) == Excess::retry);
  CHECK(excess({first_case(29), acl}, 0) == Excess::unknown);
  CHECK(excess({first_case(53), acl}, 1) == Excess::unknown);
  CHECK(excess({first_case(33), acl}, 0) == Excess::unknown);
}

}  // namespace rpcrdma::test
