// Says what our decoders make of captured messages, to be compared with tshark.
//
// Each line of input is "header HEX" for a Send, or "nfs4 HEX" for a COMPOUND call or reply. Each
// gets one line of JSON. "cases -" gets a call and a reply for each case of the unit tests.
#include <iostream>
#include <nlohmann/json.hpp>

#include "binding/nfs.hpp"
#include "binding/nfs4_cases.hpp"
#include "binding/walker.hpp"
#include "support/fenced.hpp"
#include "support/messages.hpp"
#include "wire/header.hpp"
#include "wire/rpc.hpp"

namespace rpcrdma::test {
namespace {

using Json = nlohmann::json;

Json dissect_header(const Buffer& message) {
  wire::Header header;
  if (decode(message, header).verdict != wire::Verdict::valid) {
    return nullptr;
  }
  Json out{{"xid", raw(header.xid)},     {"version", header.version},
           {"credit", header.credit},    {"procedure", raw(header.procedure)},
           {"positions", Json::array()}, {"counts", Json::array()},
           {"segments", Json::array()}};
  const auto add = [&out](const Segment& segment) {
    out["segments"].push_back({raw(segment.handle), raw(segment.length), segment.offset});
  };
  for (const wire::ReadSegment& segment : header.read_list) {
    out["positions"].push_back(segment.position);
    add(segment.target);
  }
  if (header.has_reply_chunk) {
    header.write_list.push_back(header.reply_chunk);
  }
  for (const wire::Chunk& chunk : header.write_list) {
    out["counts"].push_back(chunk.size());
    std::ranges::for_each(chunk, add);
  }
  return out;
}

/// Where the walk ended; nothing if it refused the message.
std::optional<std::size_t> walk(Bytes message, bool is_call, binding::Items& items) {
  static const binding::Program program = binding::nfs4();
  wire::Reader in(message);
  wire::RpcCall call;
  binding::Shape shape;
  const bool sound =
      is_call ? read_call(in, call) && read_arguments(program.procedures[1], in, shape)
              : read_success(in) && read_results(program.procedures[1], in,
                                                 binding::FirstItem::present, shape.items);
  items = shape.items;
  return sound ? std::optional(in.position()) : std::nullopt;
}

Json dissect_compound(Buffer message) {
  const bool is_call = load<std::uint32_t>(message, 4) == 0;
  binding::Items items;
  Json out{{"whole", walk(message, is_call, items) == message.size()},
           {"items", Json::array()},
           {"operations", Json::array()},
           {"cuts_accepted", 0}};
  for (const binding::Item& item : items) {
    out["items"].push_back({item.position, item.size});
  }

  Fenced memory(message.size());
  std::size_t accepted = 0;
  for (std::size_t size = 0; size < message.size(); ++size) {
    accepted += walk(memory.hold(Bytes(message).first(size)), is_call, items) ? 1 : 0;
  }
  out["cuts_accepted"] = accepted;

  // An operation starts where the walk ends if the COMPOUND claims only those before it.
  wire::Reader in(message);
  wire::RpcCall call;
  in.skip(is_call ? (read_call(in, call) ? 0 : SIZE_MAX)
                  : (read_success(in) ? word_size : SIZE_MAX));
  in.skip(padded(in.word()) + (is_call ? word_size : 0));
  const std::size_t count_at = in.position();
  const std::uint32_t count = in.word();
  for (std::uint32_t claimed = 0; claimed < count; ++claimed) {
    store(message, count_at, claimed);
    out["operations"].push_back(walk(message, is_call, items).value_or(0));
  }
  return out;
}

/// PUTROOTFH follows each, so that its end shows.
Json built_cases() {
  Json out = Json::array();
  for (const Nfs4Case& each : nfs4_cases()) {
    const auto xid = static_cast<std::uint32_t>(out.size());
    const std::vector<Nfs4Case> operations{each, {24, {}, words({0})}};
    out.push_back({{"operation", each.operation},
                   {"call", rpc_call(xid, 100003, 4, 1, compound_arguments(2, operations))},
                   {"reply", rpc_reply(xid, compound_results(operations))}});
  }
  return out;
}

}  // namespace
}  // namespace rpcrdma::test

int main() {                      // NOLINT(*-exception-escape)
  using namespace rpcrdma::test;  // NOLINT(google-build-using-namespace)
  for (std::string kind, digits; std::cin >> kind >> digits;) {
    if (kind == "cases") {
      std::cout << built_cases() << '\n';
    } else {
      std::cout << (kind == "header" ? dissect_header(hex(digits)) : dissect_compound(hex(digits)))
                << '\n';
    }
  }
}
