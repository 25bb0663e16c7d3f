#include "sim/network.hpp"
#include "wire/header.hpp"

#include <algorithm>
#include <set>

namespace rpcrdma::sim {

using fabric::Completion;
using fabric::Event;
using fabric::Opcode;
using fabric::Use;
using fabric::Work;

namespace {

/// Like the verbs fabric, this one reports unsignalled work only now and then.
constexpr std::uint64_t signal_interval = 16;

struct Faulted {
  Fault fault;
};

void require(bool condition, Fault otherwise) {
  if (!condition) {
    throw Faulted{otherwise};
  }
}

/// Whether an RPC-over-RDMA message from that end is a reply.
bool is_reply(Bytes message, Role sender) {
  wire::Header header;
  const Bytes payload = wire::decode(message, header).payload;
  if (header.procedure == wire::Procedure::nomsg) {
    return sender == Role::server;
  }
  return header.procedure == wire::Procedure::error || load<std::uint32_t>(payload, word_size) == 1;
}

bool overlap(Bytes a, Bytes b) {
  return address_of(a) < address_of(b) + b.size() && address_of(b) < address_of(a) + a.size();
}

}  // namespace

/// One end of a connection. Its regions may outlive its endpoint.
struct Network::Side {
  struct Grant {
    MutableBytes bytes;
    bool readable = false;
    bool writable = false;
    /// Set for a window's.
    const fabric::Window* window = nullptr;
    const fabric::Region* region = nullptr;
  };

  struct Registered {
    MutableBytes bytes;
    Use use{};
  };

  [[nodiscard]] bool is_cut() const { return network->is_cut[link]; }

  void close() {
    const auto other = peer.lock();
    if (std::exchange(closed, true) || !other) {
      return;
    }
    (is_cut() ? other->peer_has_closed : other->closed) = true;
    for (const Work& work : queued) {
      if (is_cut() && role == Role::client && work.opcode == Opcode::send) {
        other->late.emplace_back(work.local.begin(), work.local.end());
      }
    }
  }

  /// The end of the connection comes behind the late Sends, and not with them.
  void take_late() {
    closed = late.empty() || receives.empty();
    if (!closed) {
      copy(late.front(), receives.front().buffer);
      completions.push_back({Event::received, late.front().size()});
      receives.pop_front();
      late.pop_front();
      ++calls_in;
      ++network->late_sends;
    }
  }

  void fail(Fault fault) {
    network->faults.push_back(fault);
    close();
  }

  void check_local(Bytes bytes, const fabric::Region* region,
                   std::initializer_list<Use> uses) const {
    const auto found = regions.find(region);
    require(found != regions.end() && contains(found->second.bytes, bytes), Fault::bad_local_key);
    require(std::ranges::count(uses, found->second.use) != 0, Fault::no_access);
  }

  MutableBytes reach(const Work& work, bool Grant::* right) const {
    const auto grant = grants.find(work.handle);
    require(grant != grants.end(), Fault::dead_key);
    require(grant->second.*right, Fault::no_access);
    const MutableBytes bytes = grant->second.bytes;
    const std::uint64_t at = work.offset - address_of(bytes);
    require(at <= bytes.size() && work.local.size() <= bytes.size() - at, Fault::out_of_bounds);
    require(work.local.size() <= properties.max_transfer, Fault::too_long);
    return bytes.subspan(at, work.local.size());
  }

  void invalidate(Handle handle) {
    const auto grant = grants.find(handle);
    require(grant != grants.end(),
            invalidated.contains(handle) ? Fault::second_invalidation : Fault::dead_key);
    require(grant->second.window != nullptr, Fault::not_invalidatable);
    grants.erase(grant);
    invalidated.insert(handle);
  }

