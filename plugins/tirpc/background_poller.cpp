#include "tirpc/background_poller.hpp"

#include <array>

#include "tirpc/signals.hpp"

namespace rpcrdma::tirpc {
namespace {

/// A handle counts as idle after this long without a call.
constexpr std::chrono::seconds idle_after(1);

/// The routine for a request, or else the versions of its program that there are routines for.
struct Match {
  BackgroundPoller::Dispatch routine = nullptr;
  std::optional<std::pair<rpcvers_t, rpcvers_t>> versions;
};

/// What svc_getreq_common() does, but without libtirpc's table of programs: whatever is in that is
/// served on every transport of the process.
void dispatch(SVCXPRT* xprt, const Match& match) {
  std::array<char, MAX_AUTH_BYTES> credential{};
  std::array<char, MAX_AUTH_BYTES> verifier{};
  alignas(std::max_align_t) std::array<char, kib> cooked{};
  rpc_msg message{};
  message.rm_call.cb_cred.oa_base = credential.data();
  message.rm_call.cb_verf.oa_base = verifier.data();
  if (SVC_RECV(xprt, &message) == FALSE) {
    return;
  }
  svc_req request{};
  request.rq_prog = message.rm_call.cb_prog;
  request.rq_vers = message.rm_call.cb_vers;
  request.rq_proc = message.rm_call.cb_proc;
  request.rq_clntcred = cooked.data();
  request.rq_xprt = xprt;
  if (message.rm_call.cb_cred.oa_flavor > AUTH_SYS) {
    xprt->xp_verf = {};
    ::svcerr_auth(xprt, AUTH_REJECTEDCRED);
  } else if (const auth_stat why = ::_authenticate(&request, &message); why != AUTH_OK) {
    ::svcerr_auth(xprt, why);
  } else if (match.routine != nullptr) {
    match.routine(&request, xprt);
  } else if (match.versions) {
    ::svcerr_progvers(xprt, match.versions->first, match.versions->second);
  } else {
    ::svcerr_noprog(xprt);
  }
}

/// No caller could catch what the program's routines throw on this thread. False if one throws.
template <typename Routine>
bool run_logging_exceptions(const Options& options, const Routine& routine) {
  try {
    routine();
    return true;
  } catch (const std::exception& failure) {
    log_error(options, "a routine on the handle's thread has thrown", failure.what());
  } catch (...) {
    if (!std::current_exception()) {
      throw;  // pthread_exit()
    }
    log_error(options, "a routine on the handle's thread has thrown", "no std::exception");
  }
  return false;
}

}  // namespace

BackgroundPoller::BackgroundPoller(std::shared_ptr<SharedHandle> shared)
    : shared_(std::move(shared)) {}

BackgroundPoller::~BackgroundPoller() {
  SharedLoop::Lock lock(*shared_->loop);
  stopping_ = true;
  rouse();
  lock.unlock();
  if (thread_.joinable()) {
    thread_.join();
  }
}

void BackgroundPoller::start() {
  if (running_) {
    return;
  }
  if (thread_.joinable()) {
    thread_.join();  // it needs the lock no more
  }
  // A new thread inherits the mask, and must not take signals that the program's threads expect.
  const SignalsBlocked blocked;
  thread_ = std::thread([this] { run(); });
  running_ = true;
}

void BackgroundPoller::rouse() {
  if (std::exchange(asleep_, false)) {
    doorbell_.ring();
  }
}

void BackgroundPoller::serve(rpcprog_t program, rpcvers_t version, Dispatch dispatch) {
  start();
  routines_[{program, version}] = dispatch;
  rouse();
}

void BackgroundPoller::watch(std::function<void()> on_disconnect) {
  start();
  on_disconnect_ = std::move(on_disconnect);
  rouse();
}

void BackgroundPoller::keep_polling() {
  start();
  if (!driver_) {
    rouse();
  }
}

void BackgroundPoller::watch_pool() {
  start();
}

void BackgroundPoller::on_request(rpcrdma_request& request) {
  if (!is_listening()) {
    transport().drop(&request);
    return;
  }
  requests_.push_back(&request);
  ++events_;
  rouse();
}

void BackgroundPoller::drop_requests() {
  for (; !requests_.empty(); requests_.pop_front()) {
    transport().drop(requests_.front());
  }
}

/// The server has been told that its callbacks failed, so none of them may start now.
void BackgroundPoller::on_disconnect() {
  drop_requests();
  disconnected_ = static_cast<bool>(on_disconnect_);
  ++events_;
  rouse();
}

void BackgroundPoller::answer_next(SharedLoop::Lock& lock) {
  // The connection may have ended while the last routine ran.
  shared_->loop->catch_up(lock, events_);
  if (shared_->connection == nullptr ||
      (!connection_xprt_ &&
       shielded([this] { return connection_xprt_.emplace(shared_), 0; }) != 0)) {
    drop_requests();
  }
  if (requests_.empty()) {
    return;
  }
  rpcrdma_request& request = *requests_.front();
  requests_.pop_front();
  Match match;
  for (const auto& [key, routine] : routines_) {
    if (key.first == request.program) {
      match.versions = {match.versions ? match.versions->first : key.second, key.second};
      match.routine = key.second == request.version ? routine : match.routine;
    }
  }
  SVCXPRT* xprt = connection_xprt_->xprt();
  connection_xprt_->begin(request);
  shared_->loop->run_unlocked(lock, [&] {
    if (!run_logging_exceptions(shared_->loop->options(), [&] { dispatch(xprt, match); })) {
      ::svcerr_systemerr(xprt);
    }
  });
  if (lock) {
    connection_xprt_->end();
  }
}

void BackgroundPoller::sleep(SharedLoop::Lock& lock, Time until) {
  asleep_ = true;
  sleep_unlocked(lock, &doorbell_, driver_ ? transport().descriptor(shared_->loop->get()) : -1,
                 until);
  asleep_ = false;
}

bool BackgroundPoller::step(SharedLoop::Lock& lock) {
  if (!requests_.empty()) {
    answer_next(lock);
  } else if (std::exchange(disconnected_, false) && on_disconnect_) {
    const std::function<void()> tell = on_disconnect_;
    shared_->loop->run_unlocked(lock,
                                [&] { run_logging_exceptions(shared_->loop->options(), tell); });
  } else if (!must_poll() && std::exchange(was_called_, false)) {
    // Callers poll a handle that is in use, and so run the pool's timer.
    driver_.reset();
    sleep(lock, std::chrono::steady_clock::now() + idle_after);
  } else {
    if (!driver_) {
      driver_ = shared_->loop->drive();
    }
    if (shared_->loop->poll(lock) || has_news() || (!must_poll() && was_called_)) {
      return true;
    }
    if (!must_poll() && shared_->counter("pool_bytes") == 0) {
      return false;
    }
    sleep(lock, never);
  }
  return true;
}

void BackgroundPoller::run() {
  SharedLoop::Lock lock(*shared_->loop);
  while (lock && !stopping_ && step(lock)) {
  }
  driver_.reset();
  running_ = false;
}

}  // namespace rpcrdma::tirpc
