// Passes calls to a server in this process, and its replies back, without the stream's socket.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "base/bytes.hpp"
#include "base/types.hpp"

namespace rpcrdma::relay {

/// A call that the server reads from the relay's memory. The relay may have to take that back at
/// any time, so each read is a copy under a lock.
class BorrowedCall : Immovable {
 public:
  explicit BorrowedCall(Bytes call) : call_(call), size_(call.size()) {}

  [[nodiscard]] std::size_t size() const { return size_; }
  /// False if those bytes are not there, or no longer.
  bool read(std::size_t position, MutableBytes into) {
    const std::lock_guard lock(mutex_);
    if (position > call_.size() || into.size() > call_.size() - position) {
      return false;
    }
    copy(call_.subspan(position, into.size()), into);
    return true;
  }
  /// Waits for a read() that is under way.
  void withdraw() {
    const std::lock_guard lock(mutex_);
    call_ = {};
  }

 private:
  std::mutex mutex_;
  Bytes call_;
  std::size_t size_;
};

/// A whole reply, in the server's own memory. The first piece has the XID.
class DirectReply : Immovable {
 public:
  virtual ~DirectReply() = default;
  [[nodiscard]] virtual std::span<const iovec> pieces() const = 0;
};

/// It wakes the relay when there is something to take.
class SocketBypass : Immovable {
 public:
  virtual ~SocketBypass() = default;

  /// Queues a call for the server. Null if the call has to go through the socket.
  virtual std::shared_ptr<BorrowedCall> queue_call(Bytes call) = 0;
  /// Has the server start the queued calls, once the stream is open. The bypass may write a record
  /// of its own to the socket if `is_between_records`.
  virtual void flush(Time now, bool is_between_records) noexcept = 0;
  /// The oldest reply that did not go through the socket, or null.
  virtual std::unique_ptr<DirectReply> take_reply() = 0;
  /// From now on the server skips a call with that XID, by whichever way it comes. Without the
  /// memory for this, it runs the call.
  virtual void skip_call(Xid xid) noexcept = 0;
  /// Undoes that.
  virtual void admit_call(Xid xid) noexcept = 0;
  /// The XID of a call that has been skipped.
  virtual std::optional<Xid> take_skipped() = 0;
  /// For a server that has closed the stream. While it still runs calls, this is true, their
  /// replies still come, and the relay will be woken when the last has ended.
  virtual bool is_running_calls() noexcept = 0;
};

}  // namespace rpcrdma::relay
