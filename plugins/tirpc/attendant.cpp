#include "tirpc/attendant.hpp"

#include <array>
#include <csignal>

namespace rpcrdma::tirpc {
namespace {

/// A new thread inherits the mask, and must not take signals that the program's threads expect.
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

/// The routine for a request, or else the versions of its program that there are routines for.
struct Match {
  Attendant::Dispatch routine = nullptr;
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

}  // namespace

Attendant::Attendant(std::shared_ptr<Peer> peer) : peer_(std::move(peer)) {
  const SignalsBlocked blocked;
  thread_ = std::thread([this] { run(); });
}

Attendant::~Attendant() {
  SharedLoop::Lock lock(*peer_->loop);
  stopping_ = true;
  rouse();
  lock.unlock();
  thread_.join();
}

void Attendant::rouse() {
  peer_->loop->set_driven(is_needed());
  if (std::exchange(asleep_, false)) {
    doorbell_.ring();
  }
}

void Attendant::serve(rpcprog_t program, rpcvers_t version, Dispatch dispatch) {
  routines_[{program, version}] = dispatch;
  rouse();
}

void Attendant::watch(std::function<void()> on_disconnect) {
  on_disconnect_ = std::move(on_disconnect);
  rouse();
}

void Attendant::set_calls_outstanding(bool any) {
  if (std::exchange(calls_outstanding_, any) != any) {
    rouse();
  }
}

void Attendant::on_request(rpcrdma_request& request) {
  requests_.push_back(&request);
  rouse();
}

void Attendant::on_disconnect() {
  disconnected_ = static_cast<bool>(on_disconnect_);
  rouse();
}

void Attendant::answer(SharedLoop::Lock& lock, rpcrdma_request& request) {
  if (peer_->connection == nullptr) {
    transport().drop(&request);
    return;
  }
  Match match;
  for (const auto& [key, routine] : routines_) {
    if (key.first == request.program) {
      match.versions = {match.versions ? match.versions->first : key.second, key.second};
      match.routine = key.second == request.version ? routine : match.routine;
    }
  }
  Session& session = session_ ? *session_ : session_.emplace(peer_);
  session.begin(request);
  peer_->loop->alert_leader();
  lock.unlock();
  dispatch(session.xprt(), match);
  lock.lock();
  session.end();
}

void Attendant::sleep(SharedLoop::Lock& lock) {
  // While it is not needed, it is not woken by the replies to ordinary calls.
  const int loop = is_needed() ? transport().descriptor(peer_->loop->get()) : -1;
  asleep_ = true;
  doorbell_.wait(lock, loop);
  asleep_ = false;
}

void Attendant::run() {
  SharedLoop::Lock lock(*peer_->loop);
  while (!stopping_) {
    if (!requests_.empty()) {
      rpcrdma_request& request = *requests_.front();
      requests_.pop_front();
      answer(lock, request);
    } else if (std::exchange(disconnected_, false) && on_disconnect_) {
      const std::function<void()> tell = on_disconnect_;
      peer_->loop->alert_leader();
      lock.unlock();
      tell();
      lock.lock();
    } else if (!is_needed()) {
      peer_->loop->alert_leader();
      sleep(lock);
    } else if (!peer_->loop->poll(lock) && requests_.empty() && !disconnected_ && !stopping_) {
      sleep(lock);
    }
  }
}

}  // namespace rpcrdma::tirpc
