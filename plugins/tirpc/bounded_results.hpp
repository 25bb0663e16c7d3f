// XDR routines ignore how long a preset buffer is. This stream keeps them within an announced one.
//
// It wraps the stream that the AUTH hands to the results routine, because krb5i and krb5p decode
// from a copy of their own.
#pragma once

#include <rpc/rpc.h>

#include <optional>

#include "base/bytes.hpp"
#include "base/types.hpp"

namespace rpcrdma::tirpc {

class BoundedResults : Immovable {
 public:
  /// `bulk_size` is the size of the result that goes into `buffer`, if a binding has found it.
  BoundedResults(xdrproc_t routine, void* results, MutableBytes buffer,
                 std::optional<std::size_t> bulk_size);

  /// As AUTH_UNWRAP() with the results routine.
  bool unwrap(AUTH* auth, XDR* message);

 private:
  static BoundedResults& of(XDR* xdr) { return *static_cast<BoundedResults*>(xdr->x_private); }
  static const XDR::xdr_ops operations;

  bool decode(XDR* source);
  bool get_word(long* value);
  bool get_bytes(char* into, u_int size);
  void on_string_destination(const char* destination);

  xdrproc_t routine_;
  void* results_;
  MutableBytes buffer_;
  std::optional<std::size_t> bulk_size_;
  XDR xdr_{};
  XDR* source_ = nullptr;
  bool buffer_is_filled_ = false;
  /// The long strings up to this position are known to go elsewhere.
  u_int checked_up_to_ = 0;
};

}  // namespace rpcrdma::tirpc
