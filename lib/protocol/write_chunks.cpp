#include "protocol/write_chunks.hpp"

#include <algorithm>

namespace rpcrdma::protocol {
namespace {

using memory::Registrable;

/// Replaces each segment's length with what it gets of `size` bytes. False if some are left over.
bool fill_lengths(wire::Chunk& chunk, std::size_t size) {
  for (Segment& segment : chunk) {
    segment.length = to_length(std::min(size, to_size(segment.length)));
    size -= to_size(segment.length);
  }
  return size == 0;
}

binding::Items eligible_results(const Request& request, const Gather& reply) {
  binding::Items items;
  wire::Reader in(reply);
  if (request.binding != nullptr && wire::read_success(in)) {
    binding::read_results(*request.binding, in, binding::FirstItem::present, items);
  }
  return items;
}

std::size_t stage(Resources& resources, Request& request, Registrable registrable) {
  request.payloads.resize(request.contents.size());
  std::size_t size = 0;
  for (std::size_t i = 0; i < request.contents.size(); ++i) {
    if (registrable == Registrable::no || request.payloads[i].runs.empty()) {
      resources.bouncer.stage(request.contents[i], {request.staged.get(), request.assembly.get()},
                              registrable, request.payloads[i]);
    }
    size += request.contents[i].size();
  }
  return size;
}

Errc lease_runs(Resources& resources, Request& request) {
  for (const memory::Payload& payload : request.payloads) {
    for (const memory::Run& run : payload.runs) {
      if (const Errc why =
              resources.registrar.lease(run.bytes, resources.bouncer.home_of(run),
                                        fabric::Use::source, request.leases.emplace_back());
          why != Errc{}) {
        request.leases.clear();
        return why;
      }
    }
  }
  return {};
}

/// Writes one payload after another, each into the segments of its chunk.
class Pusher {
 public:
  Pusher(Resources& resources, const Request& request)
      : resources_(resources), payloads_(request.payloads), leases_(request.leases) {}

  /// Returns how many bytes that is.
  std::size_t push(const wire::Chunk& chunk) {
    const std::size_t total = wire::size_of(chunk);
    if (total == 0) {
      return 0;
    }
    const std::size_t max_transfer = resources_.sends.max_transfer();
    auto segment = chunk.begin();
    std::size_t used = 0;
    for (const memory::Run& run : payloads_.front().runs) {
      for (MutableBytes bytes = run.bytes; !bytes.empty();) {
        while (used == to_size(segment->length)) {
          ++segment;
          used = 0;
        }
        const std::size_t size =
            std::min({bytes.size(), to_size(segment->length) - used, max_transfer});
        resources_.sends.push({.opcode = fabric::Opcode::write,
                               .handle = segment->handle,
                               .offset = segment->offset + used,
                               .local = bytes.first(size),
                               .region = leases_.front().region()});
        bytes = bytes.subspan(size);
        used += size;
      }
      leases_ = leases_.subspan(1);
    }
    payloads_ = payloads_.subspan(1);
    return total;
  }

 private:
  Resources& resources_;
  std::span<const memory::Payload> payloads_;
  std::span<const memory::Lease> leases_;
};

}  // namespace

bool plan_reply(const Resources& resources, Request& request, const Gather& reply) {
  wire::Header& header = request.header;
  header.read_list.clear();
  header.procedure = wire::Procedure::msg;

  std::size_t at = 0;
  if (!header.write_list.empty()) {
    const binding::Items items = eligible_results(request, reply);
    for (std::size_t i = 0; i < header.write_list.size(); ++i) {
      wire::Chunk& chunk = header.write_list[i];
      // A chunk without segments asks for its result inline.
      const bool used = i < items.size() && !chunk.empty() && items[i].size != 0;
      if (!fill_lengths(chunk, used ? items[i].size : 0)) {
        return false;
      }
      if (used) {
        request.stream.append(reply, at, items[i].position - at);
        request.contents.emplace_back().append(reply, items[i].position, items[i].size);
        at = items[i].end();
      }
    }
  }
  request.stream.append(reply, at, reply.size() - at);

  if (encoded_size(header) + request.stream.size() <= resources.negotiated.send_threshold) {
    return fill_lengths(header.reply_chunk, 0);
  }
  header.procedure = wire::Procedure::nomsg;
  request.contents.push_back(request.stream);
  request.stream.clear();
  return fill_lengths(header.reply_chunk, request.contents.back().size());
}

Errc push_chunks(Resources& resources, Request& request) {
  const auto attempt = [&] { return lease_runs(resources, request); };
  Errc why = resources.registrar.within_budget(stage(resources, request, Registrable::presumably),
                                               attempt);
  if (memory::Registrar::is_unregistrable(why)) {
    why = resources.registrar.within_budget(stage(resources, request, Registrable::no), attempt);
  }
  if (why != Errc{}) {
    return why;
  }
  Pusher pusher(resources, request);
  for (const wire::Chunk& chunk : request.header.write_list) {
    resources.counters.write_chunk_bytes += pusher.push(chunk);
  }
  resources.counters.long_reply_bytes += pusher.push(request.header.reply_chunk);
  return {};
}

std::optional<Handle> handle_to_invalidate(const wire::Header& header) {
  if (!header.reply_chunk.empty()) {
    return header.reply_chunk.front().handle;
  }
  if (!header.write_list.empty() && !header.write_list.front().empty()) {
    return header.write_list.front().front().handle;
  }
  if (!header.read_list.empty()) {
    return header.read_list.front().target.handle;
  }
  return std::nullopt;
}

}  // namespace rpcrdma::protocol
