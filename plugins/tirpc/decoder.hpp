#pragma once

#include <rpc/rpc.h>

#include "base/bytes.hpp"
#include "base/types.hpp"

namespace rpcrdma::tirpc {

/// An XDR stream over the pieces of a received message.
class Decoder : Immovable {
 public:
  explicit Decoder(std::span<const iovec> pieces);

  XDR* xdr() { return &xdr_; }

 private:
  static Decoder& of(XDR* xdr) { return *static_cast<Decoder*>(xdr->x_private); }
  static const XDR::xdr_ops operations;

  bool get_word(long& value);
  bool get(MutableBytes into);
  /// The next `size` bytes, if they are in one piece and aligned.
  const std::byte* peek(std::size_t size);
  void advance(std::size_t size);
  bool seek(std::size_t position);

  XDR xdr_{};
  std::span<const iovec> pieces_;
  std::size_t size_ = 0;
  std::size_t position_ = 0;
  /// What is left of the present piece, and the pieces after it.
  Bytes piece_;
  std::span<const iovec> later_;
};

}  // namespace rpcrdma::tirpc
