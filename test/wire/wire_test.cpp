#include "support/catch.hpp"
#include "support/messages.hpp"
#include "wire/header.hpp"
#include "wire/private_data.hpp"
#include "wire/rpc.hpp"

namespace rpcrdma::test {

using wire::PrivateData;

TEST_CASE("a header is encoded as RFC 8166, section 4.7, lays it out") {
  wire::Header header;
  header.xid = Xid{0x11};
  header.credit = 32;
  header.read_list = {{148, {Handle{0xa}, Length{5}, 0x1'0000'0002}}};
  header.write_list = {{{Handle{0xb}, Length{6}, 3}, {Handle{0xc}, Length{7}, 4}}, {}};
  header.has_reply_chunk = true;
  header.reply_chunk = {{Handle{0xd}, Length{8}, 5}};
  const Buffer expected =
      join({words({0x11, 1, 32, 0}), words({1, 148, 0xa, 5, 1, 2, 0}),
            words({1, 2, 0xb, 6, 0, 3, 0xc, 7, 0, 4, 1, 0, 0}), words({1, 1, 0xd, 8, 0, 5})});
  Buffer encoded(encoded_size(header));
  CHECK(encode(header, encoded).empty());
  CHECK(encoded == expected);

  wire::Header decoded;
  const Buffer message = join({expected, words({0x11, 0})});
  CHECK(decode(message, decoded).payload.size() == 8);
  CHECK(decoded == header);

  for (std::size_t size = 0; size < expected.size(); ++size) {
    CAPTURE(size);
    const Buffer cut(expected.begin(), expected.begin() + static_cast<std::ptrdiff_t>(size));
    CHECK(decode(cut, decoded).verdict ==
          (size < 28 ? wire::Verdict::discard : wire::Verdict::bad_header));
  }
}

TEST_CASE("private data is as Linux sends it") {
  const PrivateData linux_client{true, 4096, 4096};
  CHECK(std::ranges::equal(linux_client.encode(), hex("f6ab0e18 01 01 03 03")));
  CHECK(PrivateData::decode(hex("f6ab0e18 01 01 03 03")) == linux_client);
  CHECK(PrivateData::decode(hex("000000 f6ab0e18 01 fe 00 ff 0000")) ==
        PrivateData{false, kib, 256 * kib});
}

TEST_CASE("unusable private data means 1 KiB and no invalidation") {
  const std::string digits =
      GENERATE("", "f6ab0e18 01 01 03", "f6ab0e18 02 01 03 03", "f6ab0e19 01 01 03 03");
  CHECK(PrivateData::decode(hex(digits)) == PrivateData{false, kib, kib});
}

TEST_CASE("a reader gives the same words however its bytes are cut") {
  const Buffer bytes = words({1, 0xa1b2c3d4, 3, 4});
  const Buffer twin = join({bytes});
  for (std::size_t first = 0; first <= bytes.size(); ++first) {
    for (std::size_t second = first; second <= bytes.size(); ++second) {
      Gather pieces(Bytes(bytes).first(first));
      pieces.append(Bytes(twin).subspan(first, second - first));
      pieces.append(Bytes(bytes).subspan(second));
      wire::Reader in(pieces);
      REQUIRE(in.hyper() == 0x1'a1b2c3d4);
      in.skip(4);
      REQUIRE(in.word() == 4);
      REQUIRE(in.ok());
      REQUIRE(in.word() == 0);
      REQUIRE_FALSE(in.ok());
    }
  }
}

TEST_CASE("results start after the verifier of a reply that succeeded") {
  const auto results_at = [](const Buffer& reply) {
    wire::Reader in(reply);
    return wire::read_success(in) ? in.position() : 0;
  };
  CHECK(results_at(words({7, 1, 0, 0, 0, 0})) == 24);
  CHECK(results_at(words({7, 1, 0, 2, 5, 9, 9, 0, 1})) == 32);
  CHECK(results_at(words({7, 1, 0, 0, 0, 1})) == 0);
  CHECK(results_at(words({7, 1, 1, 0, 0, 0})) == 0);
  CHECK(results_at(words({7, 1, 0, 0, 0})) == 0);
}

}  // namespace rpcrdma::test
