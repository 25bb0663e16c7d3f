#include "base/lookup.hpp"

#include <arpa/inet.h>
#include <pthread.h>

#include <csignal>
#include <thread>

#include "base/types.hpp"

namespace rpcrdma {
namespace {

/// A thread that is started meanwhile takes none of the program's signals.
class SignalsBlocked : Immovable {
 public:
  SignalsBlocked() {
    sigset_t all{};
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

Lookup look_up_in_background(std::string host, std::uint16_t port, std::function<void()> on_done) {
  std::packaged_task<std::vector<Address>()> task(
      [host = std::move(host), port] { return resolve(host, port); });
  Lookup lookup = task.get_future();
  const SignalsBlocked blocked;
  std::thread([task = std::move(task), on_done = std::move(on_done)]() mutable {
    task();
    on_done();
  }).detach();
  return lookup;
}

bool is_name(const std::string& host) {
  in_addr ignored{};
  return host.find(':') == std::string::npos && ::inet_pton(AF_INET, host.c_str(), &ignored) != 1;
}

}  // namespace rpcrdma
