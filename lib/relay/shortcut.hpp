// A way past the socket, to a server in this process.
#pragma once

#include <memory>
#include <optional>

#include "base/bytes.hpp"
#include "base/types.hpp"

namespace rpcrdma::relay {

/// The server may read a call where it lies for as long as this lives, and not after.
class Loan : Immovable {
 public:
  virtual ~Loan() = default;
  /// The record that is written in place of the call.
  [[nodiscard]] virtual Bytes note() const = 0;
};

/// A whole reply, in the server's own memory. The first piece has the XID.
class Parcel : Immovable {
 public:
  virtual ~Parcel() = default;
  [[nodiscard]] virtual std::span<const iovec> pieces() const = 0;
};

/// It wakes the relay when there is something to take.
class Shortcut : Immovable {
 public:
  virtual ~Shortcut() = default;

  /// Null if the call has to go through the socket.
  virtual std::unique_ptr<Loan> lend(Bytes call) = 0;
  /// The oldest reply that did not, or null.
  virtual std::unique_ptr<Parcel> take_reply() = 0;
  /// From now on the server skips a call with that XID when it reads one from the socket. Without
  /// the memory for this, it runs the call.
  virtual void skip_call(Xid xid) noexcept = 0;
  /// Undoes that.
  virtual void admit_call(Xid xid) noexcept = 0;
  /// The XID of a call that has been skipped.
  virtual std::optional<Xid> take_skipped() = 0;
};

}  // namespace rpcrdma::relay