  void receive(const Work& work) {
    require(!receives.empty(), Fault::no_receive);
    const auto [buffer, region] = receives.front();
    check_local(buffer, region, {Use::general});
    require(work.local.size() <= buffer.size(), Fault::oversize_send);
    Completion completion{Event::received, work.local.size()};
    if (work.opcode == Opcode::send_with_invalidate) {
      invalidate(work.handle);
      completion.invalidated = work.handle;
    }
    copy(work.local, buffer);
    receives.pop_front();
    completions.push_back(completion);
    if (network->audits_grants) {
      is_reply(work.local, peer.lock()->role) ? --calls_out : ++calls_in;
    }
  }

  /// RFC 8166, section 3.3.1: all that a Send lets the peer send has to find a Receive.
  void audit(Bytes message) {
    std::size_t allowed = 0;
    if (is_reply(message, role)) {
      allowed = load<std::uint32_t>(message, 2 * word_size);
      allowed -= std::min(allowed, --calls_in);
    } else {
      ++calls_out;
    }
    if (!closed && !peer_has_closed && receives.size() < calls_out + allowed) {
      fail(Fault::unbacked_grant);
    }
  }

  void bind(const Work& work) {
    require(windows.contains(work.window), Fault::dead_key);
    check_local(work.local, work.region, {Use::general});
    require(std::ranges::none_of(
                grants, [&](const auto& each) { return each.second.window == work.window; }),
            Fault::second_bind);
    const bool readable = work.opcode == Opcode::bind_for_read;
    grants[work.handle] = {work.local, readable, !readable, work.window, work.region};
  }

  void execute(const Work& work, Side& other) {
    switch (work.opcode) {
      case Opcode::send:
      case Opcode::send_with_invalidate:
        check_local(work.local, work.region, {Use::source, Use::general});
        other.receive(work);
        break;
      case Opcode::write:
        check_local(work.local, work.region, {Use::source, Use::general});
        copy(work.local, other.reach(work, &Grant::writable));
        break;
      case Opcode::read:
        if (work.local.empty()) {
          break;
        }
        check_local(work.local, work.region,
                    {properties.exposes_sinks ? Use::exposed_sink : Use::general});
        copy(other.reach(work, &Grant::readable), work.local);
        break;
      case Opcode::bind_for_read:
      case Opcode::bind_for_write:
        bind(work);
        break;
      case Opcode::invalidate:
        invalidate(work.handle);
        break;
    }
  }

  void run() {
    if (closed || is_cut()) {
      return;
    }
    if (peer_has_closed) {
      take_late();
      return;
    }
    const auto other = peer.lock();
    try {
      for (std::size_t left = network->pace; !closed && left-- != 0 && !queued.empty();
           queued.pop_front()) {
        execute(queued.front(), *other);
        if (++executed % signal_interval == 0 || queued.front().notify) {
          completions.push_back({Event::done, executed});
        }
      }
    } catch (const Faulted& faulted) {
      fail(faulted.fault);
    }
  }

  std::shared_ptr<Network> network;
  Role role = Role::client;
  std::weak_ptr<Side> peer;
  fabric::Properties properties;
  std::map<const fabric::Region*, Registered> regions;
  std::set<const fabric::Window*> windows;
  std::map<Handle, Grant> grants;
  std::set<Handle> invalidated;
  std::deque<fabric::Receive> receives;
  std::deque<Work> queued;
  std::deque<Completion> completions;
  std::deque<std::uint64_t> reads;
  std::uint64_t posted = 0;
  std::uint64_t executed = 0;
  std::uint64_t polled = 0;
  /// Calls that have come and have no reply yet, and calls that wait for one.
  std::size_t calls_in = 0;
  std::size_t calls_out = 0;
  std::size_t link = 0;
  std::deque<std::vector<std::byte>> late;
  bool peer_has_closed = false;
  bool closed = false;
};

class Network::SimRegion final : public fabric::Region {
 public:
  SimRegion(std::shared_ptr<Side> side, MutableBytes bytes, Use use)
      : side_(std::move(side)), bytes_(bytes), handle_{++side_->network->last_key_} {
    side_->regions[this] = {bytes, use};
    side_->network->locked[raw(side_->role)] += bytes.size();
    if (use != Use::source && use != Use::general) {
      side_->grants[handle_] = {bytes, use == Use::remote_read, use != Use::remote_read};
    }
  }

