#include "tirpc/decoder.hpp"

#include <algorithm>
#include <array>

namespace rpcrdma::tirpc {

const XDR::xdr_ops Decoder::operations{
    .x_getlong = [](XDR* xdr, long* value) -> bool_t {
      return of(xdr).get_word(*value) ? TRUE : FALSE;
    },
    .x_putlong = [](XDR*, const long*) -> bool_t { return FALSE; },
    .x_getbytes = [](XDR* xdr, char* data, u_int size) -> bool_t {
      return of(xdr).get(std::as_writable_bytes(std::span(data, size))) ? TRUE : FALSE;
    },
    .x_putbytes = [](XDR*, const char*, u_int) -> bool_t { return FALSE; },
    .x_getpostn = [](XDR* xdr) { return static_cast<u_int>(of(xdr).position_); },
    .x_setpostn = [](XDR* xdr, u_int position) -> bool_t {
      return of(xdr).seek(position) ? TRUE : FALSE;
    },
    .x_inline =
        [](XDR* xdr, u_int size) {
          return reinterpret_cast<std::int32_t*>(
              writable({of(xdr).peek(size), std::size_t{0}}).data());
        },
    .x_destroy = [](XDR*) {},
    .x_control = [](XDR*, int, void*) -> bool_t { return FALSE; },
};

Decoder::Decoder(std::span<const iovec> pieces) : pieces_(pieces) {
  xdr_.x_op = XDR_DECODE;
  xdr_.x_ops = &operations;
  xdr_.x_private = this;
  for (const iovec& piece : pieces) {
    size_ += piece.iov_len;
  }
  seek(0);
}

inline void Decoder::advance(std::size_t size) {
  position_ += size;
  while (size >= piece_.size() && !later_.empty()) {
    size -= piece_.size();
    piece_ = to_bytes(later_.front());
    later_ = later_.subspan(1);
  }
  piece_ = piece_.subspan(size);
}

bool Decoder::seek(std::size_t position) {
  if (position > size_) {
    return false;
  }
  position_ = 0;
  piece_ = {};
  later_ = pieces_;
  advance(position);
  return true;
}

bool Decoder::get_word(long& value) {
  if (piece_.size() >= word_size) [[likely]] {
    value = load<std::uint32_t>(piece_);
    advance(word_size);
    return true;
  }
  std::array<std::byte, word_size> word{};
  if (!get(word)) {
    return false;
  }
  value = load<std::uint32_t>(word);
  return true;
}

bool Decoder::get(MutableBytes into) {
  if (into.size() > size_ - position_) {
    return false;
  }
  while (!into.empty()) {
    const Bytes part = piece_.first(std::min(piece_.size(), into.size()));
    // libtirpc has all threads read their padding into one static buffer, which starts as zeroes.
    const bool is_padding = position_ % word_size != 0 && into.size() < word_size;
    // Placed data is where it is wanted already.
    if (part.data() != into.data() && !(is_padding && same(part, into.first(part.size())))) {
      std::memmove(into.data(), part.data(), part.size());
    }
    into = into.subspan(part.size());
    advance(part.size());
  }
  return true;
}

const std::byte* Decoder::peek(std::size_t size) {
  if (size > piece_.size() || address_of(piece_) % word_size != 0) {
    return nullptr;
  }
  const std::byte* start = piece_.data();
  advance(size);
  return start;
}

}  // namespace rpcrdma::tirpc
