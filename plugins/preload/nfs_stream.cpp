#include "preload/nfs_stream.hpp"

#include <fmt/format.h>

#include "base/record_reader.hpp"
#include "preload/preload.hpp"

namespace rpcrdma::preload {

using tirpc::transport;

NfsStream::NfsStream(const Address& server, int socket) {
  rpcrdma_error error{};
  rpcrdma_loop* loop = nullptr;
  tirpc::check(transport().loop_create(&loop, &error), error);
  loop_.reset(loop);
  // libnfs resends on a new stream, which a server's reply cache must not take for another client.
  const std::string text =
      fmt::format("port={},retransmit=off,reconnect_timeout=0{}{}", server.port(),
                  options().extensions == Extensions::on ? ",extensions=anonymous" : "",
                  traffic_class_option(socket, server.family()));
  tirpc::check(transport().connect(loop, server.to_string().c_str(), text.c_str(), nullptr,
                                   &connection_, &error),
               error);
}

void NfsStream::wait(Duration time) {
  transport().wait(loop_.get(), static_cast<std::uint64_t>(std::max(time, Duration(1)).count()));
}

void NfsStream::write(Bytes bytes) noexcept {
  try {
    while (!bytes.empty() && !failure_) {
      if (head_size_ != head_.size()) {
        bytes = take_head(bytes);
      } else {
        const Bytes part = bytes.first(std::min(bytes.size(), missing_));
        if (buffer_ != nullptr) {
          copy(part, to_bytes({buffer_->data, size_}).last(missing_));
        }
        missing_ -= part.size();
        bytes = bytes.subspan(part.size());
      }
      if (head_size_ == head_.size() && missing_ == 0) {
        end_call();
      }
    }
  } catch (const std::exception&) {
    failure_ = current_error();
  }
}

/// Returns the bytes that are left.
Bytes NfsStream::take_head(Bytes bytes) {
  const std::size_t size = std::min(bytes.size(), head_.size() - head_size_);
  copy(bytes.first(size), MutableBytes(head_).subspan(head_size_));
  head_size_ += size;
  if (head_size_ == head_.size()) {
    begin_call();
  }
  return bytes.subspan(size);
}

void NfsStream::begin_call() {
  const auto mark = load<std::uint32_t>(head_);
  size_ = mark & ~last_fragment;
  if ((mark & last_fragment) == 0 || size_ < word_size) {
    throw Failure(Errc::invalid_argument, "the program has sent a call in several fragments");
  }
  missing_ = size_ - word_size;
  buffer_ = transport().buffer_get(connection_, size_);
  if (buffer_ != nullptr) {
    copy(Bytes(head_).last(word_size), to_bytes({buffer_->data, size_}));
  } else if (size_ <= options().max_message) {
    throw std::bad_alloc();
  }
}

void NfsStream::end_call() {
  head_size_ = 0;
  Exchange& exchange = exchanges_.get();
  exchange.owner = this;
  exchange.xid = Xid{load<std::uint32_t>(head_, mark_size)};
  if (buffer_ == nullptr) {
    on_done(exchange, -raw(Errc::too_big), "it is over `max_message`");
    return;
  }
  const iovec piece{buffer_->data, size_};
  rpcrdma_call call{};
  call.message = {&piece, 1, std::exchange(buffer_, nullptr)};
  call.context = &exchange;
  call.done = [](void* context, rpcrdma_reply* reply) noexcept {
    auto& own = *static_cast<Exchange*>(context);
    own.owner->on_done(own, reply->error, reply->error_text);
  };
  rpcrdma_error error;  // NOLINT(*-member-init): filled in if it is needed
  if (transport().call(connection_, &call, &exchange.reply, &error) != 0) {
    on_done(exchange, error.code, std::data(error.text));
  }
}

void NfsStream::on_done(Exchange& exchange, int error, const char* text) {
  const auto code = static_cast<Errc>(-error);
  // A new connection would not help these, and libnfs would resend the call for ever.
  const bool is_lasting = code == Errc::err_chunk || code == Errc::too_big ||
                          code == Errc::bad_reply || code == Errc::invalid_argument;
  if (is_lasting) {
    tirpc::log_error({}, "a call of libnfs fails", text);
  }
  if (error == 0 || is_lasting) {
    answered_.push_back(exchange);
    return;
  }
  // The reply to the first call with an XID answers its retransmission too.
  if (code != Errc::duplicate_xid && !failure_) {
    failure_ = {code, text};
  }
  recycle(exchange);
}

Bytes NfsStream::peek() const {
  const rpcrdma_reply* reply = answered_.front().reply;
  return reply != nullptr && reply->error == 0 ? to_bytes(*reply->pieces) : Bytes{};
}

void NfsStream::begin_reply() {
  const Exchange& exchange = answered_.front();
  if (const rpcrdma_reply* reply = exchange.reply; reply != nullptr && reply->error == 0) {
    for (std::size_t i = reply->count; i-- != 0;) {
      unread_.emplace_back(to_bytes(std::span(reply->pieces, reply->count)[i]));
    }
    store(front_, 0, last_fragment | static_cast<std::uint32_t>(reply->size));
    unread_.push_back(Bytes(front_).first(mark_size));
    return;
  }
  constexpr std::uint32_t size = 6 * word_size;
  std::size_t offset = 0;
  for (const std::uint32_t word : {last_fragment | size, raw(exchange.xid), unsigned{REPLY},
                                   unsigned{MSG_ACCEPTED}, 0U, 0U, unsigned{SYSTEM_ERR}}) {
    store(front_, std::exchange(offset, offset + word_size), word);
  }
  unread_.emplace_back(front_);
}

std::size_t NfsStream::read(MutableBytes room) {
  const std::size_t wanted = room.size();
  while (!room.empty() && has_reply()) {
    if (unread_.empty()) {
      begin_reply();
    }
    Bytes& piece = unread_.back();
    const std::size_t size = std::min(room.size(), piece.size());
    room = copy(piece.first(size), room);
    piece = piece.subspan(size);
    while (!unread_.empty() && unread_.back().empty()) {
      unread_.pop_back();
    }
    if (unread_.empty()) {
      recycle(*take_front(answered_));
    }
  }
  return wanted - room.size();
}

void NfsStream::recycle(Exchange& exchange) {
  if (rpcrdma_reply* reply = std::exchange(exchange.reply, nullptr)) {
    transport().release(reply);
  }
  exchanges_.put(exchange);
}

}  // namespace rpcrdma::preload
