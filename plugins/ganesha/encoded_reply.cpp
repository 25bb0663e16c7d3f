#include "ganesha/encoded_reply.hpp"

#include <vector>

#include "ganesha/xdr_stream.hpp"

namespace rpcrdma::ganesha {
namespace {

struct Release {
  void operator()(xdr_uio* uio) const { uio->uio_release(uio, UIO_FLAG_NONE); }
};

class EncodedReply final : public relay::DirectReply {
 public:
  EncodedReply() : own_(kib) {
    static const XDR::xdr_ops operations = make_operations();
    xdr_.x_ops = &operations;
    xdr_.x_op = XDR_ENCODE;
    xdr_.x_private = this;
    set_window(xdr_, own_, 0);
  }

  [[nodiscard]] std::span<const iovec> pieces() const override { return pieces_; }

  bool encode(const rpc_msg& message) {
    constexpr std::size_t header_size = 6 * word_size;  // the other words are zeroes
    const MutableBytes header = advance(header_size);
    store(header, 0, message.rm_xid);
    store(header, word_size, std::uint32_t{REPLY});
    const auto& results = message.RPCM_ack.ar_results;
    if (!results.proc(&xdr_, results.where)) {
      return false;
    }
    std::size_t from = 0;
    for (const Reference& each : references_) {
      pieces_.push_back(to_iovec(Bytes(own_).subspan(from, each.at - from)));
      pieces_.push_back(to_iovec(each.bytes));
      from = each.at;
    }
    pieces_.push_back(to_iovec(Bytes(own_).subspan(from, used_of_window(xdr_) - from)));
    return true;
  }

 private:
  struct Reference {
    std::size_t at;
    Bytes bytes;
    std::unique_ptr<xdr_uio, Release> owner;
  };

  /// No exception may pass through Ganesha's routines.
  template <typename Action>
  static bool with(XDR* xdr, Action action) noexcept {
    try {
      action(*static_cast<EncodedReply*>(xdr->x_private));
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  static XDR::xdr_ops make_operations() {
    XDR::xdr_ops operations = refusing_operations();
    operations.x_putunit = [](XDR* xdr, std::uint32_t value) {
      return with(xdr, [value](EncodedReply& reply) { store(reply.advance(word_size), 0, value); });
    };
    operations.x_putbytes = [](XDR* xdr, const char* data, u_int size) {
      const Bytes bytes = std::as_bytes(std::span(data, size));
      return with(xdr, [bytes](EncodedReply& reply) { copy(bytes, reply.advance(bytes.size())); });
    };
    operations.x_putbufs = [](XDR* xdr, xdr_uio* uio, u_int /*flags*/) {
      return with(xdr, [uio](EncodedReply& reply) { reply.refer_to(*uio); });
    };
    operations.x_getpostn = [](XDR* xdr) {
      return static_cast<u_int>(used_of_window(*xdr) +
                                static_cast<EncodedReply*>(xdr->x_private)->referenced_);
    };
    return operations;
  }

  MutableBytes advance(std::size_t size) {
    const std::size_t at = used_of_window(xdr_);
    if (size > own_.size() - at) {
      own_.resize(2 * (at + size));
      set_window(xdr_, own_, 0);
    }
    xdr_.x_data = std::next(xdr_.x_v.vio_head, static_cast<std::ptrdiff_t>(at + size));
    return MutableBytes(own_).subspan(at, size);
  }

  /// Like libntirpc, it takes one reference for each vector. The padding is in them.
  void refer_to(xdr_uio& uio) {
    references_.reserve(std::bit_ceil(references_.size() + uio.uio_count));  // take all, or none
    for (const xdr_vio& vector : std::span(&uio.uio_vio[0], uio.uio_count)) {
      const Bytes bytes = std::as_bytes(std::span(vector.vio_head, vector.vio_tail));
      ++uio.uio_references;
      references_.push_back({used_of_window(xdr_), bytes, {&uio, Release()}});
      referenced_ += bytes.size();
    }
  }

  XDR xdr_{};
  std::vector<std::byte> own_;
  std::vector<Reference> references_;
  std::size_t referenced_ = 0;
  std::vector<iovec> pieces_;
};

}  // namespace

std::unique_ptr<relay::DirectReply> encode_reply(const rpc_msg& message) {
  auto reply = std::make_unique<EncodedReply>();
  return reply->encode(message) ? std::move(reply) : nullptr;
}

}  // namespace rpcrdma::ganesha
