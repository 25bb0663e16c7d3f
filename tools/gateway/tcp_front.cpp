#include "tcp_front.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/listening.hpp"
#include "rdma_server.hpp"
#include "relay/descriptor_limit.hpp"
#include "relay/relay.hpp"
#include "tcp.hpp"

namespace rpcrdma::gateway {
namespace {

using namespace std::chrono_literals;
using relay::Worker;

/// After running out of descriptors, say. No new edge comes for the peers that still wait.
constexpr Duration retry_interval = 100ms;
/// A lookup may outlast the worker, so it is asked, and wakes nobody.
constexpr Duration lookup_interval = 2ms;

/// How many clients a worker has. They may outlive the listener.
using Load = std::shared_ptr<std::atomic<std::size_t>>;

class Client final : public relay::Stream {
 public:
  Client(Descriptor socket, Load load) : socket_(std::move(socket)), load_(std::move(load)) {
    ++*load_;
  }
  ~Client() override { --*load_; }

  [[nodiscard]] int socket() const override { return socket_.get(); }

 private:
  Descriptor socket_;
  Load load_;
};

class TcpFront final : public relay::Task {
 public:
  TcpFront(relay::WorkerPool& pool, const HostPort& server)
      : Task(pool.workers().front()), server_(server, pool.settings()) {
    for (Worker& worker : pool.workers()) {
      workers_.push_back({&worker, std::make_shared<Load::element_type>()});
    }
  }

  Address listen(const std::vector<Address>& addresses) {
    sockets_ = TcpListener::on_each(addresses, addresses.front().port());
    for (const TcpListener& socket : sockets_) {
      watch(std::array{socket.descriptor()});
    }
    local_ = sockets_.front().address();
    return local_;
  }

  void run() override {
    try {
      dial();
      for (const TcpListener& socket : sockets_) {
        accept(socket);
      }
    } catch (const std::exception&) {
      const Error why = current_error();
      log_error(Error::with_text(why.code, [&why] { return relay::with_remedy(why); }).text);
      schedule(worker().now() + retry_interval);
    }
  }

  void drain() override { end(); }
  void end() override {
    unwatch();
    sockets_.clear();
  }
  [[nodiscard]] bool can_be_freed() const override { return sockets_.empty(); }

 private:
  struct LoadedWorker {
    Worker* worker;
    Load load;
  };

  struct AcceptedClient {
    Worker* worker;
    std::unique_ptr<Client> client;
    Address peer;
  };

  void log_error(std::string_view text) const { worker().log(LogLevel::error, local_, text); }

  void accept(const TcpListener& listener) {
    Address peer;
    if (Descriptor socket = listener.accept(SOCK_NONBLOCK, peer)) {
      run_soon();
      tune_for_calls(socket);
      admit(std::move(socket), peer);
    }
  }

  /// Empty if there is none.
  [[nodiscard]] std::string reason_to_refuse(const Address& peer) const {
    const Options& options = worker().options();
    if (!worker().admits(peer)) {
      return "which is outside `allow`";
    }
    // Linux's server takes every RDMA peer for privileged.
    if (peer.port() >= IPPORT_RESERVED && !options.insecure) {
      return "whose port is not below 1024; `insecure` admits it";
    }
    std::size_t clients = 0;
    for (const LoadedWorker& each : workers_) {
      clients += *each.load;
    }
    // Besides its socket, a client takes two descriptors for each connection on a device.
    const std::size_t per_connection = options.fabric == FabricChoice::iwarp ? 1 : 2;
    if ((clients + 1) * (1 + options.nconnect * per_connection) > descriptors_.for_clients()) {
      return "as " + descriptors_.refusal();
    }
    return clients >= options.max_connections ? "as all of `max_connections` are in use" : "";
  }

  void admit(Descriptor socket, const Address& peer) {
    if (const std::string refusal = reason_to_refuse(peer); !refusal.empty()) {
      log_error(fmt::format("turned away {}, {}", peer.to_string(), refusal));
      return;
    }
    const LoadedWorker& least = *std::ranges::min_element(
        workers_, {}, [](const LoadedWorker& each) { return each.load->load(); });
    accepted_.push_back(
        {least.worker, std::make_unique<Client>(std::move(socket), least.load), peer});
    server_.refresh(worker().now());
  }

  void dial() {
    if (!accepted_.empty() && server_.is_worth_waiting(worker().now())) {
      schedule(worker().now() + lookup_interval);
      return;
    }
    while (!accepted_.empty()) {
      AcceptedClient oldest = std::move(accepted_.front());
      accepted_.pop_front();
      Worker& target = *oldest.worker;
      target.post(Worker::Job([&target, accepted = std::move(oldest), server = server_.address(),
                               options = server_.options()]() mutable {
        try {
          relay::Relay::dial(target, std::move(accepted.client), accepted.peer, server, options);
        } catch (const std::bad_alloc&) {
          target.log(LogLevel::error, accepted.peer, "turned away: out of memory");
        }
      }));
    }
  }

  RdmaServer server_;
  /// Clients that wait for the name server.
  std::list<AcceptedClient> accepted_;
  std::vector<LoadedWorker> workers_;
  std::list<TcpListener> sockets_;
  Address local_;
  relay::DescriptorLimit descriptors_{false};
};

}  // namespace

Address open_tcp_front(relay::WorkerPool& pool, const std::vector<Address>& addresses,
                       const HostPort& server) {
  auto front = std::make_unique<TcpFront>(pool, server);
  const Address local = front->listen(addresses);
  pool.workers().front().adopt(std::move(front));
  return local;
}

}  // namespace rpcrdma::gateway
