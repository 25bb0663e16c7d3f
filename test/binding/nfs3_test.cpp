#include "base/error.hpp"
#include "binding/catalog.hpp"
#include "binding/walker.hpp"
#include "support/catch.hpp"
#include "support/messages.hpp"

namespace rpcrdma::test {
namespace {

using binding::Items;

const binding::Procedure& nfs(std::uint32_t version, std::uint32_t procedure,
                              std::uint32_t program = 100003) {
  static const binding::Catalog catalog;
  const binding::Procedure* found =
      catalog.find({.program = program, .version = version, .procedure = procedure});
  REQUIRE(found != nullptr);
  return *found;
}

binding::Shape shape_of(const binding::Procedure& procedure, const Buffer& arguments) {
  binding::Shape shape;
  wire::Reader in(arguments);
  REQUIRE(read_arguments(procedure, in, shape));
  return shape;
}

Items results_of(const binding::Procedure& procedure, const Buffer& results) {
  Items items;
  wire::Reader in(results);
  REQUIRE(read_results(procedure, in, binding::FirstItem::present, items));
  return items;
}

}  // namespace

TEST_CASE("NFSv3 has four eligible items") {
  const Buffer fh = opaque(noise(30));
  const Buffer data = opaque(noise(101));
  CHECK(shape_of(nfs(3, 7), join({fh, words({0, 0, 101, 0}), data})).items == Items{{56, 101}});
  CHECK(shape_of(nfs(3, 10), join({fh, opaque(noise(5)), words({0, 0, 0, 0, 0, 1}), data})).items ==
        Items{{76, 101}});
  CHECK(shape_of(nfs(3, 10), join({fh, opaque(noise(5)),
                                   words({1, 7, 1, 7, 1, 7, 1, 7, 7, 2, 7, 7, 2, 7, 7}), data}))
            .items == Items{{112, 101}});
  CHECK(results_of(nfs(3, 6), join({words({0, 1}), noise(84), words({101, 1}), data})) ==
        Items{{104, 101}});
  CHECK(results_of(nfs(3, 6), join({words({0, 0, 101, 1}), data})) == Items{{20, 101}});
  CHECK(results_of(nfs(3, 6), words({70, 0})).empty());
  CHECK(results_of(nfs(3, 5), join({words({0, 0}), data})) == Items{{12, 101}});
}

TEST_CASE("NFSv2 has the same four") {
  const Buffer fh = noise(32);
  const Buffer data = opaque(noise(101));
  CHECK(shape_of(nfs(2, 8), join({fh, words({0, 0, 0}), data})).items == Items{{48, 101}});
  CHECK(shape_of(nfs(2, 13), join({fh, opaque(noise(5)), data, noise(32)})).items ==
        Items{{48, 101}});
  CHECK(results_of(nfs(2, 6), join({words({0}), noise(68), data})) == Items{{76, 101}});
  CHECK(results_of(nfs(2, 5), join({words({0}), data})) == Items{{8, 101}});
  CHECK(shape_of(nfs(2, 6), join({fh, words({0, 65536, 0})})).results.value().first_item == 8192);
}

TEST_CASE("a count bounds READ and READDIR, and every other NFSv3 reply fits 1 KiB") {
  const Buffer arguments = join({opaque(noise(8)), words({0, 0, 5001, 0, 6000, 7000, 0, 0, 0, 0})});
  const auto bound = [&](std::uint32_t procedure) {
    return shape_of(nfs(3, procedure), arguments).results.value();
  };
  CHECK(bound(6).first_item == 5001);
  CHECK(bound(6).size == 104 + 5004);
  CHECK(bound(16).size >= 6004);
  CHECK(bound(16).size < 6200);
  CHECK(bound(17).size >= 7004);
  CHECK(bound(17).items == 0);
  for (const std::uint32_t procedure : {0, 1, 2, 3, 4, 8, 9, 11, 12, 13, 14, 15, 18, 19, 20, 21}) {
    CHECK(28 + wire::max_reply_header_size + bound(procedure).size <= kib);
  }
  CHECK(shape_of(nfs(3, 6), arguments).may_resend);
  CHECK_FALSE(shape_of(nfs(3, 12), arguments).may_resend);
}

TEST_CASE("NFSACL bounds its replies, and only GETACL's may be outgrown") {
  const std::uint32_t version = GENERATE(2U, 3U);
  const binding::Bound get = shape_of(nfs(version, 1, 100227), {}).results.value();
  CHECK(get.size > 24 * kib);
  CHECK(get.excess == binding::Excess::retry);
  CHECK(get.items == 0);
  const binding::Bound set = shape_of(nfs(version, 2, 100227), {}).results.value();
  CHECK(set.size < 512);
  CHECK(set.excess == binding::Excess::none);
}

TEST_CASE("a description that makes no sense is refused") {
  binding::Catalog catalog;
  const auto describe = [&catalog](std::vector<rpcrdma_field> fields, std::size_t copies = 1) {
    fields.push_back({RPCRDMA_END, 0});
    const std::vector<rpcrdma_procedure> procedures(copies, {1, nullptr, fields.data(), 0});
    catalog.describe({7, 1, procedures.data(), procedures.size()});
  };
  CHECK_THROWS_AS(describe({{RPCRDMA_FIXED, 6}}), Failure);
  CHECK_THROWS_AS(describe({{RPCRDMA_REST, 8}, {RPCRDMA_BULK, 8}}), Failure);
  CHECK_THROWS_AS(describe({}, 2), Failure);
  CHECK(catalog.find({.program = 7, .version = 1, .procedure = 1}) == nullptr);
  describe({});
  CHECK(catalog.find({.program = 7, .version = 1, .procedure = 1}) != nullptr);
  CHECK_THROWS_AS(describe({}), Failure);
}

}  // namespace rpcrdma::test
