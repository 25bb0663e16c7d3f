#include "fabric/verbs/siw_socket.hpp"

#include <linux/inet_diag.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>

#include <cstring>
#include <memory>

#include "fabric/verbs/fork_lock.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

inet_diag_req_v2 request_for(const Address& local, const Address& peer) {
  inet_diag_req_v2 request{};
  request.sdiag_family = static_cast<std::uint8_t>(local.family());
  request.sdiag_protocol = IPPROTO_TCP;
  request.id.idiag_sport = htons(local.port());
  request.id.idiag_dport = htons(peer.port());
  const std::size_t size = local.family() == AF_INET ? sizeof(in_addr) : sizeof(in6_addr);
  const auto source = local.octets();
  const auto destination = peer.octets();
  std::memcpy(&request.id.idiag_src, std::span(source).last(size).data(), size);
  std::memcpy(&request.id.idiag_dst, std::span(destination).last(size).data(), size);
  request.id.idiag_cookie[0] = request.id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;
  return request;
}

int take_queue_length(nl_msg* message, void* length) {
  const auto& socket = *static_cast<const inet_diag_msg*>(::nlmsg_data(::nlmsg_hdr(message)));
  *static_cast<std::uint32_t*>(length) = socket.idiag_wqueue;
  return NL_OK;
}

}  // namespace

bool discard_unsent(const Address& local, const Address& peer) {
  const auto no_fork = hold_off_fork();  // libnl has a lock for the whole process too
  const std::unique_ptr<nl_sock, decltype(&::nl_socket_free)> kernel(::nl_socket_alloc(),
                                                                     ::nl_socket_free);
  if (!kernel || ::nl_connect(kernel.get(), NETLINK_SOCK_DIAG) != 0) {
    return true;  // nothing can be learned, now or later
  }
  inet_diag_req_v2 request = request_for(local, peer);
  // Each request has to get exactly one answer, or the second would read one of the first.
  ::nl_socket_disable_auto_ack(kernel.get());
  const auto ask = [&](int what, int flags) {
    return ::nl_send_simple(kernel.get(), what, flags, &request, sizeof request) >= 0 &&
           ::nl_recvmsgs_default(kernel.get()) == 0;
  };
  std::uint32_t length = 0;
  ::nl_socket_modify_cb(kernel.get(), NL_CB_VALID, NL_CB_CUSTOM, take_queue_length, &length);
  // A FIN counts as one byte, and every FPDU is longer.
  return !ask(SOCK_DIAG_BY_FAMILY, 0) || length <= 1 || ask(SOCK_DESTROY, NLM_F_ACK);
}

}  // namespace rpcrdma::fabric::verbs
