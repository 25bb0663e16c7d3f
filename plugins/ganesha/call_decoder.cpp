#include "ganesha/call_decoder.hpp"

#include <algorithm>
#include <forward_list>

#include "ganesha/xdr_stream.hpp"

namespace rpcrdma::ganesha {
namespace {

/// libntirpc's inline routines read the head directly, and call us for what lies behind it.
class Decoder : Immovable {
 public:
  Decoder(std::shared_ptr<relay::BorrowedCall> call, SVCXPRT& transport)
      : call_(std::move(call)), transport_(transport) {
    static const XDR::xdr_ops operations = make_operations();
    xdr_.x_ops = &operations;
    xdr_.x_op = XDR_DECODE;
    xdr_.x_private = this;
    set_window(xdr_, head(), head().size());
  }

  bool read_head() { return call_->read(0, head()); }
  XDR* xdr() { return &xdr_; }

 private:
  static Decoder& of(XDR* xdr) { return *static_cast<Decoder*>(xdr->x_private); }

  static XDR::xdr_ops make_operations() {
    XDR::xdr_ops operations = refusing_operations();
    operations.x_getunit = [](XDR* xdr, std::uint32_t* value) {
      std::array<std::byte, word_size> word{};
      const bool is_there = of(xdr).get(word);
      *value = load<std::uint32_t>(word);
      return is_there;
    };
    operations.x_getbytes = [](XDR* xdr, char* data, u_int size) {
      return of(xdr).get(std::as_writable_bytes(std::span(data, size)));
    };
    operations.x_getpostn = [](XDR* xdr) { return static_cast<u_int>(of(xdr).position()); };
    // Ganesha 6 takes the data of a WRITE by reference, with these three.
    operations.x_iovcount = [](XDR* /*xdr*/, u_int /*start*/, u_int /*size*/) { return 1; };
    operations.x_fillbufs = [](XDR* xdr, u_int start, xdr_vio* vector, u_int size) {
      return of(xdr).lend(start, size, *vector);
    };
    operations.x_setpostn = [](XDR* xdr, u_int position) { return of(xdr).seek(position); };
    operations.x_destroy = [](XDR* xdr) { std::default_delete<Decoder>()(&of(xdr)); };
    return operations;
  }

  MutableBytes head() { return MutableBytes(head_).first(std::min(head_.size(), call_->size())); }
  [[nodiscard]] std::size_t position() const { return used_of_window(xdr_) + beyond_head_; }

  bool get(MutableBytes into) {
    return call_->read(position(), into) && seek(position() + into.size());
  }

  bool seek(std::size_t to) {
    if (to > call_->size()) {
      return false;
    }
    const std::size_t in_head = std::min(to, head().size());
    xdr_.x_data = std::next(xdr_.x_v.vio_head, static_cast<std::ptrdiff_t>(in_head));
    beyond_head_ = to - in_head;
    return true;
  }

  /// Ganesha uses the bytes until it destroys the stream. The relay may withdraw the call before
  /// that, so they are a copy.
  bool lend(std::size_t start, u_int size, xdr_vio& vector) noexcept {
    if (start > call_->size() || size > call_->size() - start) {
      return false;
    }
    try {
      // NOLINTNEXTLINE(*-avoid-c-arrays): a vector would zero it first
      lent_.push_front(std::make_unique_for_overwrite<std::uint8_t[]>(size));
    } catch (const std::bad_alloc&) {
      // The client has to resend. Ganesha's answer, GARBAGE_ARGS, would make its write fail.
      layout().destroy(&transport_);
      return false;
    }
    const std::span bytes(lent_.front().get(), size);
    vector.vio_base = vector.vio_head = bytes.data();
    vector.vio_tail = vector.vio_wrap = std::to_address(bytes.end());
    vector.vio_length = size;
    vector.vio_type = VIO_DATA;
    return call_->read(start, std::as_writable_bytes(bytes));
  }

  XDR xdr_{};
  /// Has room for the RPC header, and the arguments that Ganesha's reply cache sums in place.
  alignas(word_size) std::array<std::byte, 2 * kib> head_{};
  std::size_t beyond_head_ = 0;
  std::shared_ptr<relay::BorrowedCall> call_;
  std::forward_list<std::unique_ptr<std::uint8_t[]>> lent_;  // NOLINT(*-avoid-c-arrays)
  SVCXPRT& transport_;
};

}  // namespace

rpc_xdr* open_for_decoding(std::shared_ptr<relay::BorrowedCall> call, svc_xprt& transport) {
  auto decoder = std::make_unique<Decoder>(std::move(call), transport);
  return decoder->read_head() ? decoder.release()->xdr() : nullptr;
}

}  // namespace rpcrdma::ganesha
