// A TCP connection that libnfs has made, which moves to RDMA if it turns out to carry NFS.
//
// Its first call that is not NULL is tried on RDMA, while TCP stays up. The socket moves only when
// the server has accepted that call there. Each reconnect of libnfs is such a connection again.
#pragma once

#include "preload/moved_socket.hpp"
#include "tirpc/fork.hpp"

namespace rpcrdma::preload {

class LibnfsSocket : Immovable {
 public:
  LibnfsSocket(int socket, const Address& server) : socket_(socket), server_(server) {}

  /// In a forked child: what takes over the socket from `inherited`, which is left as it is.
  static std::shared_ptr<LibnfsSocket> heir_of(const LibnfsSocket& inherited);
  [[nodiscard]] bool is_inherited() const { return fork_detector_.has_forked(); }
  /// False once its number stands for another file, or its calls stay on TCP for good.
  [[nodiscard]] bool is_of_interest() const { return !stays_ && socket_.is_intact(); }

  // As writev() and readv(); nothing where the real function is to be called.
  std::optional<ssize_t> send(std::span<const iovec> pieces);
  std::optional<ssize_t> receive(std::span<const iovec> pieces);
  /// What the real functions have moved.
  void on_sent(ssize_t size);
  void on_received(ssize_t size);

 private:
  /// As far as it tells what a call is.
  struct Head;

  std::optional<ssize_t> decide(std::span<const iovec> pieces);
  void begin_trial(const Head& head, std::span<const iovec> pieces);
  /// False while it goes on. Throws Failure.
  bool finish_trial();
  std::optional<ssize_t> on_failed_trial();

  KnownFile socket_;
  Address server_;
  tirpc::ForkDetector fork_detector_;
  std::atomic<bool> stays_ = false;
  /// Set once.
  std::atomic<MovedSocket*> moved_ = nullptr;
  std::unique_ptr<MovedSocket> owned_;

  /// Guards the rest.
  std::mutex mutex_;
  /// Of the NULL calls on TCP and their replies, in bytes.
  ssize_t unsent_ = 0;
  ssize_t unreceived_ = 0;
  std::unique_ptr<NfsStream> trial_;
  Xid trial_xid_{};
  std::uint16_t rdma_port_ = 0;
  Time first_trial_at_ = never;
  /// In a forked child, whose parent had moved it.
  bool is_looped_ = false;
  /// It is looped, and libnfs has to reconnect.
  bool has_ended_ = false;
};

}  // namespace rpcrdma::preload
