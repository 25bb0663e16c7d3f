// The functions that register a program. libtirpc serves whatever is registered on every
// transport, so all that they add is a listener, and an entry in rpcbind.
#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>

#include <csignal>

#include "preload/listeners.hpp"
#include "preload/preload.hpp"
#include "preload/whereabouts.hpp"
#include "tirpc/listener_xprt.hpp"

namespace rpcrdma::preload {
namespace {

using Dispatch = void (*)(svc_req*, SVCXPRT*);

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

/// The option `bind` narrows a wildcard. False if that leaves nothing.
bool listen_at(const Address& address, Offer offer, const TcpListener& socket) {
  bool any = false;
  for (const Address& each :
       address.is_wildcard() ? resolve(options().bind, 0) : std::vector{address}) {
    if (each.family() == address.family()) {
      add_listener({each, socket.interface()}, socket, offer);
      any = true;
    }
  }
  if (any && options().rpcbind) {
    withdraw_on_signals();
  }
  return any;
}

/// Every address of one family.
bool listen_on(int family, Offer offer, const TcpListener& socket) {
  sockaddr_storage wildcard{};
  wildcard.ss_family = static_cast<sa_family_t>(family);
  return listen_at(Address(wildcard), offer, socket);
}

void listen_beside(int descriptor, Offer offer) {
  const TcpListener socket(descriptor);
  if (const char* restriction = socket.unsupported_restriction()) {
    throw Failure(
        Errc::invalid_argument,
        fmt::format("its socket chooses peers by {}, which RDMA cannot apply", restriction));
  }
  if (!socket.is_in_this_network_namespace()) {
    throw Failure(Errc::invalid_argument,
                  "its socket is in another network namespace than this thread");
  }
  const Address address = Address::of_socket(descriptor).unmapped();
  listen_at(address, offer, socket);
  if (address.is_wildcard() && socket_option(descriptor, IPPROTO_IPV6, IPV6_V6ONLY) == 0) {
    listen_on(AF_INET, offer, socket);
  }
}

bool is_tcp(int socket) {
  return socket_option(socket, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_TCP;
}

void tell_whereabouts(svc_req* request, SVCXPRT* xprt) {
  u_int program = 0;
  if (!is_tcp(xprt->xp_fd)) {
    ::svcerr_noprog(xprt);
  } else if (request->rq_proc != rdma_port_procedure) {
    ::svcerr_noproc(xprt);
  } else if (svc_getargs(xprt, as_xdrproc(::xdr_u_int), &program) == FALSE) {
    ::svcerr_decode(xprt);
  } else {
    const Address local = Address::of_socket(xprt->xp_fd).unmapped();
    Whereabouts answer{.tcp_port = local.port()};
    if (tirpc::is_selected(options(), program)) {
      answer.rdma_port = rdma_port_beside(local);
    }
    ::svc_sendreply(xprt, as_xdrproc(xdr_whereabouts), &answer);
  }
}

/// Without a protocol, svc_register() only enters the routine in libtirpc's table.
bool add_routine(Offer offer, Dispatch dispatch) {
  SVCXPRT unused{};
  return RPCRDMA_STOCK(svc_register)(&unused, offer.first, offer.second, dispatch, 0) != FALSE;
}

/// A program that was registered on a socket before listen().
struct Early {
  KnownFile socket;
  Offer offer;
};
using EarlyOffers = std::vector<Early>;

void remember_early(int socket, Offer offer) {
  const std::scoped_lock lock(tirpc::ForkSafeMutex<Early>::get());
  auto& all = tirpc::never_destroyed<EarlyOffers>();
  std::erase_if(all, [](const Early& each) { return !each.socket.is_intact(); });
  all.push_back({KnownFile(socket), offer});
}

template <typename Predicate>
std::optional<Offer> take_early(Predicate predicate) {
  const std::scoped_lock lock(tirpc::ForkSafeMutex<Early>::get());
  auto& all = tirpc::never_destroyed<EarlyOffers>();
  const auto found = std::ranges::find_if(all, predicate);
  if (found == all.end()) {
    return std::nullopt;
  }
  const Offer offer = found->offer;
  all.erase(found);
  return offer;
}

/// False if the registration is to fail.
bool add_beside(int socket, Offer offer) noexcept {
  if (!is_tcp(socket) || !moves(offer.first)) {
    return true;
  }
  const tirpc::Uncancellable uncancellable;
  try {
    options();  // throws if they are bad
    if (socket_option(socket, SOL_SOCKET, SO_ACCEPTCONN) != 1) {
      if (Address::of_peer(socket).family() == AF_UNSPEC) {
        remember_early(socket, offer);
      } else {
        note_left(offer.first, "its socket is connected, and does not listen");
      }
      return true;
    }
    note_attempt();
    add_routine({whereabouts_program, whereabouts_version}, tell_whereabouts);
    listen_beside(socket, offer);
    // All forked workers wake for a TCP client. The one with RDMA must not then wait in accept().
    ::fcntl(socket, F_SETFL, ::fcntl(socket, F_GETFL) | O_NONBLOCK);
    return true;
  } catch (const std::exception&) {
    const bool is_taken = raw(current_error().code) == EADDRINUSE;
    return falls_back(offer.first, is_taken ? Fallback::usually : Fallback::if_asked);
  }
}

/// Its registration has succeeded already, so a failure is only logged.
void add_early_offers(int socket) noexcept {
  const auto is_for_it = [socket](const Early& each) {
    return each.socket.get() == socket && each.socket.is_intact();
  };
  while (const auto offer = take_early(is_for_it)) {
    add_beside(socket, *offer);
  }
}

void withdraw(Offer offer) noexcept {
  const tirpc::Uncancellable uncancellable;
  while (take_early([offer](const Early& each) { return each.offer == offer; })) {
  }
  tirpc::shielded([offer] { return withdraw_offer(offer), 0; });
}

/// svc_destroy() is a macro, but each transport unregisters itself when it is destroyed.
void note_registration(SVCXPRT* xprt, bool registered) noexcept {
  if (xprt == nullptr || tirpc::ConnectionXprt::from(xprt) != nullptr ||
      tirpc::ListenerXprt::from(xprt) != nullptr) {
    return;
  }
  const tirpc::Uncancellable uncancellable;
  const int errno_before = errno;
  if (tirpc::shielded([&] { return on_registration(xprt->xp_fd, registered), 0; }) != 0) {
    tirpc::log_error({}, "RDMA does not listen again with the program's socket",
                     rpcrdma_last_error());
  }
  errno = errno_before;
}

/// For the nettypes "rdma" and "rdma6", which have nothing beside them.
bool create_alone(int family, Offer offer, Dispatch dispatch) noexcept {
  note_attempt();
  const tirpc::Uncancellable uncancellable;
  try {
    if (!tirpc::is_selected(options(), offer.first)) {
      throw Failure(Errc::invalid_argument, "it is not among `programs`");
    }
    if (!listen_on(family, offer, TcpListener(-1))) {
      throw Failure(Errc::invalid_argument, "the option `bind` is of the other IP version");
    }
    return add_routine(offer, dispatch);
  } catch (const std::exception&) {
    return falls_back(offer.first, Fallback::never);
  }
}

}  // namespace
}  // namespace rpcrdma::preload

using namespace rpcrdma::preload;  // NOLINT(google-build-using-namespace)

#pragma GCC visibility push(default)

int listen(int fd, int n) noexcept {
  const int result = RPCRDMA_STOCK(listen)(fd, n);
  if (result == 0) {
    add_early_offers(fd);
  }
  return result;
}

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

void xprt_register(SVCXPRT* xprt) {
  RPCRDMA_STOCK(xprt_register)(xprt);
  note_registration(xprt, true);
}

void xprt_unregister(SVCXPRT* xprt) {
  note_registration(xprt, false);
  RPCRDMA_STOCK(xprt_unregister)(xprt);
}

#pragma GCC visibility pop
