#include "fabric/iwarp/placer.hpp"

#include "fabric/iwarp/mpa.hpp"

namespace rpcrdma::fabric::iwarp {
namespace {

bool wraps(std::uint64_t offset, std::size_t size) {
  return offset + size < offset;
}

bool is_within(Bytes buffer, std::uint64_t offset, std::size_t size) {
  return offset <= buffer.size() && size <= buffer.size() - offset;
}

}  // namespace

Handle Placer::post_read(MutableBytes sink, std::uint64_t work) {
  const Handle stag{last_sink_++ | 0x8000'0000};
  reads_.push_back({sink, stag, work});
  return stag;
}

std::optional<std::uint64_t> Placer::oldest_read() const {
  return reads_.empty() ? std::nullopt : std::optional(reads_.front().work);
}

[[gnu::cold, gnu::noinline]] void Placer::refuse(Cause cause, Bytes request) const {
  throw Violation(cause, Bytes(encoded_header_).first(header_size(header_.tagged)), request);
}

MutableBytes Placer::begin(Bytes header) {
  copy(header, encoded_header_);
  header_ = FpduHeader::decode(header);
  if (header_.ddp_version != 1) {
    refuse(header_.tagged ? Cause::bad_tagged_version : Cause::bad_untagged_version);
  }
  if (header_.rdmap_version != 1) {
    refuse(Cause::bad_rdmap_version);
  }
  if (header_.operation > Operation::terminate || is_tagged(header_.operation) != header_.tagged) {
    refuse(Cause::bad_opcode);
  }
  placing_ = true;
  if (!header_.tagged) {
    return room_for_untagged();
  }
  return header_.operation == Operation::write ? room_for_write() : room_for_response();
}

MutableBytes Placer::room_for_write() const {
  if (header_.payload_size == 0) {
    return {};  // its STag means nothing (RFC 5041, section 5.2)
  }
  TaggedBuffer* buffer = stags_.find(header_.stag);
  if (buffer == nullptr) {
    refuse(Cause::bad_stag);
  }
  if (buffer->access != TaggedBuffer::Access::write) {
    refuse(Cause::no_access_right);
  }
  if (!is_within(buffer->bytes, header_.offset, header_.payload_size)) {
    refuse(wraps(header_.offset, header_.payload_size) ? Cause::offset_wraps
                                                       : Cause::out_of_bounds);
  }
  return buffer->use(header_.offset, header_.payload_size);
}

MutableBytes Placer::room_for_response() const {
  if (reads_.empty()) {
    refuse(Cause::bad_opcode);
  }
  const Read& read = reads_.front();
  const std::size_t left = read.sink.size() - read.placed;
  if (header_.payload_size != 0 && header_.stag != read.stag) {
    refuse(Cause::bad_stag);
  }
  // A Response that ended early would pass off what the sink held before as the peer's bytes.
  if ((header_.payload_size != 0 && header_.offset != read.placed) || header_.payload_size > left ||
      (header_.last && header_.payload_size != left)) {
    refuse(Cause::out_of_bounds);
  }
  return read.sink.subspan(read.placed, header_.payload_size);
}

MutableBytes Placer::room_for_untagged() {
  if (header_.queue > Queue::terminate) {
    refuse(Cause::bad_queue);
  }
  if (header_.queue != queue_of(header_.operation)) {
    refuse(Cause::bad_opcode);
  }
  const Inbound& inbound = queues_[raw(header_.queue)];
  if (header_.msn != inbound.msn) {
    refuse(Cause::bad_msn);
  }
  if (header_.offset != inbound.size) {
    refuse(Cause::bad_message_offset);
  }
  MutableBytes buffer = terminate_;
  if (header_.queue == Queue::read_request) {
    buffer = read_request_;
  } else if (header_.queue == Queue::send) {
    if (receives_.empty()) {
      refuse(Cause::no_receive);
    }
    buffer = receives_.front();
  }
  if (!is_within(buffer, inbound.size, header_.payload_size)) {
    refuse(Cause::too_long);
  }
  return buffer.subspan(inbound.size, header_.payload_size);
}

bool Placer::end(Completion& completion) {
  const bool is_first = !std::exchange(heard_, true);
  placing_ = false;
  if (header_.tagged) {
    if (header_.operation == Operation::read_response) {
      end_response();
    }
    return false;
  }
  Inbound& inbound = queues_[raw(header_.queue)];
  inbound.size += header_.payload_size;
  if (!header_.last) {
    return false;
  }
  const std::size_t size = std::exchange(inbound, {inbound.msn + 1, 0}).size;
  if (header_.queue == Queue::terminate) {
    throw Failure(terminated_by_peer(Bytes(terminate_).first(size)));
  }
  if (header_.queue == Queue::read_request) {
    serve_read(Bytes(read_request_).first(size));
    return false;
  }
  if (is_first && send_rtr_ && size == 0) {
    return false;
  }
  end_send(size, completion);
  return true;
}

void Placer::end_response() {
  reads_.front().placed += header_.payload_size;
  if (header_.last) {
    reads_.pop_front();
  }
}

[[gnu::noinline]] void Placer::serve_read(Bytes request) {
  if (request.size() != read_request_.size()) {
    refuse(Cause::bad_read_request);
  }
  if (transmitter_.read_responses() == read_depth) {
    refuse(Cause::too_many_reads, request);
  }
  const auto [sink, sink_offset, source] = ReadRequest::decode(request);
  Bytes payload;
  if (const std::size_t size = to_size(source.length); size != 0) {
    TaggedBuffer* buffer = stags_.find(source.handle);
    if (buffer == nullptr) {
      refuse(Cause::read_bad_stag, request);
    }
    if (buffer->access != TaggedBuffer::Access::read) {
      refuse(Cause::no_access_right, request);
    }
    if (!is_within(buffer->bytes, source.offset, size)) {
      refuse(wraps(source.offset, size) ? Cause::read_offset_wraps : Cause::read_out_of_bounds,
             request);
    }
    payload = buffer->use(source.offset, size);
  }
  transmitter_.push(Operation::read_response, payload, sink, sink_offset).source =
      payload.empty() ? Handle{} : source.handle;
}

void Placer::end_send(std::size_t size, Completion& completion) {
  completion.event = Event::received;
  completion.count = size;
  completion.invalidated.reset();
  if (header_.operation == Operation::send_invalidate ||
      header_.operation == Operation::send_solicited_invalidate) {
    TaggedBuffer* buffer = stags_.find(header_.stag);
    if (buffer == nullptr || transmitter_.reads_from(header_.stag)) {
      refuse(Cause::cannot_invalidate);
    }
    stags_.remove(*buffer);
    completion.invalidated = header_.stag;
  }
  receives_.pop_front();
}

}  // namespace rpcrdma::fabric::iwarp
