#include "tirpc/xprt.hpp"

#include <cstdlib>
#include <cstring>
#include <list>

#include "tirpc/fork.hpp"
#include "tirpc/rpcbind.hpp"

namespace rpcrdma::tirpc {
namespace {

/// libtirpc's is five minutes, by the calendar.
constexpr std::time_t context_lifetime = 310;

/// The oldest first.
using Retired = std::list<std::pair<std::time_t, std::unique_ptr<Xprt>>>;

netbuf to_netbuf(sockaddr_storage& address) {
  return {sizeof address, Address(address).size(), &address};
}

}  // namespace

Xprt::Xprt(const struct SVCXPRT::xp_ops& operations, void* owner, const rpcrdma_info& info)
    : local_(info.local), peer_(info.peer) {
  static constexpr struct SVCXPRT::xp_ops2 no_control{
      [](SVCXPRT*, u_int, void*) -> bool_t { return FALSE; }};
  // No RDMA peer needs privilege for a low port, so it must not be trusted for having one.
  if (Address(peer_).port() < IPPORT_RESERVED) {
    peer_ = Address(peer_).with_port(UINT16_MAX).storage();
  }
  xprt_.xp_fd = -1;
  xprt_.xp_port = Address(local_).port();
  xprt_.xp_ops = &operations;
  xprt_.xp_ops2 = &no_control;
  xprt_.xp_netid = ::strdup(tcp_netid_of(local_.ss_family));
  if (xprt_.xp_netid == nullptr) {
    throw std::bad_alloc();
  }
  xprt_.xp_ltaddr = to_netbuf(local_);
  xprt_.xp_rtaddr = to_netbuf(peer_);
  xprt_.xp_addrlen = static_cast<int>(xprt_.xp_rtaddr.len);
  std::memcpy(&xprt_.xp_raddr, &peer_, sizeof xprt_.xp_raddr);
  xprt_.xp_p1 = owner;
  xprt_.xp_p3 = &extension_;
  xprt_.xp_type = NC_TPI_COTS_ORD;
}

Xprt::~Xprt() {
  std::free(xprt_.xp_netid);  // NOLINT(*-no-malloc): libtirpc may replace it
}

void retire(std::unique_ptr<Xprt> xprt) noexcept {
  try {
    const std::scoped_lock lock(ForkSafeMutex<Retired>::get());
    never_destroyed<Retired>().emplace_back(std::time(nullptr), std::move(xprt));
  } catch (const std::bad_alloc&) {
    std::ignore = xprt.release();
  }
}

void on_contexts_swept(std::time_t since) {
  const std::scoped_lock lock(ForkSafeMutex<Retired>::get());
  auto& kept = never_destroyed<Retired>();
  while (!kept.empty() && kept.front().first + context_lifetime < since) {
    kept.pop_front();
  }
}

}  // namespace rpcrdma::tirpc
