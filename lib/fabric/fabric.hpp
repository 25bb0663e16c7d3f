// What the protocol needs of RDMA: a reliable connection with Send, Receive, Read and Write.
//
// Nothing here waits. An error ends the connection, and is reported once, by poll().
#pragma once

#include <boost/container/static_vector.hpp>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/address.hpp"
#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/types.hpp"

namespace rpcrdma::fabric {

/// Every fabric has room for at least this much Work: enough for any one call.
inline constexpr std::size_t min_send_depth = 64;

using Descriptors = boost::container::static_vector<int, 2>;

/// The locked memory of the process, against which an adapter's queues count.
struct LockedMemory {
  /// RLIMIT_MEMLOCK, or SIZE_MAX if that does not apply.
  std::size_t (*limit)() = [] { return std::size_t{SIZE_MAX}; };
  /// Unregisters the memory that no call is using.
  void (*free_idle)() = [] {};
};

struct Config {
  /// A wish; Properties has what the device gave.
  std::size_t receive_depth = 0;
  bool crc = true;
  /// A listener on the wildcard of IPv6 also takes IPv4. Not on devices.
  bool dual_stack = false;
  /// How long an idle peer may take to show that its host is still there. Zero for ever.
  Duration keepalive{};
  /// How long a client may leave a server's bytes unacknowledged. Zero leaves that to the fabric.
  Duration ack_timeout{};
  /// The only network interface by which a listener takes peers. Empty for any.
  std::string interface{};
  /// The TOS byte of the packets that this end sends. Empty leaves it to the host.
  std::optional<std::uint8_t> traffic_class{};
  LockedMemory locked_memory{};
};

/// Valid from Event::prepared on; what depends on the peer, from Event::established on.
struct Properties {
  const char* fabric = "";
  std::string device;
  Address local;
  Address peer;
  /// A server has it from Event::prepared on.
  std::vector<std::byte> peer_private_data;

  std::size_t send_depth = min_send_depth;
  std::size_t receive_depth = 0;
  /// How many Reads we may have outstanding. It may grow later, but never shrinks.
  std::size_t max_reads = 0;
  /// The longest single Read or Write.
  std::size_t max_transfer = UINT32_MAX;

  /// A registration locks every page of this size that it touches.
  std::size_t page_size = 1;

  /// Memory has to be registered, and is then locked. Without this, no Region is ever needed.
  bool registers = true;
  /// Memory is exposed through Windows, and not by registering it for remote access.
  bool windows = false;
  /// The peer learns the key of a Read's sink and could write there, as on iWARP adapters.
  bool exposes_sinks = false;
  /// Threads of the kernel do the device's work, as for rxe and siw.
  bool is_software = false;
  /// Send With Invalidate has been seen to work.
  bool sends_invalidate = false;
  /// The kernel may go on sending from memory that the peer has read, even after stop() and after
  /// its region has been destroyed.
  bool keeps_read_pages = false;
  /// While memory is registered, all of its pages are missing in a child of fork().
  bool hides_from_fork = false;
  /// Windows know how much the peer has moved, and what it skips when writing becomes zeroes.
  bool counts_access = false;
  bool moves_windows = false;
  /// The fabric finds out by itself that the host of an idle peer has gone.
  bool keeps_alive = false;
  bool crc = false;
};

/// What memory is registered for.
enum class Use : std::uint8_t {
  /// Sending and writing from; the pages may be read-only.
  source,
  /// Also receiving and reading into, and binding windows to.
  general,
  /// Reading into, where the fabric exposes sinks.
  exposed_sink,
  remote_read,
  remote_write,
};

/// Registered memory. Any remote access has ended when it has been destroyed.
class Region : Immovable {
 public:
  virtual ~Region() = default;
  [[nodiscard]] virtual LocalKey key() const = 0;
  /// How the peer names the whole region.
  [[nodiscard]] virtual Segment segment() const = 0;
};

/// Gives the peer access to some bytes from a bind until an invalidation, by us or by the peer.
/// It must not be invalidated twice. Destroying it, before its endpoint, also ends the access.
class Window : Immovable {
 public:
  virtual ~Window() = default;
  /// How the peer will name `bytes` after the next bind; the handle is new each time.
  virtual Segment prepare(Bytes bytes) = 0;
  /// False if this fabric needs Opcode::invalidate for that.
  virtual bool invalidate_now() = 0;
  /// Has the peer's access go to `bytes` from now on, also in mid-transfer. They are as many as
  /// are bound. Only if the fabric `moves_windows`.
  virtual void move_to(MutableBytes /*bytes*/) {}
  /// How many bytes the peer has read or written since prepare(); SIZE_MAX unless the fabric
  /// `counts_access`.
  [[nodiscard]] virtual std::size_t bytes_moved() const { return SIZE_MAX; }
};

enum class Opcode : std::uint8_t {
  send,
  send_with_invalidate,
  write,
  read,
  bind_for_read,
  bind_for_write,
  invalidate,
};

/// One entry of the send queue. What it points to must last until it is done.
struct Work {
  Opcode opcode = Opcode::send;
  /// Someone waits for this one, so its completion must not be put off.
  bool notify = false;
  Handle handle{};
  std::uint64_t offset = 0;
  /// A Read may have none, and then needs no region and no valid handle.
  MutableBytes local{};
  const Region* region = nullptr;
  Window* window = nullptr;
};

struct Receive {
  MutableBytes buffer;
  const Region* region = nullptr;
};

enum class Event : std::uint8_t {
  /// Receives can be posted, and start() is due.
  prepared,
  established,
  /// The oldest posted Receive holds `count` bytes.
  received,
  /// `count` Work entries have been done in all. They finish in order.
  done,
  /// Bytes moved, but nothing is complete yet.
  progress,
  /// The last one; error() says why.
  closed,
};

struct Completion {
  Event event = Event::progress;
  std::uint64_t count = 0;
  std::optional<Handle> invalidated{};
};

class Endpoint : Immovable {
 public:
  virtual ~Endpoint() = default;

