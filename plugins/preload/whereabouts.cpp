// These calls are made without a CLIENT. libtirpc's would wait for minutes for a filtered port, and
// takes locks for the whole process, which a forked child could find held.
#include "preload/whereabouts.hpp"

#include <poll.h>

#include <random>

#include "base/clock.hpp"
#include "base/descriptor.hpp"
#include "base/record_reader.hpp"
#include "tirpc/connection_xprt.hpp"
#include "tirpc/rpcbind.hpp"

namespace rpcrdma::preload {
namespace {

/// A busy server's kernel still connects at once, so this is for a port that is filtered.
constexpr std::chrono::seconds connect_patience(3);

struct Question {
  rpcprog_t program;
  rpcvers_t version;
  rpcproc_t procedure;
  xdrproc_t encode;
  void* arguments;
  xdrproc_t decode;
  void* results;
};

using Record = std::array<std::byte, 512>;

XDR stream_over(MutableBytes bytes, xdr_op operation) {
  XDR xdr{};
  ::xdrmem_create(&xdr, reinterpret_cast<char*>(bytes.data()), static_cast<u_int>(bytes.size()),
                  operation);
  return xdr;
}

bool is_ready_by(int socket, short event, Time deadline) {
  for (pollfd entry{socket, event, 0}; read_clock() < deadline;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - read_clock());
    if (::poll(&entry, 1, std::max(static_cast<int>(left.count()), 0)) > 0) {
      return true;
    }
  }
  return false;
}

bool receive_all(int socket, MutableBytes room, Time deadline) {
  while (!room.empty() && is_ready_by(socket, POLLIN, deadline)) {
    const ssize_t size = ::recv(socket, room.data(), room.size(), MSG_DONTWAIT);
    if (size <= 0) {
      return false;
    }
    room = room.subspan(static_cast<std::size_t>(size));
  }
  return room.empty();
}

bool ask_on(int socket, const Question& question, Time deadline) {
  alignas(std::uint32_t) Record record{};
  const MutableBytes body = MutableBytes(record).subspan(mark_size);
  rpc_msg call{};
  call.rm_xid = std::random_device()();
  call.rm_direction = CALL;
  call.rm_call = {RPC_MSG_VERSION, question.program, question.version, question.procedure, {}, {}};
  XDR out = stream_over(body, XDR_ENCODE);
  if (::xdr_callmsg(&out, &call) == FALSE || question.encode(&out, question.arguments) == FALSE) {
    return false;
  }
  store(record, 0, last_fragment | XDR_GETPOS(&out));
  if (::send(socket, record.data(), mark_size + XDR_GETPOS(&out), MSG_DONTWAIT | MSG_NOSIGNAL) <
          0 ||
      !receive_all(socket, MutableBytes(record).first(mark_size), deadline)) {
    return false;
  }

  const std::size_t size = load<std::uint32_t>(record) ^ last_fragment;
  if (size > body.size() || !receive_all(socket, body.first(size), deadline)) {
    return false;
  }
  std::array<char, MAX_AUTH_BYTES> verifier{};
  rpc_msg reply{};
  reply.acpted_rply.ar_verf.oa_base = verifier.data();
  reply.acpted_rply.ar_results.proc = tirpc::nothing;
  XDR in = stream_over(body.first(size), XDR_DECODE);
  return ::xdr_replymsg(&in, &reply) != FALSE && reply.rm_xid == call.rm_xid &&
         reply.rm_reply.rp_stat == MSG_ACCEPTED && reply.acpted_rply.ar_stat == SUCCESS &&
         question.decode(&in, question.results) != FALSE;
}

bool ask_at(const Address& server, const Question& question, Time deadline) {
  const Descriptor socket(::socket(server.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  return socket &&
         (::connect(socket.get(), server.get(), server.size()) == 0 || errno == EINPROGRESS) &&
         is_ready_by(socket.get(), POLLOUT, std::min(deadline, read_clock() + connect_patience)) &&
         ask_on(socket.get(), question, deadline);
}

using UniversalAddress = std::array<char, 128>;

bool_t xdr_universal_address(XDR* xdr, UniversalAddress* address) {
  char* text = address->data();
  return ::xdr_string(xdr, &text, static_cast<u_int>(address->size() - 1));
}

}  // namespace

std::optional<std::uint16_t> ask_for_tcp_port(const Address& host, rpcprog_t program,
                                              rpcvers_t version, Time deadline) {
  std::string netid = tirpc::tcp_netid_of(host.family());
  std::string none;
  rpcb mapping{program, version, netid.data(), none.data(), none.data()};
  UniversalAddress address{};
  return ask_at(host.with_port(PMAPPORT),
                {RPCBPROG, RPCBVERS, RPCBPROC_GETADDR, as_xdrproc(::xdr_rpcb), &mapping,
                 as_xdrproc(xdr_universal_address), &address},
                deadline)
             ? tirpc::port_in(address.data())
             : std::nullopt;
}

bool_t xdr_whereabouts(XDR* xdr, Whereabouts* whereabouts) {
  return static_cast<bool_t>(::xdr_u_short(xdr, &whereabouts->rdma_port) != FALSE &&
                             ::xdr_u_short(xdr, &whereabouts->tcp_port) != FALSE);
}

std::optional<Whereabouts> ask_for_whereabouts(const Address& server, rpcprog_t program,
                                               Time deadline, int socket) {
  Whereabouts answer;
  const Question question{whereabouts_program,
                          whereabouts_version,
                          rdma_port_procedure,
                          as_xdrproc(::xdr_u_int),
                          &program,
                          as_xdrproc(xdr_whereabouts),
                          &answer};
  const bool is_answered = Address::of_peer(socket).family() != AF_UNSPEC
                               ? ask_on(socket, question, deadline)
                               : ask_at(server, question, deadline);
  return is_answered ? std::optional(answer) : std::nullopt;
}

}  // namespace rpcrdma::preload
