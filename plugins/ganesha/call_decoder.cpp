#include "ganesha/call_decoder.hpp"

#include <algorithm>

#include "ganesha/xdr_stream.hpp"

namespace rpcrdma::ganesha {
namespace {

/// libntirpc's inline routines read the head directly, and call us for what lies behind it.
class Decoder : Immovable {
 public:
  explicit Decoder(std::shared_ptr<relay::BorrowedCall> call) : call_(std::move(call)) {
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
    operations.x_destroy = [](XDR* xdr) { std::default_delete<Decoder>()(&of(xdr)); };
    return operations;
  }

  MutableBytes head() { return MutableBytes(head_).first(std::min(head_.size(), call_->size())); }
  [[nodiscard]] std::size_t position() const { return used_of_window(xdr_) + beyond_head_; }

  bool get(MutableBytes into) {
    if (!call_->read(position(), into)) {
      return false;
    }
    const std::size_t in_head = std::min(into.size(), ::xdr_tail_inline(&xdr_));
    std::advance(xdr_.x_data, in_head);
    beyond_head_ += into.size() - in_head;
    return true;
  }

  XDR xdr_{};
  /// Has room for the RPC header, and the arguments that Ganesha's reply cache sums in place.
  alignas(word_size) std::array<std::byte, 2 * kib> head_{};
  std::size_t beyond_head_ = 0;
  std::shared_ptr<relay::BorrowedCall> call_;
};

}  // namespace

rpc_xdr* open_for_decoding(std::shared_ptr<relay::BorrowedCall> call) {
  auto decoder = std::make_unique<Decoder>(std::move(call));
  return decoder->read_head() ? decoder.release()->xdr() : nullptr;
}

}  // namespace rpcrdma::ganesha
