#include "support/raw_peer.hpp"

namespace rpcrdma::test {

using fabric::Event;
using fabric::Opcode;
using fabric::Use;

RawPeer::~RawPeer() {
  if (endpoint_) {
    endpoint_->stop();
  }
}

fabric::Receive RawPeer::keep(Buffer bytes, Use use) {
  const std::size_t size = bytes.size();
  Buffer& kept = memory_.emplace_back(std::move(bytes));
  kept.resize(std::max<std::size_t>(size, 1));
  if (!endpoint_->properties().registers) {
    return {std::span(kept).first(size), nullptr};
  }
  Errc why{};
  if (!regions_.emplace_back(endpoint_->register_memory(kept, use, why))) {
    throw Failure(Error(why));
  }
  return {std::span(kept).first(size), regions_.back().get()};
}

void RawPeer::post(fabric::Work work) {
  work.notify = true;
  endpoint_->post(std::span(&work, 1));
}

void RawPeer::send(Bytes message, std::optional<Handle> invalidate) {
  const auto [bytes, region] = keep({message.begin(), message.end()}, Use::source);
  post({.opcode = invalidate ? Opcode::send_with_invalidate : Opcode::send,
        .handle = invalidate.value_or(Handle{}),
        .local = bytes,
        .region = region});
}

void RawPeer::send(const wire::Header& header, Bytes payload, std::optional<Handle> invalidate) {
  Buffer message(encoded_size(header) + payload.size());
  copy(payload, encode(header, message));
  send(message, invalidate);
}

void RawPeer::write(const Segment& target, Bytes data) {
  const auto [bytes, region] = keep({data.begin(), data.end()}, Use::source);
  post({.opcode = Opcode::write,
        .handle = target.handle,
        .offset = target.offset,
        .local = bytes,
        .region = region});
}

Bytes RawPeer::read(const Segment& source) {
  const auto [bytes, region] =
      keep(Buffer(to_size(source.length)),
           endpoint_->properties().exposes_sinks ? Use::exposed_sink : Use::general);
  post({.opcode = Opcode::read,
        .handle = source.handle,
        .offset = source.offset,
        .local = bytes,
        .region = region});
  return bytes;
}

Segment RawPeer::expose(Buffer bytes, bool readable) {
  const std::size_t size = bytes.size();
  bytes.resize(std::max<std::size_t>(size, 1));
  const bool windows = endpoint_->properties().windows;
  const Use remote = readable ? Use::remote_read : Use::remote_write;
  const auto [kept, region] = keep(std::move(bytes), windows ? Use::general : remote);
  Segment segment = windows ? windows_.emplace_back(endpoint_->create_window())->prepare(kept)
                            : region->segment();
  if (windows) {
    post({.opcode = readable ? Opcode::bind_for_read : Opcode::bind_for_write,
          .handle = segment.handle,
          .local = kept,
          .region = region,
          .window = last_window()});
  }
  segment.length = to_length(size);
  offers_[segment.handle] = kept.first(size);
  return segment;
}

void RawPeer::on_received(const fabric::Completion& completion) {
  const fabric::Receive receive = posted_.front();
  const Bytes bytes = receive.buffer.first(completion.count);
  Received& received =
      inbox.emplace_back(Received{{bytes.begin(), bytes.end()}, completion.invalidated});
  const Bytes payload = decode(received.bytes, received.header).payload;
  received.payload.assign(payload.begin(), payload.end());
  posted_.pop_front();
  posted_.push_back(receive);
  endpoint_->post(std::span(&receive, 1));
}

bool RawPeer::step() {
  std::array<fabric::Completion, 8> completions;
  const std::size_t count = endpoint_ && !closed ? endpoint_->poll(completions) : 0;
  for (const fabric::Completion& completion : std::span(completions).first(count)) {
    if (completion.event == Event::prepared) {
      for (std::size_t i = 0; i < receives_; ++i) {
        endpoint_->post(std::span(&posted_.emplace_back(keep(Buffer(4 * kib), Use::general)), 1));
      }
      endpoint_->start(private_data_);
    } else if (completion.event == Event::received) {
      on_received(completion);
    }
    up_ |= completion.event == Event::established;
    closed |= completion.event == Event::closed;
  }
  return count != 0;
}

Bench::Bench(Role role, std::string_view options, Buffer private_data, Wiring on)
    : wiring(std::move(on)), ours(role, options), peer(std::move(private_data)) {
  if (role == Role::client) {
    wiring.connect(ours, peer);
  } else {
    wiring.connect(peer, ours);
  }
}

RawPeer::Received Bench::next() {
  wiring.until([this] { return !peer.inbox.empty(); });
  RawPeer::Received received = std::move(peer.inbox.front());
  peer.inbox.pop_front();
  return received;
}

wire::Header header_for(std::uint32_t xid, wire::Procedure procedure, std::uint32_t credit) {
  wire::Header header;
  header.xid = Xid{xid};
  header.procedure = procedure;
  header.credit = credit;
  return header;
}

}  // namespace rpcrdma::test