  ~SimRegion() override {
    if (std::ranges::any_of(side_->grants,
                            [this](const auto& each) { return each.second.region == this; })) {
      side_->fail(Fault::region_in_use);
    }
    side_->regions.erase(this);
    side_->grants.erase(handle_);
    side_->network->locked[raw(side_->role)] -= bytes_.size();
  }

  [[nodiscard]] LocalKey key() const override { return LocalKey{raw(handle_)}; }
  [[nodiscard]] Segment segment() const override {
    return {handle_, to_length(bytes_.size()), address_of(bytes_)};
  }

 private:
  std::shared_ptr<Side> side_;
  MutableBytes bytes_;
  Handle handle_;
};

class Network::SimWindow final : public fabric::Window {
 public:
  explicit SimWindow(std::shared_ptr<Side> side) : side_(std::move(side)) {
    side_->windows.insert(this);
  }

  ~SimWindow() override {
    std::erase_if(side_->grants, [this](const auto& each) { return each.second.window == this; });
    side_->windows.erase(this);
  }

  Segment prepare(Bytes bytes) override {
    return {Handle{++side_->network->last_key_}, to_length(bytes.size()), address_of(bytes)};
  }
  bool invalidate_now() override { return false; }

 private:
  std::shared_ptr<Side> side_;
};

class Network::SimEndpoint final : public fabric::Endpoint {
 public:
  explicit SimEndpoint(std::shared_ptr<Side> side) : side_(std::move(side)) {}
  ~SimEndpoint() override { side_->close(); }

  [[nodiscard]] const fabric::Properties& properties() const override { return side_->properties; }
  [[nodiscard]] const Error& error() const override { return error_; }

  void start(Bytes private_data) override {
    const auto other = side_->peer.lock();
    if (side_->closed || side_->peer_has_closed || side_->is_cut()) {
      return;
    }
    // InfiniBand pads it, even if there is none.
    Buffer& received = other->properties.peer_private_data;
    received.resize(56);
    copy(private_data, received);
    if (side_->role == Role::client) {
      other->completions.push_back({Event::prepared});
    } else {
      side_->completions.push_back({Event::established});
      other->completions.push_back({Event::established});
    }
  }

  void stop() override { side_->close(); }

  std::unique_ptr<fabric::Region> register_memory(MutableBytes bytes, Use use, Errc& why) override {
    Network& network = *side_->network;
    if (network.fails()) {
      why = network.last_key_ % 2 == 0 ? static_cast<Errc>(EIO) : Errc::locked_memory;
    } else if (!network.device.unregistrable.empty() &&
               contains(network.device.unregistrable, bytes)) {
      why = static_cast<Errc>(EFAULT);
    } else if (bytes.size() > network.device.lock_limit - network.locked[raw(side_->role)]) {
      why = Errc::locked_memory;
    } else {
      return std::make_unique<SimRegion>(side_, bytes, use);
    }
    return nullptr;
  }

  std::unique_ptr<fabric::Window> create_window() override {
    return side_->properties.windows && !side_->network->fails()
               ? std::make_unique<SimWindow>(side_)
               : nullptr;
  }

  void post(std::span<const fabric::Receive> receives) override {
    if (side_->network->fails()) {
      side_->close();
    }
    side_->receives.insert(side_->receives.end(), receives.begin(), receives.end());
    if (side_->receives.size() > side_->properties.receive_depth) {
      side_->fail(Fault::queue_full);
    }
  }

