#include "protocol/read_chunks.hpp"

#include <algorithm>
#include <map>

namespace rpcrdma::protocol {
namespace {

using ReadList = std::span<const wire::ReadSegment>;

/// Hands out, in order, the bytes of some inline payload and then of some segments.
class Source {
 public:
  Source(Resources& resources, const fabric::Region* sink, Bytes payload, ReadList segments)
      : resources_(resources), sink_(sink), payload_(payload), segments_(segments) {}

  /// There are enough: measure_call() has seen to that.
  void fill(MutableBytes room) {
    const std::size_t copied = std::min(room.size(), payload_.size());
    room = copy(payload_.first(copied), room);
    payload_ = payload_.subspan(copied);

    const std::size_t max_transfer = resources_.sends.max_transfer();
    while (!room.empty()) {
      const Segment& segment = segments_.front().target;
      const std::size_t size =
          std::min({room.size(), to_size(segment.length) - used_, max_transfer});
      if (size != 0) {
        resources_.sends.push({.opcode = fabric::Opcode::read,
                               .handle = segment.handle,
                               .offset = segment.offset + used_,
                               .local = room.first(size),
                               .region = sink_});
      }
      room = room.subspan(size);
      used_ += size;
      if (used_ == to_size(segment.length)) {
        segments_ = segments_.subspan(1);
        used_ = 0;
      }
    }
  }

 private:
  Resources& resources_;
  const fabric::Region* sink_;
  Bytes payload_;
  ReadList segments_;
  std::size_t used_ = 0;
};

}  // namespace

std::optional<std::size_t> measure_call(Request& request) {
  auto& list = request.header.read_list;
  if (!std::ranges::is_sorted(list, {}, &wire::ReadSegment::position)) {
    // The segments of each chunk keep their order.
    std::multimap<std::uint32_t, Segment> sorted;
    for (const auto& [position, target] : std::exchange(list, {})) {
      sorted.emplace(position, target);
    }
    for (const auto& [position, target] : sorted) {
      list.push_back({position, target});
    }
  }
  const bool is_long = !list.empty() && list.front().position == 0;
  if (is_long != (request.header.procedure == wire::Procedure::nomsg)) {
    return std::nullopt;
  }

  std::size_t size = request.message.size();
  binding::Items& chunks = request.read_chunks;
  for (const wire::ReadSegment& segment : list) {
    if (segment.position != 0 && (chunks.empty() || chunks.back().position != segment.position)) {
      chunks.push_back({segment.position, 0});
    }
    (chunks.empty() ? size : chunks.back().size) += to_size(segment.target.length);
  }

  // Positions count earlier chunks and their padding, whether or not that was sent.
  std::size_t end = 0;
  for (const binding::Item& chunk : chunks) {
    if (chunk.position < end || chunk.position > size) {
      return std::nullopt;
    }
    size += padded(chunk.size);
    end = chunk.end();
  }
  return size;
}

Errc pull_call(Resources& resources, Request& request, std::size_t size) {
  if (!request.assembly) {
    request.assembly = resources.bulk.get(size);
  }
  const MutableBytes whole = request.assembly->bytes().first(size);
  const auto use = resources.endpoint->properties().exposes_sinks ? fabric::Use::exposed_sink
                                                                  : fabric::Use::general;
  memory::Lease lease;
  if (const Errc why = resources.registrar.within_budget(
          size,
          [&] { return resources.registrar.lease(whole, &request.assembly->area(), use, lease); });
      why != Errc{}) {
    return why;
  }

  const ReadList list = request.header.read_list;
  const auto zeroes =
      static_cast<std::size_t>(std::ranges::count(list, 0U, &wire::ReadSegment::position));
  Source stream(resources, lease.region(), request.message, list.first(zeroes));
  Source items(resources, lease.region(), {}, list.subspan(zeroes));
  const memory::SendQueue::Ticket before = resources.sends.last();
  std::size_t at = 0;
  std::size_t in_stream = size;
  for (const binding::Item& chunk : request.read_chunks) {
    stream.fill(whole.subspan(at, chunk.position - at));
    items.fill(whole.subspan(chunk.position, chunk.size));
    copy(padding_for(chunk.size), whole.subspan(chunk.position + chunk.size));
    at = chunk.end();
    in_stream -= padded(chunk.size);
    resources.counters.read_chunk_bytes += chunk.size;
  }
  stream.fill(whole.subspan(at));
  resources.counters.long_call_bytes += zeroes != 0 ? in_stream : 0;

  if (resources.sends.last() != before) {
    request.ticket = resources.sends.awaited();
  }
  request.leases.push_back(std::move(lease));
  request.message = whole;
  return {};
}

[[gnu::noinline]] bool chunks_are_eligible(const Resources& resources, Request& request) {
  request.binding = resources.catalog.find(request.rpc);
  if (request.read_chunks.empty()) {
    return true;
  }
  if (request.rpc.protection == wire::Protection::wrapped) {
    return false;
  }
  // Without a binding there is nothing to judge by, and the call reads the same either way.
  if (request.binding == nullptr) {
    return request.read_chunks.front().position >= request.arguments_offset;
  }
  wire::Reader in(request.message);
  in.skip(request.arguments_offset);
  binding::Shape shape;
  binding::read_arguments(*request.binding, in, shape);
  auto item = shape.items.begin();
  return std::ranges::all_of(request.read_chunks, [&](const binding::Item& chunk) {
    item = std::ranges::find(item, shape.items.end(), chunk.position, &binding::Item::position);
    if (item == shape.items.end()) {
      return chunk.position >= shape.unknown_from;
    }
    return chunk.size == item->size || chunk.size == padded(item->size);
  });
}

}  // namespace rpcrdma::protocol
