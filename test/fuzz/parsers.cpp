// The targets that keep no state.
#include <algorithm>

#include "base/error.hpp"
#include "base/options.hpp"
#include "binding/catalog.hpp"
#include "binding/walker.hpp"
#include "fuzz/fuzz.hpp"
#include "wire/header.hpp"
#include "wire/private_data.hpp"

namespace rpcrdma::fuzz {
namespace {

void check_items(const binding::Items& items, std::size_t message_size) {
  std::size_t end = 0;
  for (const binding::Item& item : items) {
    insist(item.position >= end && item.position % word_size == 0,
           "items overlap, or are not aligned");
    end = item.end();
  }
  insist(end <= message_size, "an item ends after its message");
}

}  // namespace

void header(Bytes input) {
  wire::Header header;
  const auto [verdict, payload] = wire::decode(input, header, {.write_chunks = 16, .segments = 64});
  insist(header.write_list.size() <= 16 && header.read_list.size() <= 64, "a limit was passed");
  if (verdict != wire::Verdict::valid) {
    return;
  }
  Buffer again(encoded_size(header));
  insist(encode(header, again).empty(), "a header is shorter than it says");
  if (header.procedure == wire::Procedure::error && header.error <= wire::ErrorCode::chunk) {
    again.resize(header.error == wire::ErrorCode::vers ? 28 : 20);  // without our padding
  }
  insist(again.size() <= input.size() && same(again, input.first(again.size())),
         "a header is not encoded as it came");
  insist(payload.empty() || payload.data() == input.subspan(again.size()).data(),
         "the payload does not follow the header");
}

void private_data(Bytes input) {
  const auto data = wire::PrivateData::decode(input);
  insist(std::min(data.send_size, data.receive_size) >= kib &&
             std::max(data.send_size, data.receive_size) <= 256 * kib,
         "a threshold is out of range");
  insist(wire::PrivateData::decode(data.encode()) == data,
         "private data does not survive encoding");
}

void options(Bytes input) {
  const std::string_view text(reinterpret_cast<const char*>(input.data()), input.size());
  const auto refusals_are_one_line = [](auto parse) {
    try {
      parse();
    } catch (const Failure& failure) {
      insist(std::ranges::all_of(failure.error().text, [](char c) { return c >= ' ' && c <= '~'; }),
             "an error repeats raw input");
    }
  };
  refusals_are_one_line([text] { HostPort::parse(text); });
  refusals_are_one_line([text] {
    const Options parsed = Options::parse(text);
    insist(parsed.credits != 0 && parsed.inline_size % kib == 0 && parsed.inline_size != 0 &&
               parsed.max_message <= kib * mib && parsed.stall_timeout > Duration{},
           "a value out of range was taken");
  });
}

void walk(std::uint32_t program, std::uint32_t version, Bytes input) {
  static const binding::Catalog catalog;
  if (input.size() < word_size) {
    return;
  }
  const binding::Procedure* procedure = catalog.find(
      {.program = program, .version = version, .procedure = load<std::uint32_t>(input)});
  if (procedure == nullptr) {
    return;
  }
  const Bytes body = input.subspan(word_size);

  // The same bytes in two pieces that are not neighbours, cut inside a word.
  const Bytes head = body.first(body.size() / 2);
  const Buffer first(head.begin(), head.end());
  Gather pieces(first);
  pieces.append(body.subspan(head.size()));

  std::array<binding::Shape, 2> shapes;
  wire::Reader whole(body);
  wire::Reader cut(pieces);
  insist(
      read_arguments(*procedure, whole, shapes[0]) == read_arguments(*procedure, cut, shapes[1]) &&
          shapes[0].items == shapes[1].items,
      "a cut changes how arguments are read");
  check_items(shapes[0].items, body.size());
  if (const auto& bound = shapes[0].results) {
    insist(bound->first_item <= bound->size && bound->size < SIZE_MAX / 2,
           "a bound has overflowed");
  }

  for (const auto first_item : {binding::FirstItem::present, binding::FirstItem::reduced}) {
    binding::Items items;
    wire::Reader in(body);
    read_results(*procedure, in, first_item, items);
    if (first_item == binding::FirstItem::present) {
      check_items(items, body.size());
    } else {
      insist(items.empty() || items.front().position <= body.size(),
             "a reduced item starts after its message");
    }
  }
}

}  // namespace rpcrdma::fuzz