  void post(std::span<const Work> chain) override {
    Side& side = *side_;
    if (side.network->fails()) {
      side.close();
    }
    for (const Work& work : chain) {
      if (side.network->audits_grants && work.opcode <= Opcode::send_with_invalidate) {
        side.audit(work.local);
      }
      side.queued.push_back(work);
      ++side.posted;
      if (work.opcode == Opcode::read) {
        side.reads.push_back(side.posted);
      }
    }
    if (side.posted - side.polled > side.properties.send_depth) {
      side.fail(Fault::queue_full);
    } else if (side.reads.size() > side.properties.max_reads) {
      side.fail(Fault::too_many_reads);
    }
  }

  std::size_t poll(std::span<Completion> out) override {
    Side& side = *side_;
    side.run();
    std::size_t count = 0;
    for (; count < std::clamp<std::size_t>(side.network->pace, 1, out.size()) &&
           !side.completions.empty();
         side.completions.pop_front()) {
      out[count++] = side.completions.front();
      side.polled = side.completions.front().event == Event::done ? side.completions.front().count
                                                                  : side.polled;
    }
    std::erase_if(side.reads, [&side](std::uint64_t read) { return read <= side.polled; });
    if (count == 0 && side.completions.empty() && side.closed && !error_) {
      error_ = Error(Errc::connection_lost);
      out[count++] = {Event::closed};
    }
    return count;
  }

  [[nodiscard]] fabric::Descriptors descriptors() const override { return {}; }
  bool arm() override {
    const Side& side = *side_;
    return side.completions.empty() &&
           (side.closed ? static_cast<bool>(error_)
                        : side.is_cut() || (side.queued.empty() && !side.peer_has_closed));
  }

 private:
  using Buffer = std::vector<std::byte>;

  std::shared_ptr<Side> side_;
  Error error_;
};

std::array<std::unique_ptr<fabric::Endpoint>, 2> Network::connect(const fabric::Config& client,
                                                                  const fabric::Config& server,
                                                                  std::size_t link) {
  const std::array sides{std::make_shared<Side>(), std::make_shared<Side>()};
  for (const Role role : {Role::client, Role::server}) {
    Side& side = *sides[raw(role)];
    side.network = shared_from_this();
    side.role = role;
    side.link = link;
    side.peer = sides[1 - raw(role)];
    fabric::Properties& properties = side.properties;
    properties.fabric = "sim";
    properties.send_depth = device.send_depth;
    properties.receive_depth =
        std::min(device.max_receive_depth, (role == Role::client ? client : server).receive_depth);
    properties.max_reads = device.max_reads;
    properties.max_transfer = device.max_transfer;
    properties.windows = properties.sends_invalidate = device.windows;
    properties.exposes_sinks = device.exposes_sinks;
    properties.keeps_read_pages = device.keeps_read_pages;
    sides_.emplace_back(sides[raw(role)]);
  }
  sides[0]->completions.push_back({Event::prepared});
  return {std::make_unique<SimEndpoint>(sides[0]), std::make_unique<SimEndpoint>(sides[1])};
}

std::size_t Network::exposed() const {
  std::size_t size = 0;
  for (const auto& weak : sides_) {
    if (const auto side = weak.lock(); side && !side->closed) {
      for (const auto& [handle, grant] : side->grants) {
        size += grant.bytes.size();
      }
    }
  }
  return size;
}

bool Network::reaches(Bytes bytes) const {
  return !bytes.empty() && std::ranges::any_of(sides_, [bytes](const auto& weak) {
    const auto side = weak.lock();
    return side && !side->closed &&
           (std::ranges::any_of(
                side->grants,
                [bytes](const auto& each) { return overlap(each.second.bytes, bytes); }) ||
            std::ranges::any_of(side->queued,
                                [bytes](const Work& work) { return overlap(work.local, bytes); }));
  });
}

std::size_t Network::receives_posted(Role role) const {
  return sides_.at(sides_.size() - 2 + raw(role)).lock()->receives.size();
}

}  // namespace rpcrdma::sim
