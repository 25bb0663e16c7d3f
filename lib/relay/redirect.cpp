#include "relay/redirect.hpp"

namespace rpcrdma::relay {

void Redirect::complete(Bytes reply) noexcept {
  const std::lock_guard lock(mutex_);
  try {
    reply_.assign(reply.begin(), reply.end());
  } catch (const std::bad_alloc&) {
    reply_.clear();
  }
  is_complete_ = true;
  sender_.wake();
}

std::optional<Bytes> Redirect::reply() {
  const std::lock_guard lock(mutex_);
  return is_complete_ ? std::optional<Bytes>(reply_) : std::nullopt;
}

void Redirect::detach() {
  const std::lock_guard lock(mutex_);
  sender_ = {};
}

bool RedirectInbox::post(std::shared_ptr<Redirect> redirect) {
  const std::lock_guard lock(mutex_);
  if (is_open_) {
    posted_.push_back(std::move(redirect));
    owner_.wake();
  }
  return is_open_;
}

std::shared_ptr<Redirect> RedirectInbox::take() {
  const std::lock_guard lock(mutex_);
  if (posted_.empty()) {
    return nullptr;
  }
  std::shared_ptr<Redirect> oldest = std::move(posted_.front());
  posted_.pop_front();
  return oldest;
}

void RedirectInbox::close() {
  {
    const std::lock_guard lock(mutex_);
    is_open_ = false;
  }
  while (const auto redirect = take()) {
    redirect->complete({});
  }
}

}  // namespace rpcrdma::relay
