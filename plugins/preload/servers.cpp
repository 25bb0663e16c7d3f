// The functions that register a program. libtirpc serves whatever is registered on every
// transport, so all that they add is a listener, and an entry in rpcbind.
#include <fcntl.h>
#include <fmt/core.h>
#include <net/if.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "preload/preload.hpp"
#include "tirpc/service.hpp"

namespace rpcrdma::preload {
namespace {

using Dispatch = void (*)(svc_req*, SVCXPRT*);
using Offer = tirpc::Listener::Offer;

/// Servers such as rpcgen's have no other way to end.
void withdraw_on_signals() {
  for (const int number : {SIGHUP, SIGINT, SIGTERM}) {
    struct sigaction action{};
    if (::sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_DFL) {
      action.sa_handler = [](int fatal) {
        tirpc::Registration::withdraw_all();
        static_cast<void>(std::signal(fatal, SIG_DFL));
        static_cast<void>(::raise(fatal));
      };
      ::sigfillset(&action.sa_mask);
      ::sigaction(number, &action, nullptr);
    }
  }
}

bool covers(const Address& wide, const Address& narrow) {
  return wide.family() == narrow.family() &&
         (wide.is_wildcard() || wide.octets() == narrow.octets());
}

/// The program's own socket that a listener stands beside. With -1 there is none.
class Original {
 public:
  explicit Original(int socket) : socket_(socket), inode_(inode()) {}
  [[nodiscard]] bool is_gone() const { return inode() != inode_; }

 private:
  [[nodiscard]] ino_t inode() const {
    struct stat status{};
    return ::fstat(socket_, &status) == 0 ? status.st_ino : 0;
  }

  int socket_;
  ino_t inode_;
};

/// This process's listeners: one for each address, shared by all programs and versions.
class Listeners {
 public:
  static Listeners& of_process() {
    static Listeners& all = *std::make_unique<Listeners>().release();
    return all;
  }

  void add(const Address& address, Offer offer, Original original) {
    const std::scoped_lock lock(mutex_);
    close_orphans();
    auto entry = std::ranges::find_if(
        entries_, [&](const Entry& each) { return covers(each.address, address); });
    std::set<Offer> offers{offer};
    if (entry == entries_.end()) {
      offers.merge(close_within(address));
      entries_.reserve(entries_.size() + 1);
      const std::string where = "[" + tirpc::host_of(address) + "]";
      entry = entries_.insert(entries_.end(),
                              {address, new tirpc::Service(where.c_str(), nullptr), {}, {}});
    }
    entry->originals.push_back(original);
    for (const Offer& each : offers) {
      entry->offers.insert(each);
      entry->service->listener().advertise(each);
    }
    if (options().rpcbind) {
      withdraw_on_signals();
    }
  }

  void withdraw(Offer offer) {
    const std::scoped_lock lock(mutex_);
    close_orphans();
    for (Entry& entry : entries_) {
      entry.offers.erase(offer);
      entry.service->listener().withdraw(offer);
    }
  }

 private:
  struct Entry {
    Address address;
    tirpc::Service* service;
    std::set<Offer> offers;
    std::vector<Original> originals;
  };

  /// A program that has closed its socket, to bind another perhaps, must not be served more widely.
  void close_orphans() {
    std::erase_if(entries_, [](Entry& each) {
      std::erase_if(each.originals, [](const Original& original) { return original.is_gone(); });
      if (each.originals.empty()) {
        svc_destroy(each.service->xprt());
      }
      return each.originals.empty();
    });
  }

