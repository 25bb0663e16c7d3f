#include "preload/moved_socket.hpp"

#include <poll.h>

#include "tirpc/signals.hpp"

namespace rpcrdma::preload {

MovedSocket::MovedSocket(const KnownFile& socket, std::unique_ptr<NfsStream> stream)
    : socket_(socket), stream_(std::move(stream)) {
  socket_.ring();
  // A new thread inherits the mask, and must not take signals that the program's threads expect.
  const tirpc::SignalsBlocked blocked;
  thread_ = std::thread([this] { run(); });
}

MovedSocket::~MovedSocket() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  alarm_.ring();
  thread_.join();
}

std::size_t MovedSocket::send(std::span<const iovec> pieces) {
  const std::lock_guard lock(mutex_);
  std::size_t size = 0;
  for (const iovec& piece : pieces) {
    stream_->write(to_bytes(piece));
    size += piece.iov_len;
  }
  stream_->flush();
  is_attended_ = true;
  socket_.ring();
  return size;
}

ssize_t MovedSocket::receive(std::span<const iovec> pieces) {
  const std::lock_guard lock(mutex_);
  is_attended_ = true;
  const bool wants_poll = has_news() || stream_->poll();
  if (stream_->has_reply()) {
    socket_.ring();
    std::size_t size = 0;
    for (const iovec& piece : pieces) {
      size += stream_->read(to_bytes(piece));
    }
    return static_cast<ssize_t>(size);
  }
  if (stream_->failure()) {
    return 0;
  }
  if (wants_poll) {
    socket_.ring();
  } else {
    socket_.silence();
    if (!is_watching_) {
      alarm_.ring();
    }
  }
  errno = EAGAIN;
  return -1;
}

void MovedSocket::sleep(std::unique_lock<std::mutex>& lock, bool watches) {
  constexpr int away_after_ms = 20;
  std::array<pollfd, 2> set{
      {{alarm_.get(), POLLIN, 0}, {watches ? stream_->descriptor() : -1, POLLIN, 0}}};
  is_watching_ = watches;
  lock.unlock();
  ::poll(set.data(), set.size(), watches ? -1 : away_after_ms);
  if (set.front().revents != 0) {
    alarm_.silence();
  }
  lock.lock();
  is_watching_ = false;
}

void MovedSocket::run() {
  for (std::unique_lock lock(mutex_); !is_stopping_;) {
    if (std::exchange(is_attended_, false) && socket_.is_rung()) {
      sleep(lock, false);
      continue;
    }
    const bool wants_poll = stream_->poll();
    if (has_news() && !socket_.is_rung()) {
      socket_.ring();
      is_attended_ = true;
    } else if (wants_poll) {
      lock.unlock();
      std::this_thread::yield();
      lock.lock();
    } else {
      sleep(lock, true);
    }
  }
}

}  // namespace rpcrdma::preload
