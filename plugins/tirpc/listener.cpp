#include "tirpc/listener.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/log.hpp"

namespace rpcrdma::tirpc {

namespace {

/// Not a std::recursive_mutex, which a forked child could not unlock: its thread has a new id.
constinit std::mutex listeners_mutex;
thread_local unsigned listeners_lock_depth = 0;
pthread_once_t listeners_fork_handlers = PTHREAD_ONCE_INIT;

void lock_listeners() {
  if (listeners_lock_depth++ == 0) {
    listeners_mutex.lock();
  }
}

void unlock_listeners() {
  if (--listeners_lock_depth == 0) {
    listeners_mutex.unlock();
  }
}

}  // namespace

auto& Listener::unclaimed() {
  return never_destroyed<List<Listener, &Listener::hook_>>();
}

ListenersLock::ListenersLock() {
  // These handlers are registered after all that are at load time, so fork() takes this mutex
  // before the locks that its holder may need.
  ::pthread_once(&listeners_fork_handlers, [] {
    constexpr auto before = [] {
      lock_listeners();
      for (Listener& each : Listener::unclaimed()) {
        each.before_fork();
      }
    };
    ::pthread_atfork(before, unlock_listeners, unlock_listeners);
  });
  lock_listeners();
}

ListenersLock::~ListenersLock() {
  unlock_listeners();
}

bool is_selected(const Options& options, rpcprog_t program) {
  return options.programs.empty() || std::ranges::count(options.programs, program) != 0;
}

Listener::Listener(SharedLoop& loop, const char* address, const rpcrdma_handlers& handlers)
    : loop_(loop),
      where_(HostPort::parse(address != nullptr ? address : "")),
      handlers_(handlers),
      token_(::eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd") {
  open();
  const ListenersLock lock;
  unclaimed().push_back(*this);
}

Listener::~Listener() {
  settle();
}

void Listener::open() {
  const std::string address =
      fmt::format("[{}]:{}", where_.host, where_.port.value_or(loop_.options().port));
  const SharedLoop::Lock lock(loop_);
  rpcrdma_error error{};
  check(transport().listen(loop_.get(), address.c_str(), loop_.option_text(), &handlers_,
                           &listener_, &error),
        error);
  info_ = *transport().listener_info(listener_);
  where_.port = Address(info_.local).port();
  stopped_ = false;
}

void Listener::stop() {
  if (listener_ != nullptr && !std::exchange(stopped_, true)) {
    transport().listener_drain(listener_, nullptr, nullptr);
  }
}

void Listener::resume() {
  SharedLoop::Lock lock(loop_);
  if (stopped_) {
    if (listener_ != nullptr) {
      transport().listener_close(std::exchange(listener_, nullptr));
    }
    lock.unlock();
    open();
  }
}

void Listener::describe(const rpcrdma_program& program) {
  const ListenersLock lock;
  if (claimed_ && loop_.is_inherited()) {
    throw Failure(Errc::not_connected, "the listener stays with the process that has served it");
  }
  tirpc::describe(loop_, program);
}

std::string Listener::name() const {
  return fmt::format("{} on {}", Address(info_.local).to_string(), info_.fabric);
}

void Listener::set_owner(pid_t owner) {
  for (auto& [offer, entries] : registrations_) {
    for (Registration& entry : entries) {
      entry.set_owner(owner);
    }
  }
}

void Listener::before_fork() {
  forked_ = true;
  set_owner(0);  // or a parent that exits would take the entries with it
}

bool Listener::take_token() {
  hook_.unlink();
  if (eventfd_t one = 0; ::eventfd_read(token(), &one) != 0) {
    return false;
  }
  claimed_ = true;
  loop_.adopt();
  set_owner(::getpid());
  return true;
}

bool Listener::claim() {
  if (claimed_ && !loop_.is_inherited()) {
    return true;
  }
  const Uncancellable uncancellable;
  const ListenersLock lock;
  if (claimed_) {
    log(loop_.options(), LogLevel::error, name(),
        "this process was forked from one that had begun to serve RDMA, and cannot take over; "
        "fork before serving");
    return false;
  }
  if (!take_token()) {
    log(loop_.options(), LogLevel::info, name(), "another of the forked processes serves RDMA");
    return false;
  }
  return true;
}

bool Listener::is_ours() const {
  return claimed_ ? !loop_.is_inherited() : !forked_;
}

bool Listener::settle() {
  const ListenersLock lock;
  hook_.unlink();
  registrations_.clear();
  return is_ours();
}

void Listener::advertise(Offer offer) {
  const Options& options = loop_.options();
  if (!options.rpcbind || !is_selected(options, offer.first)) {
    return;
  }
  // It listens on each of these that it could, and reports the first.
  const Address first(info_.local);
  const std::string host = where_.host.substr(0, where_.host.find('%'));
  const auto all = resolve(host.empty() ? options.bind : host, first.port());
  const auto other =
      std::find_if(std::ranges::find(all, first.family(), &Address::family), all.end(),
                   [&first](const Address& each) { return each.family() != first.family(); });

  withdraw(offer);
  std::list<Registration> entries;
  entries.emplace_back(first, offer.first, offer.second);
  if (other != all.end()) {
    entries.emplace_back(*other, offer.first, offer.second);
  }
  const ListenersLock lock;
  registrations_[offer] = std::move(entries);
}

void Listener::withdraw(Offer offer) {
  const ListenersLock lock;
  registrations_.erase(offer);
}

void Listener::drain(SharedLoop::Lock& lock) {
  if (listener_ == nullptr) {
    return;
  }
  Waiter waiter;
  auto finish = [&] { loop_.finish(waiter); };
  transport().listener_drain(
      listener_, [](void* context) { (*static_cast<decltype(finish)*>(context))(); }, &finish);
  loop_.wait(lock, waiter);
  transport().listener_close(std::exchange(listener_, nullptr));
}

}  // namespace rpcrdma::tirpc
