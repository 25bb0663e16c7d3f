// An opaque is easy to bound: the stream is given its destination and size together.
//
// xdr_string() reads the length, stores the NUL at that offset, and only then shows the
// destination to the stream. Its length looks like any other word, and an opaque of the same
// length has to succeed. So for a word that would be too long for a string, the call stack tells
// whether xdr_string() is reading it. If so, the stream turns to XDR_ENCODE, in which xdr_string()
// shows the destination and stores nothing. If that is another buffer, decoding starts again.
#include "tirpc/bounded_results.hpp"

#include <unwind.h>

#include <algorithm>
#include <array>
#include <atomic>

namespace rpcrdma::tirpc {
namespace {

/// Enough to get from a stream's operation to xdr_string(), in a build without inlining too.
constexpr std::size_t frames_searched = 8;

/// The server chooses how many strings there are, and each restart decodes all those before.
constexpr int max_restarts = 100;

struct CallStack {
  std::array<std::uintptr_t, frames_searched> return_addresses{};
  std::size_t depth = 0;
};

CallStack call_stack() {
  CallStack stack;
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* context) {
        auto& [addresses, depth] = *static_cast<CallStack*>(context);
        addresses.at(depth++) = _Unwind_GetIP(frame);
        return depth < addresses.size() ? _URC_NO_REASON : _URC_END_OF_STACK;
      },
      &stack);
  return stack;
}

/// Where xdr_string() goes on once it has read a length: the first place at which its call stack
/// differs from that of xdr_bytes().
std::uintptr_t find_return_into_xdr_string() {
  XDR::xdr_ops recording{};
  recording.x_getlong = [](XDR* xdr, long*) -> bool_t {
    *static_cast<CallStack*>(xdr->x_private) = call_stack();
    return FALSE;
  };
  CallStack of_string;
  CallStack of_bytes;
  XDR xdr{};
  xdr.x_op = XDR_DECODE;
  xdr.x_ops = &recording;
  char* data = nullptr;
  u_int size = 0;
  xdr.x_private = &of_string;
  ::xdr_string(&xdr, &data, 0);
  xdr.x_private = &of_bytes;
  ::xdr_bytes(&xdr, &data, &size, 0);
  const auto* differing =
      std::ranges::mismatch(of_string.return_addresses, of_bytes.return_addresses).in1;
  return differing != of_string.return_addresses.end() ? *differing : UINTPTR_MAX;
}

bool is_inside_xdr_string() {
  static constinit std::atomic<std::uintptr_t> return_address = 0;
  if (return_address == 0) {
    return_address = find_return_into_xdr_string();
  }
  return std::ranges::count(call_stack().return_addresses, return_address.load()) != 0;
}

}  // namespace

const XDR::xdr_ops BoundedResults::operations{
    .x_getlong = [](XDR* xdr, long* value) -> bool_t {
      return of(xdr).get_word(value) ? TRUE : FALSE;
    },
    .x_putlong = [](XDR*, const long*) -> bool_t { return FALSE; },
    .x_getbytes = [](XDR* xdr, char* into, u_int size) -> bool_t {
      return of(xdr).get_bytes(into, size) ? TRUE : FALSE;
    },
    .x_putbytes = [](XDR* xdr, const char* destination, u_int) -> bool_t {
      of(xdr).on_string_destination(destination);
      return FALSE;
    },
    .x_getpostn = [](XDR* xdr) { return XDR_GETPOS(of(xdr).source_); },
    .x_setpostn = [](XDR* xdr, u_int position) { return XDR_SETPOS(of(xdr).source_, position); },
    .x_inline = [](XDR* xdr, u_int size) { return XDR_INLINE(of(xdr).source_, size); },
    .x_destroy = [](XDR*) {},
    .x_control = [](XDR*, int, void*) -> bool_t { return FALSE; },
};

BoundedResults::BoundedResults(xdrproc_t routine, void* results, MutableBytes buffer,
                               std::optional<std::size_t> bulk_size)
    : routine_(routine), results_(results), buffer_(buffer), bulk_size_(bulk_size) {
  xdr_.x_ops = &operations;
  xdr_.x_private = this;
}

bool BoundedResults::unwrap(AUTH* auth, XDR* message) {
  const auto routine = +[](XDR* source, BoundedResults* self) -> bool_t {
    return self->decode(source) ? TRUE : FALSE;
  };
  return AUTH_UNWRAP(auth, message,
                     reinterpret_cast<xdrproc_t>(reinterpret_cast<void (*)()>(routine)),
                     reinterpret_cast<caddr_t>(this)) != FALSE;
}

bool BoundedResults::decode(XDR* source) {
  source_ = source;
  const u_int start = XDR_GETPOS(source);
  for (int restarts = 0; restarts <= max_restarts; ++restarts) {
    const u_int checked_before = checked_up_to_;
    xdr_.x_op = XDR_DECODE;
    if (routine_(&xdr_, results_) != FALSE && xdr_.x_op == XDR_DECODE) {
      return true;
    }
    if (checked_up_to_ == checked_before || XDR_SETPOS(source, start) == FALSE) {
      break;
    }
  }
  return false;
}

bool BoundedResults::get_word(long* value) {
  if (XDR_GETLONG(source_, value) == FALSE) {
    return false;
  }
  const std::size_t word = static_cast<std::uint32_t>(*value);
  if (word < buffer_.size() || buffer_is_filled_ || word != bulk_size_.value_or(word) ||
      XDR_GETPOS(source_) <= checked_up_to_ || !is_inside_xdr_string()) {
    return true;
  }
  xdr_.x_op = XDR_ENCODE;
  return word != 0;  // an empty string would not show its destination
}

bool BoundedResults::get_bytes(char* into, u_int size) {
  if (static_cast<void*>(into) == buffer_.data()) {
    if (size > buffer_.size()) {
      return false;
    }
    buffer_is_filled_ = true;
  }
  return XDR_GETBYTES(source_, into, size) != FALSE;
}

void BoundedResults::on_string_destination(const char* destination) {
  if (static_cast<const void*>(destination) != buffer_.data()) {
    checked_up_to_ = XDR_GETPOS(source_);
  }
}

}  // namespace rpcrdma::tirpc
