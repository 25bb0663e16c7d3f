// Sends an RPCSEC_GSS resend down the stream of its original, which may be on another thread.
//
// Such a resend has a new sequence number, so a kept reply would not verify. Only the server can
// answer it, and the server's reply cache knows the call by its stream.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/bytes.hpp"
#include "base/types.hpp"
#include "relay/waker.hpp"

namespace rpcrdma::relay {

/// A copy of the resend, and then of its reply. The sender and the stream's relay share it.
class Redirect : Immovable {
 public:
  Redirect(Bytes call, Waker sender) : call_(call.begin(), call.end()), sender_(sender) {}

  [[nodiscard]] Bytes call() const { return call_; }

  /// For the stream's relay, once. An empty reply says that none will come.
  void complete(Bytes reply) noexcept;

  /// For the sender: nothing until complete(). The bytes last as long as this does.
  std::optional<Bytes> reply();
  /// The sender is about to end.
  void detach();

 private:
  std::vector<std::byte> call_;
  std::mutex mutex_;
  Waker sender_;
  std::vector<std::byte> reply_;
  bool is_complete_ = false;
};

/// Takes redirects for one stream, from any thread.
class RedirectInbox : Immovable {
 public:
  explicit RedirectInbox(Waker owner) : owner_(owner) {}

  /// False if the inbox is closed.
  bool post(std::shared_ptr<Redirect> redirect);
  /// The oldest, or null.
  std::shared_ptr<Redirect> take();
  /// Completes those that have not been taken.
  void close();

 private:
  std::mutex mutex_;
  Waker owner_;
  bool is_open_ = true;
  std::list<std::shared_ptr<Redirect>> posted_;
};

}  // namespace rpcrdma::relay
