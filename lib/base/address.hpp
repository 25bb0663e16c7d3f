#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rpcrdma {

/// An IPv4 or IPv6 address and a port.
class Address {
 public:
  Address() = default;
  explicit Address(const sockaddr* address);
  explicit Address(const sockaddr_storage& storage) : storage_(storage) {}

  static Address of_socket(int socket);
  static Address of_peer(int socket);

  [[nodiscard]] const sockaddr* get() const;
  [[nodiscard]] const sockaddr_storage& storage() const { return storage_; }
  [[nodiscard]] socklen_t size() const;
  [[nodiscard]] int family() const { return storage_.ss_family; }
  [[nodiscard]] std::uint16_t port() const;
  [[nodiscard]] Address with_port(std::uint16_t port) const;
  [[nodiscard]] bool is_wildcard() const;
  [[nodiscard]] bool is_loopback() const;
  /// Whether the network interface of that name has this address.
  [[nodiscard]] bool is_on(const std::string& interface) const;
  /// An IPv4 peer of a dual-stack listener, as plain IPv4.
  [[nodiscard]] Address unmapped() const;
  /// The address in IPv6 form; IPv4 is mapped into it.
  [[nodiscard]] std::array<std::uint8_t, 16> octets() const;
  /// The local address that the routing table picks for reaching this one.
  [[nodiscard]] std::optional<Address> source() const;
  /// In numeric form, without the port.
  [[nodiscard]] std::string host() const;
  [[nodiscard]] std::string to_string() const;

  bool operator==(const Address& other) const {
    return octets() == other.octets() && port() == other.port();
  }

 private:
  sockaddr_storage storage_{};
};

/// `host`, `host:port`, `[v6]:port`, a bare IPv6 address or `:port`, taken apart.
struct HostPort {
  std::string host;
  std::optional<std::uint16_t> port;

  static HostPort parse(std::string_view text);
};

/// Never empty: it throws instead. An empty host gives the wildcard addresses, IPv6 first.
/// Several hosts may be joined by `+`.
std::vector<Address> resolve(const std::string& host, std::uint16_t port);

/// An address with a prefix length, as in 192.0.2.0/24.
class Network {
 public:
  static std::optional<Network> parse(std::string_view text);
  [[nodiscard]] bool contains(const Address& address) const;

 private:
  std::array<std::uint8_t, 16> octets_{};
  std::size_t bits_ = 0;
};

/// An empty list admits everyone.
bool admits(std::span<const Network> allowed, const Address& peer);

}  // namespace rpcrdma