  /// They would be in the way of a wildcard on the same port.
  std::set<Offer> close_within(const Address& wildcard) {
    std::set<Offer> offers;
    std::erase_if(entries_, [&](const Entry& each) {
      if (!covers(wildcard, each.address)) {
        return false;
      }
      offers.insert(each.offers.begin(), each.offers.end());
      svc_destroy(each.service->xprt());
      return true;
    });
    return offers;
  }

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

/// The option `bind` narrows a wildcard. False if that leaves nothing.
bool listen_at(const Address& address, Offer offer, Original original) {
  bool any = false;
  for (const Address& each :
       address.is_wildcard() ? resolve(options().bind, 0) : std::vector{address}) {
    if (each.family() == address.family()) {
      Listeners::of_process().add(each, offer, original);
      any = true;
    }
  }
  return any;
}

/// Every address of one family.
bool listen_on(int family, Offer offer, Original original) {
  sockaddr_storage wildcard{};
  wildcard.ss_family = static_cast<sa_family_t>(family);
  return listen_at(Address(wildcard), offer, original);
}

void listen_beside(int socket, Offer offer) {
  const Address address = Address::of_socket(socket).unmapped();
  std::array<char, IFNAMSIZ> interface{};
  socklen_t size = interface.size();
  ::getsockopt(socket, SOL_SOCKET, SO_BINDTODEVICE, interface.data(), &size);
  if (address.is_wildcard() && interface[0] != '\0' && options().bind.empty()) {
    throw Failure(
        Errc::invalid_argument,
        fmt::format("it listens on the interface {} alone; give an address of that as `bind`",
                    quoted(interface.data())));
  }
  listen_at(address, offer, Original(socket));
  if (address.is_wildcard() && socket_option(socket, IPPROTO_IPV6, IPV6_V6ONLY) == 0) {
    listen_on(AF_INET, offer, Original(socket));
  }
}

/// False if the registration is to fail.
bool add_beside(int socket, Offer offer) noexcept {
  if (!moves(offer.first) || socket_option(socket, SOL_SOCKET, SO_PROTOCOL) != IPPROTO_TCP ||
      socket_option(socket, SOL_SOCKET, SO_ACCEPTCONN) != 1) {
    return true;
  }
  try {
    options();  // throws if they are bad
    listen_beside(socket, offer);
    // All forked workers wake for a TCP client. The one with RDMA must not then wait in accept().
    ::fcntl(socket, F_SETFL, ::fcntl(socket, F_GETFL) | O_NONBLOCK);
    return true;
  } catch (const std::exception&) {
    return falls_back(offer.first, true);
  }
}

void withdraw(Offer offer) noexcept {
  tirpc::shielded([offer] { return Listeners::of_process().withdraw(offer), 0; });
}

/// For the nettypes "rdma" and "rdma6", which have nothing beside them.
bool create_alone(int family, Offer offer, Dispatch dispatch) noexcept {
  try {
    if (!tirpc::is_selected(options(), offer.first)) {
      throw Failure(Errc::invalid_argument, "it is not among `programs`");
    }
    if (!listen_on(family, offer, Original(-1))) {
      throw Failure(Errc::invalid_argument, "the option `bind` is of the other IP version");
    }
    // Without a protocol, this only enters the routine in libtirpc's table.
    SVCXPRT unused{};
    return RPCRDMA_STOCK(svc_register)(&unused, offer.first, offer.second, dispatch, 0) != FALSE;
  } catch (const std::exception&) {
    return falls_back(offer.first, false);
  }
}

}  // namespace
}  // namespace rpcrdma::preload

using namespace rpcrdma::preload;  // NOLINT(google-build-using-namespace)

#pragma GCC visibility push(default)

bool_t svc_reg(SVCXPRT* xprt, rpcprog_t program, rpcvers_t version, Dispatch dispatch,
               const netconfig* entry) {
  return add_beside(xprt->xp_fd, {program, version})
             ? RPCRDMA_STOCK(svc_reg)(xprt, program, version, dispatch, entry)
             : FALSE;
}

bool_t svc_register(SVCXPRT* xprt, u_long program, u_long version, Dispatch dispatch,
                    int protocol) {
  return add_beside(xprt->xp_fd, Offer(program, version))
             ? RPCRDMA_STOCK(svc_register)(xprt, program, version, dispatch, protocol)
             : FALSE;
}

SVCXPRT* svc_tp_create(Dispatch dispatch, rpcprog_t program, rpcvers_t version,
                       const netconfig* entry) {
  SVCXPRT* xprt = nullptr;
  {
    const PassingThrough passing;
    xprt = RPCRDMA_STOCK(svc_tp_create)(dispatch, program, version, entry);
  }
  if (xprt != nullptr && !add_beside(xprt->xp_fd, {program, version})) {
    ::rpcb_unset(program, version, entry);
    svc_destroy(xprt);
    return nullptr;
  }
  return xprt;
}

int svc_create(Dispatch dispatch, rpcprog_t program, rpcvers_t version, const char* nettype) {
  if (const auto family = rdma_family(nettype)) {
    return create_alone(*family, {program, version}, dispatch) ? 1 : 0;
  }
  int count = 0;
  {
    const PassingThrough passing;
    count = RPCRDMA_STOCK(svc_create)(dispatch, program, version, nettype);
  }
  // It does not say which transports it took, but the program is now served on all. The array
  // moves as listeners are added.
  for (int i = 0; count != 0 && i < svc_max_pollfd; ++i) {
    if (!add_beside(svc_pollfd[i].fd, {program, version})) {
      svc_unreg(program, version);
      return 0;
    }
  }
  return count;
}

void svc_unreg(rpcprog_t program, rpcvers_t version) {
  withdraw({program, version});
  RPCRDMA_STOCK(svc_unreg)(program, version);
}

void svc_unregister(u_long program, u_long version) {
  withdraw(Offer(program, version));
  RPCRDMA_STOCK(svc_unregister)(program, version);
}

#pragma GCC visibility pop
