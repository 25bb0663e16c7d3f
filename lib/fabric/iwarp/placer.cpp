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

[[noreturn, gnu::cold, gnu::noinline]] void refuse(FpduView fpdu, Cause cause, Bytes request = {}) {
  throw Violation(cause, fpdu.header(), request);
}

[[noreturn, gnu::cold, gnu::noinline]] void refuse_versions(FpduView fpdu) {
  if (fpdu.has_version_1(ddp_version_mask)) {
    refuse(fpdu, Cause::bad_rdmap_version);
  }
  refuse(fpdu, fpdu.is_tagged() ? Cause::bad_tagged_version : Cause::bad_untagged_version);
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

void Placer::Inbound::check_order(FpduView fpdu) const {
  if (fpdu.msn() != msn) {
    refuse(fpdu, Cause::bad_msn);
  }
  if (fpdu.message_offset() != size) {
    refuse(fpdu, Cause::bad_message_offset);
  }
}

MutableBytes Placer::Inbound::room_in(MutableBytes buffer, FpduView fpdu) const {
  if (size + fpdu.payload_size() > buffer.size()) {
    refuse(fpdu, Cause::too_long);
  }
  return buffer.subspan(size, fpdu.payload_size());
}

std::size_t Placer::Inbound::add(std::size_t more, bool is_last) {
  const std::size_t sum = size + more;
  if (is_last) [[likely]] {
    ++msn;
    size = 0;
  } else {
    size = static_cast<std::uint32_t>(sum);
  }
  return sum;
}

MutableBytes Placer::begin(FpduView fpdu) {
  if (!fpdu.has_version_1(ddp_version_mask | rdmap_version_mask)) {
    refuse_versions(fpdu);
  }
  if (fpdu.is_tagged()) {
    return room_for_tagged(fpdu);
  }
  if (!is_send(fpdu.operation()) || fpdu.queue() != Queue::send) {
    return room_for_request_or_terminate(fpdu);
  }
  inbound(Queue::send).check_order(fpdu);
  if (receives_.empty()) {
    refuse(fpdu, Cause::no_receive);
  }
  return inbound(Queue::send).room_in(receives_.front(), fpdu);
}

[[gnu::noinline]] MutableBytes Placer::room_for_tagged(FpduView fpdu) const {
  if (!is_tagged(fpdu.operation())) {
    refuse(fpdu, Cause::bad_opcode);
  }
  return fpdu.operation() == Operation::write ? room_for_write(fpdu) : room_for_response(fpdu);
}

MutableBytes Placer::room_for_write(FpduView fpdu) const {
  const std::size_t size = fpdu.payload_size();
  const std::uint64_t offset = fpdu.tagged_offset();
  if (size == 0) {
    return {};  // its STag means nothing (RFC 5041, section 5.2)
  }
  TaggedBuffer* buffer = stags_.find(fpdu.stag());
  if (buffer == nullptr) {
    refuse(fpdu, Cause::bad_stag);
  }
  if (buffer->access != TaggedBuffer::Access::write) {
    refuse(fpdu, Cause::no_access_right);
  }
  if (!is_within(buffer->bytes, offset, size)) {
    refuse(fpdu, wraps(offset, size) ? Cause::offset_wraps : Cause::out_of_bounds);
  }
  return buffer->use(offset, size);
}

MutableBytes Placer::room_for_response(FpduView fpdu) const {
  if (reads_.empty()) {
    refuse(fpdu, Cause::bad_opcode);
  }
  const Read& read = reads_.front();
  const std::size_t size = fpdu.payload_size();
  const std::size_t left = read.sink.size() - read.placed;
  if (size != 0 && fpdu.stag() != read.stag) {
    refuse(fpdu, Cause::bad_stag);
  }
  // A Response that ended early would pass off what the sink held before as the peer's bytes.
  if ((size != 0 && fpdu.tagged_offset() != read.placed) || size > left ||
      (fpdu.is_last() && size != left)) {
    refuse(fpdu, Cause::out_of_bounds);
  }
  return read.sink.subspan(read.placed, size);
}

[[gnu::noinline]] MutableBytes Placer::room_for_request_or_terminate(FpduView fpdu) {
  const Queue queue = fpdu.queue();
  if (fpdu.operation() > Operation::terminate || is_tagged(fpdu.operation())) {
    refuse(fpdu, Cause::bad_opcode);
  }
  if (queue != queue_of(fpdu.operation())) {
    refuse(fpdu, queue > Queue::terminate ? Cause::bad_queue : Cause::bad_opcode);
  }
  inbound(queue).check_order(fpdu);
  return inbound(queue).room_in(
      queue == Queue::terminate ? MutableBytes(terminate_) : MutableBytes(read_request_), fpdu);
}

bool Placer::end(FpduView fpdu, std::size_t size, Completion& completion) {
  const Operation operation = fpdu.operation();
  if (!is_send(operation)) {
    end_other_than_send(fpdu);
    return false;
  }
  const bool is_last = fpdu.is_last();
  const std::size_t sum = inbound(Queue::send).add(size, is_last);
  const bool is_rtr = sum == 0 && send_rtr_ && !heard_;
  heard_ = true;
  if (!is_last || is_rtr) [[unlikely]] {
    return false;
  }
  completion = {Event::received, sum};
  if (operation == Operation::send_invalidate ||
      operation == Operation::send_solicited_invalidate) {
    completion.invalidated = invalidate(fpdu);
  }
  receives_.pop_front();
  return true;
}

[[gnu::noinline]] void Placer::end_other_than_send(FpduView fpdu) {
  heard_ = true;
  if (fpdu.operation() == Operation::read_response) {
    reads_.front().placed += fpdu.payload_size();
    if (fpdu.is_last()) {
      reads_.pop_front();
    }
  } else if (!fpdu.is_tagged()) {
    const std::size_t size = inbound(fpdu.queue()).add(fpdu.payload_size(), fpdu.is_last());
    if (fpdu.is_last() && fpdu.queue() == Queue::terminate) {
      throw Failure(terminated_by_peer(Bytes(terminate_).first(size)));
    }
    if (fpdu.is_last()) {
      serve_read(fpdu, Bytes(read_request_).first(size));
    }
  }
}

void Placer::serve_read(FpduView fpdu, Bytes request) {
  if (request.size() != read_request_.size()) {
    refuse(fpdu, Cause::bad_read_request);
  }
  if (transmitter_.read_responses() == read_depth) {
    refuse(fpdu, Cause::too_many_reads, request);
  }
  const auto [sink, sink_offset, source] = ReadRequest::decode(request);
  Bytes payload;
  if (const std::size_t size = to_size(source.length); size != 0) {
    TaggedBuffer* buffer = stags_.find(source.handle);
    if (buffer == nullptr) {
      refuse(fpdu, Cause::read_bad_stag, request);
    }
    if (buffer->access != TaggedBuffer::Access::read) {
      refuse(fpdu, Cause::no_access_right, request);
    }
    if (!is_within(buffer->bytes, source.offset, size)) {
      refuse(fpdu,
             wraps(source.offset, size) ? Cause::read_offset_wraps : Cause::read_out_of_bounds,
             request);
    }
    payload = buffer->use(source.offset, size);
  }
  transmitter_.push(Operation::read_response, payload, sink, sink_offset).source =
      payload.empty() ? Handle{} : source.handle;
}

[[gnu::noinline]] Handle Placer::invalidate(FpduView fpdu) {
  TaggedBuffer* buffer = stags_.find(fpdu.stag());
  if (buffer == nullptr || transmitter_.reads_from(fpdu.stag())) {
    refuse(fpdu, Cause::cannot_invalidate);
  }
  stags_.remove(*buffer);
  return fpdu.stag();
}

}  // namespace rpcrdma::fabric::iwarp
