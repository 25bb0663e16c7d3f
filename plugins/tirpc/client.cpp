// A CLIENT's life and its controls. Its calls are in client_call.cpp and client_one_way.cpp.
#include "tirpc/client.hpp"

#include <random>

#include "tirpc/rpcbind.hpp"
#include "tirpc/signals.hpp"

namespace rpcrdma::tirpc {
namespace {

/// Servers' reply caches would confuse two handles whose XIDs ran together.
std::uint32_t first_xid() {
  return std::random_device()();
}

template <typename T>
bool store_into(void* value, const T& from) {
  std::memcpy(value, &from, sizeof from);
  return true;
}

template <typename T>
T load_from(const void* value) {
  T into{};
  std::memcpy(&into, value, sizeof into);
  return into;
}

}  // namespace

AUTH* auth_none() {
  static constinit std::atomic<AUTH*> shared = nullptr;
  if (shared == nullptr) {
    shared = ::authnone_create();
  }
  return shared;
}

const rpcrdma_handlers Client::handlers{
    .connected =
        [](void* context, rpcrdma_connection*) {
          auto& client = *static_cast<Client*>(context);
          client.connected_ = true;
          if (Waiter* waiter = std::exchange(client.connecting_, nullptr)) {
            client.shared_->loop->finish(*waiter);
          }
        },
    .disconnected =
        [](void* context, rpcrdma_connection*, const rpcrdma_error* why) {
          auto& client = *static_cast<Client*>(context);
          if (Waiter* waiter = std::exchange(client.connecting_, nullptr)) {
            client.connect_error_ = *why;
            client.shared_->loop->finish(*waiter);
          } else if (std::exchange(client.connected_, false) && client.poller_) {
            client.poller_->on_disconnect();
          }
        },
    .request =
        [](void* context, rpcrdma_request* request) {
          BackgroundPoller* poller = static_cast<Client*>(context)->poller_.get();
          if (poller == nullptr || shielded([&] { return poller->on_request(*request), 0; }) != 0) {
            transport().drop(request);
          }
        },
    .context = nullptr,
};

Client::Client(std::shared_ptr<SharedHandle> shared, rpcprog_t program, rpcvers_t version)
    : shared_(std::move(shared)),
      program_(program),
      version_(version),
      last_xid_(first_xid()),
      trusts_scalars_(!shared_->loop->options().was_given("reply_size")) {
  handle_->cl_auth = auth_none();
  handle_->cl_ops = const_cast<CLIENT::clnt_ops*>(&operations);  // NOLINT(*-const-cast)
  handle_->cl_private = this;
  handle_->cl_netid = netid_.data();
  handle_->cl_tp = no_device_.data();
  learn_address();
  if (!shared_->loop->is_inherited()) {
    const SharedLoop::Lock lock(*shared_->loop);
    one_way_failures_seen_ = shared_->one_way.reported();
  }
}

std::unique_ptr<Client> Client::connect(const char* address, rpcprog_t program, rpcvers_t version,
                                        const char* options) {
  const Uncancellable uncancellable;
  const auto loop = std::make_shared<SharedLoop>(options);
  std::string server = address != nullptr ? address : "";
  if (const HostPort target = HostPort::parse(server);
      loop->options().rpcbind && !target.host.empty() && !target.port) {
    server = look_up(target.host, program, version).to_string();
  }
  auto client = std::make_unique<Client>(std::make_shared<SharedHandle>(loop), program, version);
  client->dial(server.c_str());
  return client;
}

void Client::dial(const char* address) {
  owns_connection_ = true;
  SharedLoop& loop = *shared_->loop;
  SharedLoop::Lock lock(loop);
  rpcrdma_handlers own = handlers;
  own.context = this;
  check(transport().connect(loop.get(), address, loop.option_text(), &own, &shared_->connection,
                            &connect_error_),
        connect_error_);
  Waiter waiter;
  connecting_ = &waiter;
  loop.wait(lock, waiter);
  connecting_ = nullptr;
  watch_handshakes();
  lock.unlock();
  check(connect_error_.code, connect_error_);
  learn_address();
}

Client& Client::in_this_process() {
  if (!shared_->loop->is_inherited()) {
    return *this;
  }
  if (!owns_connection_) {
    throw Failure(Errc::not_connected,
                  "a forked child cannot call back: the RDMA connection stays with its parent");
  }
  const Uncancellable uncancellable;
  auto heir = connect(Address(server_).to_string().c_str(), program_, version_,
                      shared_->loop->option_text());
  heir->handle_ = handle_;
  heir->announcement_ = announcement_;
  heir->timeout_ = timeout_.load();
  heir->timeout_is_set_ = timeout_is_set_.load();
  if (secured_generation_) {
    heir->secured_generation_ = 0;
  }
  heir->shown_server_ = shown_server_;
  heir->socket_ = socket_.load();
  heir->closes_socket_ = closes_socket_.load();
  // This one is never freed, so the handle stays where it is. Another thread may have been first.
  abandon(this);
  void* present = this;
  return std::atomic_ref(handle_->cl_private).compare_exchange_strong(present, heir.get())
             ? *heir.release()
             : *static_cast<Client*>(present);
}

void Client::destroy() {
  const Uncancellable uncancellable;
  const Descriptor closed(closes_socket_ ? socket_.load() : -1);
  if (shared_->loop->is_inherited()) {
    abandon(this);
  } else {
    std::default_delete<Client>()(this);
  }
}

Client::~Client() {
  // As on TCP, calls that other threads are making end first.
  while (callers_ != 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  const SignalsBlocked signals_blocked;  // as in call()
  SharedLoop::Lock lock(*shared_->loop);
  wait_for_one_way_calls(lock);
  std::unique_ptr<BackgroundPoller> poller = std::move(poller_);
  if (owns_connection_ && shared_->connection != nullptr) {
    transport().close(std::exchange(shared_->connection, nullptr));
    // Closing ends the one-way calls that are left, in the next poll.
    while (shared_->one_way.any()) {
      shared_->loop->poll(lock);
    }
  }
  lock.unlock();
  poller.reset();
}

void Client::learn_address() {
  if (const rpcrdma_info* info = shared_->info()) {
    local_ = Address(info->local);
    server_ = shown_server_ = info->peer;
    std::string_view(tcp_netid_of(server_.ss_family)).copy(netid_.data(), netid_.size());
  }
}

Client* Client::from(CLIENT* handle) {
  return handle != nullptr && handle->cl_ops == &operations
             ? static_cast<Client*>(std::atomic_ref(handle->cl_private).load())
             : nullptr;
}

BackgroundPoller& Client::poller() {
  if (!poller_) {
    poller_ = std::make_unique<BackgroundPoller>(shared_);
  }
  return *poller_;
}

/// With the lock held, when a caller stops polling. The server would be left with half a handshake.
void Client::watch_handshakes() {
  if (owns_connection_ && shared_->is_connecting()) {
    try {
      poller().keep_polling();
    } catch (const std::exception&) {  // NOLINT(*-empty-catch): the next call tries again
    }
  }
}

void Client::stand_in_for(int socket) {
  socket_ = socket;
  closes_socket_ = false;
  name_socket();
}

void Client::name_socket() {
  const int socket = socket_;
  // These fail on a socket that the program has bound.
  if (::bind(socket, local_.get(), local_.size()) != 0) {
    std::ignore = ::bind(socket, local_.with_port(0).get(), local_.size());
  }
  const Address local = local_.with_port(Address::of_socket(socket).port());
  socket_names_.emplace(socket, SocketNames::Ends{local, Address(shown_server_)});
}

/// Programs set options on it, and close it, so it cannot be one that we need.
int Client::socket() {
  if (int none = -1; socket_ == none) {
    const Uncancellable uncancellable;
    const int made = ::socket(server_.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (!socket_.compare_exchange_strong(none, made)) {
      ::close(made);
    } else if (made >= 0) {
      shielded([this] { return name_socket(), 0; });
    }
  }
  return socket_;
}

bool Client::control(u_int request, void* value) {
  if (request == CLSET_FD_CLOSE || request == CLSET_FD_NCLOSE) {
    closes_socket_ = request == CLSET_FD_CLOSE;
    return true;
  }
  if (value == nullptr) {
    return false;
  }
  switch (request) {
    case CLSET_TIMEOUT: {
      const auto timeout = to_duration(load_from<timeval>(value));
      if (timeout) {
        timeout_ = *timeout;
        timeout_is_set_ = true;
      }
      return timeout.has_value();
    }
    case CLGET_TIMEOUT: {
      const auto total = std::chrono::floor<std::chrono::microseconds>(timeout_.load()).count();
      return store_into(value, timeval{total / 1'000'000, total % 1'000'000});
    }
    case CLGET_SERVER_ADDR:
      std::memcpy(value, &shown_server_, Address(shown_server_).size());
      return true;
    case CLGET_SVC_ADDR:
      return store_into(
          value, netbuf{sizeof shown_server_, Address(shown_server_).size(), &shown_server_});
    case CLGET_FD:
      return socket() >= 0 && store_into(value, socket());
    case CLGET_XID:
      return store_into(value, last_xid_.load());
    case CLSET_XID:
      last_xid_ = load_from<std::uint32_t>(value) - 1;
      return true;
    case CLGET_VERS:
      return store_into(value, version_.load());
    case CLSET_VERS:
      version_ = load_from<rpcvers_t>(value);
      return true;
    case CLGET_PROG:
      return store_into(value, program_.load());
    case CLSET_PROG:
      program_ = load_from<rpcprog_t>(value);
      return true;
    default:
      return false;
  }
}

}  // namespace rpcrdma::tirpc
