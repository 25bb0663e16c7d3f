// Not part of the API. Joins libtirpc's XDR routines to messages.
#pragma once

#include <arpa/inet.h>
#include <rpc/rpc.h>

#include <boost/asio/buffer.hpp>
#include <rpcrdma/connection.hpp>
#include <vector>

namespace rpcrdma::detail {

template <typename Routine>
xdrproc_t to_xdrproc(Routine* routine) {
  return reinterpret_cast<xdrproc_t>(reinterpret_cast<void (*)()>(routine));
}

/// What `encode` writes to the XDR stream that it is given, twice. Empty if it returns false.
template <typename Encode>
std::vector<char> to_xdr(Encode encode) {
  const auto run = +[](XDR* xdr, Encode* own) -> bool_t { return (*own)(xdr) ? TRUE : FALSE; };
  const u_long size = ::xdr_sizeof(to_xdrproc(run), &encode);
  std::vector<char> bytes(size <= UINT32_MAX ? size : 0);
  XDR xdr{};
  ::xdrmem_create(&xdr, bytes.data(), static_cast<u_int>(bytes.size()), XDR_ENCODE);
  bytes.resize(encode(&xdr) ? XDR_GETPOS(&xdr) : 0);
  return bytes;
}

/// An XDR stream that decodes a message where it lies, in pieces.
class XdrReader {
 public:
  explicit XdrReader(Reply::Buffers pieces) : pieces_(std::move(pieces)) {
    static constexpr XDR::xdr_ops operations{
        .x_getlong = [](XDR* xdr, long* value) -> bool_t {
          std::uint32_t word = 0;
          const bool_t is_whole = get_bytes(xdr, reinterpret_cast<char*>(&word), sizeof word);
          *value = ntohl(word);
          return is_whole;
        },
        .x_putlong = [](XDR*, const long*) -> bool_t { return FALSE; },
        .x_getbytes = get_bytes,
        .x_putbytes = [](XDR*, const char*, u_int) -> bool_t { return FALSE; },
        .x_getpostn = [](XDR* xdr) { return static_cast<XdrReader*>(xdr->x_private)->position_; },
        .x_setpostn = [](XDR*, u_int) -> bool_t { return FALSE; },
        .x_inline = [](XDR*, u_int) -> std::int32_t* { return nullptr; },
        .x_destroy = [](XDR*) {},
        .x_control = [](XDR*, int, void*) -> bool_t { return FALSE; },
    };
    xdr_.x_op = XDR_DECODE;
    xdr_.x_ops = &operations;
    xdr_.x_private = this;
  }
  XdrReader(const XdrReader&) = delete;
  XdrReader(XdrReader&&) = delete;
  XdrReader& operator=(const XdrReader&) = delete;
  XdrReader& operator=(XdrReader&&) = delete;
  ~XdrReader() = default;

  XDR* xdr() { return &xdr_; }

 private:
  static bool_t get_bytes(XDR* xdr, char* into, u_int size) {
    auto& self = *static_cast<XdrReader*>(xdr->x_private);
    boost::asio::mutable_buffer room(into, size);
    for (boost::asio::const_buffer& piece : self.pieces_) {
      const std::size_t taken = boost::asio::buffer_copy(room, piece);
      room += taken;
      piece += taken;
    }
    self.position_ += size;
    return room.size() == 0 ? TRUE : FALSE;
  }

  XDR xdr_{};
  Reply::Buffers pieces_;
  u_int position_ = 0;
};

}  // namespace rpcrdma::detail
