// An XDR stream that encodes one message, on the stack while it is short and in the connection's
// pool after that, where a chunk can be offered without another copy.
//
// It is flat and starts at the XID, because RPCSEC_GSS seeks in it and checksums it in place.
#pragma once

#include <array>
#include <boost/container/small_vector.hpp>

#include "base/bytes.hpp"
#include "tirpc/shared_handle.hpp"

namespace rpcrdma::tirpc {

/// Whether opaques in registered memory may be sent from there. Others never are: an XDR routine
/// may hand us a temporary.
enum class Borrow : bool { never, registered };

/// Up to this size, which fits the default of `inline`, a message takes no memory of the pool.
inline constexpr std::size_t max_small_message = 5 * kib;

class Encoder : Immovable {
 public:
  /// It takes the loop's lock when it needs to, except in take().
  Encoder(SharedHandle& shared, Borrow borrow);
  ~Encoder();

  XDR* xdr() { return &xdr_; }
  /// For an RPC header, whose words the stream would take one call at a time.
  template <typename... Words>
  bool put_words(Words... words) {
    const MutableBytes room = advance(sizeof...(words) * word_size);
    if (room.empty()) {
      return false;
    }
    std::size_t index = 0;
    (store(room, word_size * index++, static_cast<std::uint32_t>(words)), ...);
    return true;
  }
  /// As xdr_opaque_auth().
  bool put_auth(opaque_auth auth) {
    return auth.oa_length <= MAX_AUTH_BYTES && put_words(auth.oa_flavor, auth.oa_length) &&
           (auth.oa_length == 0 || ::xdr_opaque(xdr(), auth.oa_base, auth.oa_length) != FALSE);
  }
  /// Leaves nothing on the stack, for a message that outlives this encoder.
  bool move_to_pool() { return buffer_ != nullptr || grow(at_); }
  /// Why it has failed for want of room. No error if only the caller's routine has failed.
  [[nodiscard]] Error shortage() const;
  [[nodiscard]] std::size_t size() const { return at_ + borrowed_; }

  /// With the lock held. The pool buffer goes with the message.
  rpcrdma_message take();

 private:
  struct Reference {
    /// Where in the flat bytes it belongs.
    std::size_t at;
    Bytes bytes;
  };

  static Encoder& of(XDR* xdr) { return *static_cast<Encoder*>(xdr->x_private); }
  static const XDR::xdr_ops operations;

  bool grow(std::size_t size);
  /// Room for the next `size` bytes. Its data() is null if there is none.
  MutableBytes advance(std::size_t size) {
    if (size > room_.size() - at_ && !grow(at_ + size)) [[unlikely]] {
      return {};
    }
    return room_.subspan(std::exchange(at_, at_ + size), size);
  }
  bool put(Bytes bytes);
  bool seek(std::size_t position);
  bool flatten();

  XDR xdr_{};
  SharedHandle& shared_;
  Borrow borrow_;
  rpcrdma_connection* connection_ = nullptr;
  rpcrdma_buffer* buffer_ = nullptr;
  MutableBytes room_;
  std::size_t at_ = 0;
  /// After a seek backwards, the bytes up to here still count.
  std::size_t high_water_ = 0;
  std::size_t borrowed_ = 0;
  Errc shortage_{};
  boost::container::small_vector<Reference, 1> references_;
  boost::container::small_vector<iovec, 3> pieces_;
  alignas(std::uint32_t) std::array<std::byte, max_small_message> scratch_;
};

}  // namespace rpcrdma::tirpc
