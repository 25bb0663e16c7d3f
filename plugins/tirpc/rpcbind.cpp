#include "tirpc/rpcbind.hpp"

#include <fmt/format.h>
#include <sys/un.h>

#include <atomic>
#include <memory>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/text.hpp"
#include "tirpc/cancellation.hpp"
#include "tirpc/errors.hpp"

namespace rpcrdma::tirpc {

/// A call of RPCBPROC_SET or RPCBPROC_UNSET (RFC 1833, section 2.2.1). It is encoded beforehand
/// and sent without libtirpc, so that a signal handler can make it.
class Registration::Change {
 public:
  Change(rpcproc_t procedure, const Address& address, rpcprog_t program, rpcvers_t version) {
    const std::string host = host_of(address);
    std::string netid = netid_of(address.family());
    // RFC 5665, section 5.2.3.3.
    std::string universal = fmt::format("{}.{}.{}", host.substr(0, host.find('%')),
                                        address.port() >> 8, address.port() & 0xff);
    std::string owner = std::to_string(::geteuid());
    rpcb mapping{program, version, netid.data(), universal.data(), owner.data()};
    rpc_msg header{};
    header.rm_direction = CALL;
    header.rm_call = {RPC_MSG_VERSION, RPCBPROG, RPCBVERS, procedure, {}, {}};

    XDR xdr{};
    ::xdrmem_create(&xdr, reinterpret_cast<char*>(&record_[word_size]),
                    static_cast<u_int>(record_.size() - word_size), XDR_ENCODE);
    ::xdr_callmsg(&xdr, &header);
    ::xdr_rpcb(&xdr, &mapping);
    constexpr std::uint32_t last_fragment = 1U << 31;
    store(record_, 0, last_fragment | XDR_GETPOS(&xdr));
    size_ = word_size + XDR_GETPOS(&xdr);
  }

  /// 0, or an errno value. rpcbind learns who asks from its local socket.
  int send() const {
    const sockaddr_un rpcbind{AF_LOCAL, _PATH_RPCBINDSOCK};
    const Descriptor socket(::socket(AF_LOCAL, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (!socket) {
      return errno;
    }
    for (const int timeout : {SO_SNDTIMEO, SO_RCVTIMEO}) {
      ::setsockopt(socket.get(), SOL_SOCKET, timeout, &patience, sizeof patience);
    }
    // The record mark, an accepted reply without a verifier, and a boolean.
    std::array<std::byte, 8 * word_size> reply{};
    if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&rpcbind), sizeof rpcbind) != 0 ||
        ::send(socket.get(), record_.data(), size_, MSG_NOSIGNAL) < 0 ||
        TEMP_FAILURE_RETRY(::recv(socket.get(), reply.data(), reply.size(), MSG_WAITALL)) < 0) {
      return errno == EAGAIN ? ETIMEDOUT : errno;
    }
    return load<std::uint32_t>(reply, reply.size() - word_size) == TRUE ? 0 : EACCES;
  }

 private:
  static constexpr timeval patience{5, 0};

  alignas(std::uint32_t) std::array<std::byte, 256> record_{};
  std::size_t size_ = 0;
};

namespace {

struct FreeMappings {
  void operator()(rpcblist* list) const {
    XDR xdr{};
    xdr.x_op = XDR_FREE;
    ::xdr_rpcblist_ptr(&xdr, &list);
  }
};
using Mappings = std::unique_ptr<rpcblist, FreeMappings>;

/// All of them, since RPCBPROC_GETADDR answers for the netid that it is asked over.
Mappings mappings_at(const Address& host) {
  const std::unique_ptr<netconfig, decltype(&::freenetconfigent)> tcp(
      ::getnetconfigent(tcp_netid_of(host.family())), ::freenetconfigent);
  return Mappings(::rpcb_getmaps(tcp.get(), host_of(host).c_str()));
}

std::optional<std::uint16_t> port_among(const rpcblist* mappings, std::string_view netid,
                                        rpcprog_t program, rpcvers_t version) {
  std::optional<std::uint16_t> port;
  for (; mappings != nullptr; mappings = mappings->rpcb_next) {
    const rpcb& each = mappings->rpcb_map;
    if (each.r_prog == program && each.r_netid == netid && (!port || each.r_vers == version)) {
      port = port_in(each.r_addr);
    }
  }
  return port;
}

}  // namespace

