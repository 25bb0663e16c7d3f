// A socket of libnfs whose calls go by RDMA.
//
// While the connection is busy, the socket stays readable, and each recv() of the program polls.
// So a call takes no other thread, and spins as any of ours does. A thread of the socket's own
// takes over when the connection sleeps or the program stays away, and rings when a reply has come.
#pragma once

#include <mutex>
#include <thread>

#include "base/doorbell.hpp"
#include "preload/looped_socket.hpp"
#include "preload/nfs_stream.hpp"

namespace rpcrdma::preload {

class MovedSocket : Immovable {
 public:
  /// `socket` has been looped. Throws.
  MovedSocket(const KnownFile& socket, std::unique_ptr<NfsStream> stream);
  ~MovedSocket();

  /// It never fails. Before 5.0.3, libnfs would fill up a half-read reply from its next connection.
  std::size_t send(std::span<const iovec> pieces);
  /// As readv(). The end comes only between two replies.
  ssize_t receive(std::span<const iovec> pieces);
  /// Without the lock, for a forked child.
  [[nodiscard]] bool was_idle() const { return stream_->is_idle() && !stream_->failure(); }

 private:
  [[nodiscard]] bool has_news() const { return stream_->has_reply() || stream_->failure(); }
  void sleep(std::unique_lock<std::mutex>& lock, bool watches);
  void run();

  std::mutex mutex_;
  LoopedSocket socket_;
  std::unique_ptr<NfsStream> stream_;
  Doorbell alarm_;
  /// The program has been here since the thread last looked, or has just been rung.
  bool is_attended_ = true;
  /// The thread sleeps on the connection's descriptor.
  bool is_watching_ = false;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace rpcrdma::preload
