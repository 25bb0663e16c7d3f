// The verbs fabric: InfiniBand, RoCE and iWARP devices, through libibverbs and librdmacm.
#pragma once

#include <functional>

#include "fabric/fabric.hpp"

struct ibv_context;

namespace rpcrdma::fabric::verbs {

struct Domain;
class DeviceEndpoint;
class LoopDevice;

/// Whether the host has an RDMA device. Throws Failure: with Errc::no_device if it has one that
/// this process cannot use, and with another code if a call failed and the answer is unknown.
bool has_devices();

/// Whether `local` is an address of an RDMA device that this process can use; for a wildcard,
/// whether any such device is up. Throws Failure if a call failed and the answer is unknown.
bool has_device_at(const Address& local);

/// A device that librdmacm has opened, and would never close. The removal of rxe or siw waits for
/// that, so keep this until is_removed(): destroying it then closes the device.
class OpenDevice {
 public:
  /// The device that has the address `local`, if any. Throws Failure, as has_devices() does.
  static std::optional<OpenDevice> at(const Address& local);

  [[nodiscard]] std::string name() const;
  [[nodiscard]] bool is_iwarp() const;
  /// Has an edge when the removal begins.
  [[nodiscard]] int descriptor() const;
  /// Throws Failure if a call failed.
  [[nodiscard]] bool is_removed() const;
  bool operator==(const OpenDevice& other) const;

 private:
  explicit OpenDevice(std::shared_ptr<Domain> domain) : domain_(std::move(domain)) {}

  std::shared_ptr<Domain> domain_;
};

/// The devices that the connections of one loop use. It outlives those connections.
class LoopDevices : Immovable {
 public:
  /// Calls poll(), arm() and signalled(), as for an Endpoint.
  class Driver {
   public:
    /// Has poll() called until arm() says true again.
    virtual void poll_soon() = 0;
    /// Edge-triggered. Throws Failure.
    virtual void start_watching(std::span<const int> descriptors) = 0;
    virtual void stop_watching(std::span<const int> descriptors) = 0;

   protected:
    ~Driver() = default;
  };

  /// What the watcher of one endpoint does for it.
  struct Hooks {
    /// It has something to poll for.
    std::function<void()> rouse;
    /// Its descriptor has come to stand for another file. Throws Failure.
    std::function<void()> watch_anew;
  };

  explicit LoopDevices(Driver& driver) : driver_(driver) {}
  ~LoopDevices();

  /// Ties an endpoint of this fabric to this loop; before that it does not get to Event::prepared.
  /// False for one of another fabric.
  bool adopt(Endpoint& endpoint, Hooks hooks);

  /// Hands the completions to their endpoints. False if there were none.
  bool poll();
  bool arm();
  void signalled(int descriptor);
  [[nodiscard]] bool empty() const { return devices_.empty(); }

 private:
  friend class DeviceEndpoint;
  friend class LoopDevice;

  /// A connection that has ended while its port was down.
  struct Ended {
    std::shared_ptr<Domain> domain;
    /// It goes first, since it may have borrowed librdmacm's context, which the id keeps.
    std::shared_ptr<LoopDevice> device;
  };

  /// The device of librdmacm's context. Throws Failure.
  std::shared_ptr<LoopDevice> open(ibv_context& theirs);
  /// Tells the peer once the port is up again. Before that it would not hear, and an rxe device
  /// that fails to send such a message never makes a connection again.
  void disconnect_later(std::shared_ptr<LoopDevice> device,
                        std::shared_ptr<Domain> domain) noexcept;
  void look_at_ended();
  void disconnect_ended();

  Driver& driver_;
  std::vector<LoopDevice*> devices_;
  std::vector<Ended> ended_;
  bool has_news_for_ended_ = false;
  /// The loop's completion vector, from its first device on.
  std::optional<unsigned> vector_;
};

/// Whether RLIMIT_MEMLOCK has room for one connection with these pools, on some device. Adapters
/// lock their queues too, and only trying tells how much.
bool can_lock_connection(const Config& config, MutableBytes pools);

/// Both throw Failure.
std::unique_ptr<Endpoint> dial(const Address& server, const std::optional<Address>& source,
                               const Config& config);
std::unique_ptr<Listener> listen(const Address& address, const Config& config);

}  // namespace rpcrdma::fabric::verbs