const char* netid_of(int family) {
  return family == AF_INET6 ? "rdma6" : "rdma";
}

const char* tcp_netid_of(int family) {
  return family == AF_INET6 ? "tcp6" : "tcp";
}

std::optional<std::uint16_t> port_in(std::string_view universal) {
  const auto parts = split(universal, '.');
  const auto high = parts.size() > 2 ? parse_number(parts[parts.size() - 2]) : std::nullopt;
  const auto low = high ? parse_number(parts.back()) : std::nullopt;
  if (!low || *high > UINT8_MAX || *low > UINT8_MAX) {
    return std::nullopt;
  }
  return static_cast<std::uint16_t>((*high << 8) | *low);
}

std::string host_of(const Address& address) {
  return HostPort::parse(address.to_string()).host;
}

Address look_up(const std::string& host, rpcprog_t program, rpcvers_t version) {
  bool answered = false;
  for (const Address& address : resolve(host, 0)) {
    const Mappings mappings = mappings_at(address);
    answered = answered || mappings;
    if (const auto port =
            port_among(mappings.get(), netid_of(address.family()), program, version)) {
      return address.with_port(*port);
    }
  }
  if (answered) {
    throw CreateFailure(RPC_PROGNOTREGISTERED, static_cast<Errc>(ENOENT),
                        fmt::format("rpcbind on {} has no RDMA entry for program {}; give the "
                                    "server the option `rpcbind`, or use `port` instead",
                                    in_quotes(host), program));
  }
  throw CreateFailure(
      RPC_RPCBFAILURE, Errc::refused,
      fmt::format("rpcbind on {} does not answer; start it, or use `port` instead of `rpcbind`",
                  in_quotes(host)));
}

/// Never freed: a signal handler may be going through the list.
struct Registration::Entry {
  static inline std::atomic<Entry*> newest;

  void withdraw() {
    if (pid_t self = ::getpid(); owner.compare_exchange_strong(self, 0)) {
      unset.send();
    }
  }

  const Change unset;
  std::atomic<pid_t> owner;
  Entry* older = nullptr;
};

Registration::Registration(const Address& address, rpcprog_t program, rpcvers_t version) {
  // The handler is registered again for an entry that an atexit handler makes after it has run.
  static constinit std::atomic<bool> exit_will_withdraw = false;
  if (!exit_will_withdraw.exchange(true)) {
    std::ignore = std::atexit([] {
      const Uncancellable uncancellable;
      exit_will_withdraw = false;
      withdraw_all();
    });
  }
  const Change unset(RPCBPROC_UNSET, address, program, version);
  unset.send();
  if (const int error = Change(RPCBPROC_SET, address, program, version).send(); error != 0) {
    throw Failure(system_error(
        error == EACCES ? "rpcbind refuses the entry; another user may hold it"
                        : "the option `rpcbind` is on, but this host's rpcbind cannot be reached",
        error));
  }
  entry_ = new Entry{unset, ::getpid()};
  while (!Entry::newest.compare_exchange_weak(entry_->older, entry_)) {
  }
}

Registration::~Registration() {
  entry_->withdraw();
}

void Registration::set_owner(pid_t owner) {
  entry_->owner = owner;
}

void Registration::withdraw_all() {
  for (Entry* entry = Entry::newest; entry != nullptr; entry = entry->older) {
    entry->withdraw();
  }
}

}  // namespace rpcrdma::tirpc
