#include "tirpc/encoder.hpp"

#include <algorithm>

namespace rpcrdma::tirpc {
namespace {

/// Anything shorter is copied sooner than it is looked up.
constexpr std::size_t min_borrowed = kib;

}  // namespace

const XDR::xdr_ops Encoder::operations{
    .x_getlong = [](XDR*, long*) -> bool_t { return FALSE; },
    .x_putlong = [](XDR* xdr, const long* value) -> bool_t {
      return of(xdr).put_words(*value) ? TRUE : FALSE;
    },
    .x_getbytes = [](XDR*, char*, u_int) -> bool_t { return FALSE; },
    .x_putbytes = [](XDR* xdr, const char* data, u_int size) -> bool_t {
      return shielded([&] { return of(xdr).put(std::as_bytes(std::span(data, size))) ? 0 : -1; }) ==
                     0
                 ? TRUE
                 : FALSE;
    },
    .x_getpostn = [](XDR* xdr) { return static_cast<u_int>(of(xdr).at_ + of(xdr).borrowed_); },
    .x_setpostn = [](XDR* xdr, u_int position) -> bool_t {
      return of(xdr).seek(position) ? TRUE : FALSE;
    },
    .x_inline =
        [](XDR* xdr, u_int size) {
          return reinterpret_cast<std::int32_t*>(
              of(xdr).at_ % word_size == 0 ? of(xdr).advance(size).data() : nullptr);
        },
    .x_destroy = [](XDR*) {},
    .x_control = [](XDR*, int, void*) -> bool_t { return FALSE; },
};

// NOLINTNEXTLINE(*-member-init): clearing the scratch would cost more than most messages
Encoder::Encoder(SharedHandle& shared, Borrow borrow) : shared_(shared), borrow_(borrow) {
  room_ = scratch_;
  xdr_.x_op = XDR_ENCODE;
  xdr_.x_ops = &operations;
  xdr_.x_private = this;
}

Encoder::~Encoder() {
  if (buffer_ != nullptr) {
    const SharedLoop::Lock lock(*shared_.loop);
    transport().buffer_put(connection_, buffer_);
  }
}

[[gnu::noinline]] bool Encoder::grow(std::size_t size) {
  // A buffer keeps its connection, so that pointer stays good after the handle's is null.
  SharedLoop::Lock lock(*shared_.loop);
  connection_ = buffer_ != nullptr ? connection_ : shared_.connection;
  if (connection_ == nullptr) {
    shortage_ = Errc::not_connected;
    return false;
  }
  // With room for the few fields that usually follow a bulk item.
  const std::size_t ample = std::max(size + kib, 2 * room_.size());
  const std::size_t limit = transport().info(connection_)->max_message;
  rpcrdma_buffer* bigger =
      transport().buffer_get(connection_, std::max(size, std::min(ample, limit)));
  if (bigger == nullptr) {
    shortage_ = size > limit ? Errc::too_big : static_cast<Errc>(ENOMEM);
    return false;
  }
  lock.unlock();
  const MutableBytes room = to_bytes({bigger->data, bigger->size});
  copy(room_.first(std::max(at_, high_water_)), room);
  room_ = room;
  if (rpcrdma_buffer* old = std::exchange(buffer_, bigger)) {
    lock.lock();
    transport().buffer_put(connection_, old);
  }
  return true;
}

Error Encoder::shortage() const {
  if (shortage_ == Errc::too_big) {
    return {shortage_, "the message is over this end's `max_message`"};
  }
  return shortage_ != Errc{} ? Error(shortage_) : Error();
}

bool Encoder::put(Bytes bytes) {
  if (borrow_ == Borrow::registered && bytes.size() >= min_borrowed &&
      shared_.loop->is_registered(bytes)) {
    references_.push_back({at_, bytes});
    borrowed_ += bytes.size();
    return true;
  }
  const MutableBytes room = advance(bytes.size());
  copy(bytes.first(room.size()), room);
  return room.data() != nullptr;
}

bool Encoder::flatten() {
  std::size_t end = at_;
  if (advance(borrowed_).data() == nullptr) {
    return false;
  }
  for (; !references_.empty(); references_.pop_back()) {
    const auto [at, bytes] = references_.back();
    std::memmove(room_.subspan(at + borrowed_).data(), room_.subspan(at).data(), end - at);
    borrowed_ -= bytes.size();
    copy(bytes, room_.subspan(at + borrowed_));
    end = at;
  }
  return true;
}

bool Encoder::seek(std::size_t position) {
  // A routine that goes back may overwrite anything, so all of it has to be ours.
  borrow_ = Borrow::never;
  if (!flatten() || (position > room_.size() && !grow(position))) {
    return false;
  }
  high_water_ = std::max(high_water_, at_);
  if (position > high_water_) {
    std::ranges::fill(room_.subspan(high_water_, position - high_water_), std::byte{});
  }
  at_ = position;
  return true;
}

rpcrdma_message Encoder::take() {
  std::size_t from = 0;
  for (const auto& [at, bytes] : references_) {
    pieces_.push_back(to_iovec(room_.subspan(from, at - from)));
    pieces_.push_back(to_iovec(bytes));
    from = at;
  }
  pieces_.push_back(to_iovec(room_.subspan(from, at_ - from)));
  return {pieces_.data(), pieces_.size(), std::exchange(buffer_, nullptr)};
}

}  // namespace rpcrdma::tirpc
