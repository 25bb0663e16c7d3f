// What our own XDR streams for libntirpc have in common.
#pragma once

#include "base/bytes.hpp"
#include "ganesha/ntirpc.hpp"

namespace rpcrdma::ganesha {

/// A table in which no operation is null, and each that would move data fails.
inline XDR::xdr_ops refusing_operations() {
  XDR::xdr_ops operations{};
  const auto refuse = []<typename Result, typename... Arguments>(Result (*&entry)(Arguments...)) {
    entry = [](Arguments... /*ignored*/) { return Result(); };
  };
  [&refuse](auto&... entries) { (refuse(entries), ...); }(
      operations.x_getunit, operations.x_putunit, operations.x_getbytes, operations.x_putbytes,
      operations.x_getpostn, operations.x_setpostn, operations.x_destroy, operations.x_control,
      operations.x_getbufs, operations.x_putbufs, operations.x_newbuf, operations.x_iovcount,
      operations.x_fillbufs, operations.x_allochdrs);
#if NTIRPC_VERSION_MAJOR >= 6
  // Only libntirpc's own RDMA keeps the data of a WRITE apart from the stream.
  operations.x_getstartdatapos = [](XDR* /*xdr*/, u_int start, u_int /*size*/) { return start; };
  operations.x_getenddatapos = [](XDR* /*xdr*/, u_int start, u_int size) { return start + size; };
#endif
  return operations;
}

/// The memory that inline routines work in, of which the first `filled` bytes may be read.
inline void set_window(XDR& xdr, MutableBytes window, std::size_t filled) {
  const std::span bytes(reinterpret_cast<std::uint8_t*>(window.data()), window.size());
  xdr.x_data = xdr.x_v.vio_base = xdr.x_v.vio_head = bytes.data();
  xdr.x_v.vio_tail = bytes.subspan(filled).data();
  xdr.x_v.vio_wrap = std::to_address(bytes.end());
  xdr.x_base = &xdr.x_v;
}

inline std::size_t used_of_window(const XDR& xdr) {
  return static_cast<std::size_t>(xdr.x_data - xdr.x_v.vio_head);
}

}  // namespace rpcrdma::ganesha