  [[nodiscard]] virtual const Properties& properties() const = 0;
  [[nodiscard]] virtual const Error& error() const = 0;

  /// Connects or accepts.
  virtual void start(Bytes private_data) = 0;
  /// Ends the connection. On return neither the peer nor the device touches memory any more, and
  /// what has not left yet is discarded.
  virtual void stop() = 0;
  /// Like stop(), but Work that is done may still reach the peer.
  virtual void close() { stop(); }
  /// After stop(): false while the kernel has bytes on their way that it will not give up. Only siw
  /// does that, and only for a process without CAP_NET_ADMIN.
  virtual bool has_stopped_sending() { return true; }

  /// Null, with the reason in `why`, on failure. A region may outlive its endpoint.
  virtual std::unique_ptr<Region> register_memory(MutableBytes bytes, Use use, Errc& why) = 0;
  /// Null if the device has no more.
  virtual std::unique_ptr<Window> create_window() = 0;

  virtual void post(std::span<const Receive> receives) = 0;
  /// One chain. The caller keeps within `send_depth` and `max_reads`.
  virtual void post(std::span<const Work> chain) = 0;
  /// Returns how many of `out`, which has room for 4 or more, it filled.
  virtual std::size_t poll(std::span<Completion> out) = 0;

  /// To be watched edge-triggered, for reading and writing. More may appear with Event::prepared.
  [[nodiscard]] virtual Descriptors descriptors() const = 0;
  /// One of them had an edge.
  virtual void signalled(int /*descriptor*/) {}
  /// While this holds, poll() need not ask the kernel for input before the next signalled(). It
  /// may then miss a hang-up that shared its edge with the last bytes.
  virtual void rely_on_edges(bool /*relies*/) {}
  /// After a poll() that found nothing: true if the next event will cause an edge, false if there
  /// is something to poll for already.
  virtual bool arm() = 0;
  /// Whether closing now would lose bytes of Work that is done.
  [[nodiscard]] virtual bool has_unsent() const { return false; }
  /// Whether the peer's host fails to acknowledge what was sent. A device gives up by itself.
  [[nodiscard]] virtual bool is_unreachable() const { return false; }
  /// Called a few times early in the life of a client that has heard nothing yet.
  virtual void nudge() {}
};

class Listener : Immovable {
 public:
  virtual ~Listener() = default;

  [[nodiscard]] virtual Address address() const = 0;
  /// Readable while there may be something to accept. accept() may put another file in its place.
  [[nodiscard]] virtual int descriptor() const = 0;
  /// Null if nobody waits. Destroying the endpoint before start() turns the peer away.
  /// Throws Failure. After Errc::no_device the listener is of no more use; else it may be tried
  /// again.
  virtual std::unique_ptr<Endpoint> accept() = 0;
  /// Before it is destroyed: frees the port then, even if a forked process has a copy.
  virtual void give_up_port() noexcept {}
};

}  // namespace rpcrdma::fabric
