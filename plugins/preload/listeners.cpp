#include "preload/listeners.hpp"

#include <algorithm>
#include <set>

#include "preload/preload.hpp"
#include "tirpc/listener_xprt.hpp"

namespace rpcrdma::preload {
namespace {

/// One of the program's sockets, and where it has RDMA served.
struct Source {
  Scope scope;
  TcpListener socket;
};

/// The sockets that one RDMA listener stands beside. They are examined for each new peer, because
/// the program can close or change one without a word to libtirpc.
class Sources final : public tirpc::Admission {
 public:
  explicit Sources(Scope scope) : scope_(std::move(scope)) {}

  [[nodiscard]] const Scope& scope() const { return scope_; }

  bool admits(const rpcrdma_info& connection) const override {
    // The peer's interface is known only if the listener is bound to it.
    const Scope reached{scope_.address.is_wildcard() ? Address(connection.local) : scope_.address,
                        scope_.interface};
    return any([&](const Source& each) {
      return each.socket.is_accepting() && each.socket.unsupported_restriction() == nullptr &&
             (connection.tcp_port == 0 || connection.tcp_port == each.socket.port()) &&
             Scope{each.scope.address, each.socket.interface()}.covers(reached);
    });
  }

  bool is_open() const override {
    return any([](const Source& each) { return each.socket.is_accepting(); });
  }

  /// Whether one of them has accepted a connection at `local`.
  [[nodiscard]] bool have_accepted_at(const Address& local) const {
    return any([&local](const Source& each) {
      return !each.socket.is_closed() && Scope{each.scope.address, {}}.covers({local, {}}) &&
             each.socket.port() == local.port();
    });
  }

  [[nodiscard]] bool are_all_closed() const {
    return !any([](const Source& each) { return !each.socket.is_closed(); });
  }

  /// The socket that the listener was made for is closed, so it reaches further than it has to.
  [[nodiscard]] bool is_too_wide() const {
    return !any(
        [this](const Source& each) { return each.scope == scope_ && !each.socket.is_closed(); });
  }

  void add(const Source& source) {
    const std::scoped_lock lock(mutex());
    std::erase_if(all_, [&source](const Source& each) {
      return each.socket.is_closed() ||
             (each.socket.descriptor() == source.socket.descriptor() && each.scope == source.scope);
    });
    all_.push_back(source);
  }

  void append_unclosed_to(std::vector<Source>& out) const {
    const std::scoped_lock lock(mutex());
    std::ranges::copy_if(all_, std::back_inserter(out),
                         [](const Source& each) { return !each.socket.is_closed(); });
  }

  /// False if `descriptor` is none of these.
  bool set_registered(int descriptor, bool registered) {
    const std::scoped_lock lock(mutex());
    bool found = false;
    for (Source& each : all_) {
      if (each.socket.descriptor() == descriptor) {
        each.socket.set_registered(registered);
        found = true;
      }
    }
    return found;
  }

 private:
  static std::mutex& mutex() { return tirpc::ForkSafeMutex<Sources>::get(); }

  template <typename Predicate>
  bool any(Predicate predicate) const {
    const std::scoped_lock lock(mutex());
    return std::ranges::any_of(all_, predicate);
  }

  Scope scope_;
  std::vector<Source> all_;
};

struct Entry {
  std::shared_ptr<Sources> sources;
  /// libtirpc's table owns it, until svc_destroy().
  tirpc::ListenerXprt* rdma = nullptr;
  std::set<Offer> offers;
};

/// With a ListenersLock held.
std::vector<Entry>& entries() {
  return tirpc::never_destroyed<std::vector<Entry>>();
}

template <typename Predicate>
void destroy_if(Predicate predicate) {
  for (auto each = entries().begin(); each != entries().end();) {
    if (predicate(*each)) {
      svc_destroy(each->rdma->xprt());
      each = entries().erase(each);
    } else {
      ++each;
    }
  }
}

/// As on TCP, connections outlast their listener.
void destroy_unused() {
  destroy_if([](const Entry& each) {
    return each.sources->are_all_closed() && !each.rdma->has_connections();
  });
}

/// Whether `existing` holds the port that `wanted` needs, and cannot serve in its place.
bool is_in_the_way(const Sources& existing, const Scope& wanted) {
  return existing.scope() != wanted &&
         (wanted.covers(existing.scope()) ||
          (existing.scope().covers(wanted) && existing.is_too_wide()));
}

tirpc::ListenerXprt* listen_for(const std::shared_ptr<Sources>& sources, int socket) {
  const std::string host = sources->scope().to_string();
  const std::string text = traffic_class_option(socket, sources->scope().address.family());
  try {
    return new tirpc::ListenerXprt(host.c_str(), text.c_str(), sources);
  } catch (const Failure& failure) {
    if (raw(failure.error().code) != EADDRINUSE || options().was_given("port")) {
      throw;
    }
  }
  auto* rdma = new tirpc::ListenerXprt((host + ":0").c_str(), text.c_str(), sources);
  inform(Address(rdma->listener().info().local).to_string(),
         "listening here, since another server has the usual port");
  return rdma;
}

/// A listener keeps the traffic class of the socket that it was made for.
Entry& entry_for(const Source& source) {
  const Scope& scope = source.scope;
  const auto found = std::ranges::find_if(
      entries(), [&scope](const Entry& each) { return each.sources->scope().covers(scope); });
  if (found != entries().end()) {
    return *found;
  }
  entries().reserve(entries().size() + 1);
  auto sources = std::make_shared<Sources>(scope);
  tirpc::ListenerXprt* rdma = listen_for(sources, source.socket.descriptor());
  return entries().emplace_back(Entry{std::move(sources), rdma, {}});
}

}  // namespace

void add_listener(const Scope& scope, const TcpListener& socket, Offer offer) {
  const tirpc::ListenersLock lock;
  destroy_unused();
  std::vector<Source> unplaced{{scope, socket}};
  std::set<Offer> offers{offer};
  while (!unplaced.empty()) {
    const Source source = std::move(unplaced.back());
    unplaced.pop_back();
    destroy_if([&](const Entry& each) {
      const bool is_replaced = is_in_the_way(*each.sources, source.scope);
      if (is_replaced) {
        each.sources->append_unclosed_to(unplaced);
        offers.insert(each.offers.begin(), each.offers.end());
      }
      return is_replaced;
    });
    Entry& entry = entry_for(source);
    entry.sources->add(source);
    entry.rdma->review_admission();
    for (const Offer& each : offers) {
      entry.offers.insert(each);
      entry.rdma->listener().advertise(each);
    }
  }
}

std::uint16_t rdma_port_beside(const Address& local) {
  const tirpc::ListenersLock lock;
  const auto found = std::ranges::find_if(
      entries(), [&local](const Entry& each) { return each.sources->have_accepted_at(local); });
  return found != entries().end() ? found->rdma->xprt()->xp_port : 0;
}

void withdraw_offer(Offer offer) {
  const tirpc::ListenersLock lock;
  destroy_unused();
  for (Entry& entry : entries()) {
    entry.offers.erase(offer);
    entry.rdma->listener().withdraw(offer);
  }
}

void on_registration(int descriptor, bool registered) {
  const tirpc::ListenersLock lock;
  for (const Entry& entry : entries()) {
    if (entry.sources->set_registered(descriptor, registered)) {
      entry.rdma->review_admission();
    }
  }
}

}  // namespace rpcrdma::preload
