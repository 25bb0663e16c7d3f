#include "tcp_front.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/listening.hpp"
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
  TcpFront(relay::Crew& crew, ServerName server)
      : worker_(crew.workers().front()), settings_(crew.settings()), server_(std::move(server)) {
    for (Worker& worker : crew.workers()) {
      members_.push_back({&worker, std::make_shared<Load::element_type>()});
    }
  }

  Address listen(const std::vector<Address>& addresses) {
    sockets_ = TcpListener::on_each(addresses, addresses.front().port());
    for (const TcpListener& socket : sockets_) {
      worker_.watch(*this, socket.descriptor());
    }
    local_ = sockets_.front().address();
    return local_;
  }

  void run(std::uint32_t /*events*/) override {
    try {
      server_.collect();
      dial();
      for (const TcpListener& socket : sockets_) {
        accept(socket);
      }
    } catch (const std::exception&) {
      const Error why = current_error();
      complain(Error::with_text(why.code, [&why] { return relay::with_remedy(why); }).text);
      worker_.schedule(*this, worker_.now() + retry_interval);
    }
  }

  void drain() override { end(); }
  void end() override { sockets_.clear(); }
  [[nodiscard]] bool is_spent() const override { return sockets_.empty(); }

 private:
  struct Member {
    Worker* worker;
    Load load;
  };

  struct Arrival {
    Worker* worker;
    std::unique_ptr<Client> client;
    Address peer;
  };

  void complain(std::string_view text) const { worker_.log(LogLevel::error, local_, text); }

  void accept(const TcpListener& listener) {
    Address peer;
    if (Descriptor socket = listener.accept(SOCK_NONBLOCK, peer)) {
      worker_.touch(*this);
      tune_for_calls(socket);
      admit(std::move(socket), peer);
    }
  }

  /// Empty if there is none.
  [[nodiscard]] std::string objection_to(const Address& peer) const {
    const Options& options = settings_.options;
    if (!admits(options.allow, peer)) {
      return "which is outside `allow`";
    }
    // Linux's server takes every RDMA peer for privileged.
    if (peer.port() >= IPPORT_RESERVED && !options.insecure) {
      return "whose port is not below 1024; `insecure` admits it";
    }
    std::size_t clients = 0;
    for (const Member& member : members_) {
      clients += *member.load;
    }
    // Besides its socket, a client takes two descriptors for each connection on a device.
    const std::size_t per_connection = options.fabric == FabricChoice::iwarp ? 1 : 2;
    if ((clients + 1) * (1 + options.nconnect * per_connection) > descriptors_.for_clients()) {
      return "as " + descriptors_.objection();
    }
    return clients >= options.max_connections ? "as all of `max_connections` are in use" : "";
  }

  void admit(Descriptor socket, const Address& peer) {
    if (const std::string objection = objection_to(peer); !objection.empty()) {
      complain(fmt::format("turned away {}, {}", peer.to_string(), objection));
      return;
    }
    const Member& member = *std::ranges::min_element(
        members_, {}, [](const Member& each) { return each.load->load(); });
    arrivals_.push_back(
        {member.worker, std::make_unique<Client>(std::move(socket), member.load), peer});
    server_.refresh(worker_.now());
  }

  void dial() {
    if (!arrivals_.empty() && server_.is_worth_waiting(worker_.now())) {
      worker_.schedule(*this, worker_.now() + lookup_interval);
      return;
    }
    while (!arrivals_.empty()) {
      Arrival oldest = std::move(arrivals_.front());
      arrivals_.pop_front();
      Worker& worker = *oldest.worker;
      worker.post(Worker::Job([&worker, arrival = std::move(oldest), server = server_.numeric(),
                               &options = settings_.text]() mutable {
        try {
          relay::Relay::dial(worker, std::move(arrival.client), arrival.peer, server, options);
        } catch (const std::bad_alloc&) {
          worker.log(LogLevel::error, arrival.peer, "turned away: out of memory");
        }
      }));
    }
  }

  Worker& worker_;
  const relay::Settings& settings_;
  ServerName server_;
  /// Clients that wait for the name server.
  std::list<Arrival> arrivals_;
  std::vector<Member> members_;
  std::list<TcpListener> sockets_;
  Address local_;
  relay::DescriptorLimit descriptors_{false};
};

}  // namespace

Address open_tcp_front(relay::Crew& crew, const std::vector<Address>& addresses,
                       ServerName server) {
  auto front = std::make_unique<TcpFront>(crew, std::move(server));
  const Address local = front->listen(addresses);
  crew.workers().front().adopt(std::move(front));
  return local;
}

}  // namespace rpcrdma::gateway
