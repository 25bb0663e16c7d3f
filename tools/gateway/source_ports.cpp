#include "source_ports.hpp"

#include <algorithm>
#include <span>

namespace rpcrdma::gateway {
namespace {

constexpr auto relaxed = std::memory_order_relaxed;

/// As for Linux's own NFS client, and the dynamic ports of RFC 6335.
constexpr std::uint16_t lowest_reserved = 665;
constexpr std::uint16_t lowest_dynamic = 49152;
/// Ports are taken from the top, since Linux gives this many to no other connection by default.
constexpr std::size_t quiet_ports = 65536 - 61000;

std::size_t hash(const void* data, std::size_t size) {
  return std::hash<std::string_view>()({static_cast<const char*>(data), size});
}

/// The same for a call and its resent copy, whose credential may differ. It is 0 for calls that
/// unrelated clients might well have in common, and whose clients might not survive a mistake.
std::uint32_t fingerprint(const rpcrdma_request& request) {
  constexpr std::uint32_t nfs = 100003;
  constexpr std::size_t enough = 128;
  if (request.program != nfs || request.procedure == 0) {
    return 0;
  }
  const auto arguments =
      std::span(static_cast<const char*>(request.data), request.size).subspan(request.arguments);
  return request.xid ^
         static_cast<std::uint32_t>(hash(arguments.data(), std::min(arguments.size(), enough)) +
                                    request.procedure);
}

/// Linux counts its XIDs in the byte order of its host.
bool are_close(std::uint32_t a, std::uint32_t b) {
  constexpr std::uint32_t reach = 4096;
  return a - b + reach <= 2 * reach ||
         __builtin_bswap32(a) - __builtin_bswap32(b) + reach <= 2 * reach;
}

bool bind_to(const Descriptor& socket, int family, std::uint16_t port) {
  sockaddr_storage any{};
  any.ss_family = static_cast<sa_family_t>(family);
  const Address source = Address(any).with_port(port);
  return ::bind(socket.get(), source.get(), source.size()) == 0;
}

/// Connecting a datagram socket sends nothing.
bool has_route_to(const Address& server) {
  const Descriptor socket(::socket(server.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return socket && ::connect(socket.get(), server.get(), server.size()) == 0;
}

/// Resets the connection. The socket stays open, and its owner gets an error.
void dissolve(int socket) {
  const sockaddr nowhere{.sa_family = AF_UNSPEC, .sa_data = {}};
  if (::connect(socket, &nowhere, sizeof nowhere) != 0) {
    ::shutdown(socket, SHUT_RDWR);  // the port is not free yet, but the connection ends
  }
}

}  // namespace

SourcePorts::SourcePorts(bool reserved)
    : highest_(reserved ? IPPORT_RESERVED - 1 : UINT16_MAX),
      slots_(highest_ + 1 - (reserved ? lowest_reserved : lowest_dynamic)) {
  const Descriptor trial = open_tcp(AF_INET);
  if (!bind_to(trial, AF_INET, highest_) && errno == EACCES) {
    throw Failure(static_cast<Errc>(EACCES),
                  "the option `resvport` needs root, or the capability CAP_NET_BIND_SERVICE");
  }
}

/// The same in every run, so that a peer's first port even outlives the gateway.
std::size_t SourcePorts::home_of(const Host& host) const {
  return hash(host.data(), host.size()) % std::min(slots_.size(), quiet_ports);
}

/// Those that `host` may have back, the likeliest first.
std::vector<SourcePorts::Slot*> SourcePorts::earlier_slots(const Host& host,
                                                           const rpcrdma_request& first) {
  const std::uint32_t print = fingerprint(first);
  std::vector<std::tuple<bool, bool, Time, Slot*>> ranked;
  for (std::size_t i = 0, home = home_of(host); i < slots_.size(); ++i) {
    Slot* slot = slots_[(home + i) % slots_.size()].get();
    if (slot == nullptr) {
      break;
    }
    if (slot->host != host) {
      continue;
    }
    // A client resends only after it has given up on a connection, whether we know that or not.
    const bool resent = print != 0 && std::ranges::any_of(slot->fingerprints, [print](auto& each) {
                          return each.load(relaxed) == print;
                        });
    if (resent || slot->socket < 0) {
      ranked.emplace_back(resent, are_close(first.xid, slot->last_xid.load(relaxed)),
                          slot->freed_at, slot);
    }
  }
  std::ranges::sort(ranked, std::greater());
  std::vector<Slot*> slots;
  std::ranges::transform(ranked, std::back_inserter(slots),
                         [](const auto& each) { return std::get<Slot*>(each); });
  return slots;
}

/// A new one, or else the one that has been free for longest. Null if there is none.
SourcePorts::Slot* SourcePorts::other_slot(const Host& host, Time freed_before) {
  Slot* oldest = nullptr;
  for (std::size_t i = 0, home = home_of(host); i < slots_.size(); ++i) {
    const std::size_t index = (home + i) % slots_.size();
    std::unique_ptr<Slot>& slot = slots_[index];
    if (!slot) {
      slot = std::make_unique<Slot>();
      slot->port = static_cast<std::uint16_t>(highest_ - index);
      return slot.get();
    }
    if (slot->socket < 0 && slot->freed_at < freed_before) {
      oldest = slot.get();
      freed_before = slot->freed_at;
    }
  }
  return oldest;
}

SourcePorts::Lease::Lease(SourcePorts& ports, const Address& peer, const rpcrdma_request& first,
                          const Address& server)
    : ports_(ports) {
  const Host host = peer.octets();
  const std::lock_guard lock(ports.mutex_);
  const Time began = std::chrono::steady_clock::now();
  for (Slot* slot : ports.earlier_slots(host, first)) {
    if (try_port(*slot, server)) {
      return;
    }
  }
  while (Slot* slot = ports.other_slot(host, began)) {
    if (try_port(*slot, server)) {
      slot->host = host;
      std::ranges::fill(slot->fingerprints, 0);
      return;
    }
  }
  throw Failure(static_cast<Errc>(EADDRINUSE),
                "every source port is in use; with `resvport` there are only 359");
}

/// False if another program has the port.
bool SourcePorts::Lease::try_port(Slot& slot, const Address& server) {
  Descriptor socket = open_tcp(server.family());
  reset_on_close(socket);
  if (slot.socket >= 0) {
    dissolve(std::exchange(slot.socket, -1));
    // Or a connection that had the port in between would resend too, and take it back.
    std::ranges::fill(slot.fingerprints, 0);
  }
  slot.freed_at = std::chrono::steady_clock::now();
  if (slot.port == server.port()) {
    return false;  // while a server on this host is down, that would connect to itself
  }
  if (!bind_to(socket, server.family(), slot.port) ||
      (::connect(socket.get(), server.get(), server.size()) != 0 && errno != EINPROGRESS)) {
    const int error = errno;
    if (error == EADDRINUSE || (error == EADDRNOTAVAIL && has_route_to(server))) {
      return false;
    }
    throw Failure(system_error("cannot connect to " + server.to_string(), error));
  }
  socket_ = std::move(socket);
  slot.socket = socket_.get();
  slot_ = &slot;
  return true;
}

SourcePorts::Lease::~Lease() {
  const std::lock_guard lock(ports_.mutex_);
  if (slot_->socket == socket_.get()) {
    slot_->socket = -1;
    slot_->freed_at = std::chrono::steady_clock::now();
  }
  socket_ = {};  // before another can have the port
}

void SourcePorts::Lease::note(const rpcrdma_request& request) {
  // A probe's XID need not come from the client's counter.
  if (request.procedure != 0) {
    slot_->last_xid.store(request.xid, relaxed);
  }
  if (const std::uint32_t print = fingerprint(request); print != 0) {
    slot_->fingerprints[slot_->next.fetch_add(1, relaxed)].store(print, relaxed);
  }
}

}  // namespace rpcrdma::gateway
