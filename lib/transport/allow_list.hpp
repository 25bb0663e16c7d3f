// The networks that a listener and its shares admit, which may be replaced while they run.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

#include "base/address.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "memory/wait_queue.hpp"

namespace rpcrdma::transport {

/// Any thread may use it.
class AllowList : Immovable {
 public:
  /// One version of the list.
  struct Networks {
    [[nodiscard]] bool admit(const Address& peer) const { return !is_none && admits(list, peer); }

    /// As in Options::allow.
    std::vector<Network> list;
    bool is_none = false;
  };

  explicit AllowList(std::vector<Network> list)
      : current_(std::make_shared<const Networks>(Networks{std::move(list)})) {}

  [[nodiscard]] std::shared_ptr<const Networks> current() const {
    const std::lock_guard lock(mutex_);
    return current_;
  }

  /// Takes the text of listener_allow() in <rpcrdma/transport.h>. Throws Failure.
  void replace(std::string_view text) {
    auto networks = std::make_shared<const Networks>(parse(text));
    const std::lock_guard lock(mutex_);
    current_ = std::move(networks);
    for (memory::Waker* watcher : watchers_) {
      watcher->wake();
    }
  }

  /// `watcher` is woken by each replace(), until unwatch().
  void watch(memory::Waker& watcher) {
    const std::lock_guard lock(mutex_);
    watchers_.push_back(&watcher);
  }
  void unwatch(memory::Waker& watcher) {
    const std::lock_guard lock(mutex_);
    std::erase(watchers_, &watcher);
  }

 private:
  static Networks parse(std::string_view text) {
    const std::string word = lowered(trimmed(text));
    if (word == "any" || word == "none") {
      return {{}, word == "none"};
    }
    const auto refusal = [](std::string_view what) {
      return Failure(Errc::invalid_argument,
                     fmt::format("{} is not a network; `allow` takes networks joined by +, any, "
                                 "or none",
                                 in_quotes(what)));
    };
    Networks networks;
    for (const std::string_view part : split(text, '+')) {
      const auto network = Network::parse(part);
      if (!network) {
        throw refusal(part);
      }
      networks.list.push_back(*network);
    }
    if (networks.list.empty()) {
      throw refusal(text);
    }
    return networks;
  }

  mutable std::mutex mutex_;
  std::shared_ptr<const Networks> current_;
  std::vector<memory::Waker*> watchers_;
};

}  // namespace rpcrdma::transport
