#include "base/address.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <netdb.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace rpcrdma {
namespace {

using Octets = std::array<std::uint8_t, 16>;

/// IPv4 addresses are the last four octets of ::ffff:0:0/96.
constexpr std::size_t v4_offset = 12;
constexpr Octets v4_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr std::size_t v4_bits = 8 * v4_offset;

bool is_v4(const Octets& octets) {
  return std::ranges::equal(std::span(octets).first(v4_offset),
                            std::span(v4_prefix).first(v4_offset));
}

template <typename Form>
Form as(const sockaddr_storage& storage) {
  Form form{};
  std::memcpy(&form, &storage, sizeof form);
  return form;
}

template <typename Form>
Address from(const Form& form) {
  return Address(reinterpret_cast<const sockaddr*>(&form));
}

Address name_of(int socket, decltype(::getsockname) query) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  query(socket, reinterpret_cast<sockaddr*>(&storage), &size);
  return Address(storage);
}

[[noreturn]] void refuse(std::string_view text, std::string_view why) {
  throw Failure(
      Errc::invalid_argument,
      fmt::format("address {}: {}; write host, host:port or [IPv6]:port", in_quotes(text), why));
}

/// The resolver would take 010 as 8, and a port by itself as an IPv4 address.
void refuse_if_misleading(std::string_view text, std::string_view host) {
  if (host.find_first_not_of("0123456789.") == std::string_view::npos) {
    const auto parts = split(host, '.');
    if (std::ranges::any_of(parts, [](auto part) { return part.size() > 1 && part[0] == '0'; })) {
      refuse(text, "a leading zero could mean octal, so leave it out");
    }
    if (parts.size() == 1 && host != "0") {
      refuse(text, "a port needs a colon before it");
    }
  }
  in6_addr ignored{};
  if (host.find(':') != std::string_view::npos &&
      ::inet_pton(AF_INET6, std::string(host.substr(0, host.find('%'))).c_str(), &ignored) != 1) {
    refuse(text, "that is no IPv6 address");
  }
}

void look_up(const std::string& host, std::uint16_t port, std::vector<Address>& out) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), nullptr, &hints, &first); error != 0) {
    throw Failure(Errc::unknown_host,
                  fmt::format("unknown host {} ({}); check its spelling, or use its address",
                              in_quotes(host), ::gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(first, ::freeaddrinfo);
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    out.push_back(Address(each->ai_addr).with_port(port));
  }
}

}  // namespace

Address::Address(const sockaddr* address) {
  storage_.ss_family = address->sa_family;
  std::memcpy(&storage_, address, size());
}

Address Address::of_socket(int socket) {
  return name_of(socket, ::getsockname);
}

Address Address::of_peer(int socket) {
  return name_of(socket, ::getpeername);
}

const sockaddr* Address::get() const {
  return reinterpret_cast<const sockaddr*>(&storage_);
}

socklen_t Address::size() const {
  return family() == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
}

std::uint16_t Address::port() const {
  return ntohs(family() == AF_INET6 ? as<sockaddr_in6>(storage_).sin6_port
                                    : as<sockaddr_in>(storage_).sin_port);
}

Address Address::with_port(std::uint16_t port) const {
  if (family() == AF_INET6) {
    auto form = as<sockaddr_in6>(storage_);
    form.sin6_port = htons(port);
    return from(form);
  }
  auto form = as<sockaddr_in>(storage_);
  form.sin_port = htons(port);
  return from(form);
}

bool Address::is_wildcard() const {
  return octets() == (family() == AF_INET6 ? Octets{} : v4_prefix);
}

bool Address::is_loopback() const {
  constexpr Octets v6_loopback{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};
  return unmapped().family() == AF_INET ? octets()[v4_offset] == IN_LOOPBACKNET
                                        : octets() == v6_loopback;
}

bool Address::is_on(const std::string& interface) const {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) {
    return false;
  }
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, ::freeifaddrs);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr != nullptr && each->ifa_addr->sa_family == family() &&
        each->ifa_name == interface && Address(each->ifa_addr).octets() == octets()) {
      return true;
    }
  }
  return false;
}

Address Address::unmapped() const {
  const Octets all = octets();
  if (family() != AF_INET6 || !is_v4(all)) {
    return *this;
  }
  sockaddr_in form{};
  form.sin_family = AF_INET;
  std::memcpy(&form.sin_addr, &all[v4_offset], sizeof form.sin_addr);
  return from(form).with_port(port());
}

Octets Address::octets() const {
  Octets all = v4_prefix;
  if (family() == AF_INET6) {
    const in6_addr address = as<sockaddr_in6>(storage_).sin6_addr;
    std::memcpy(all.data(), &address, sizeof address);
  } else {
    const in_addr address = as<sockaddr_in>(storage_).sin_addr;
    std::memcpy(&all[v4_offset], &address, sizeof address);
  }
  return all;
}

std::optional<Address> Address::source() const {
  // Connecting a datagram socket sends nothing.
  const Descriptor socket(::socket(family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!socket && errno != EAFNOSUPPORT) {
    throw Failure(system_error("cannot look up a route"));
  }
  return socket && ::connect(socket.get(), get(), size()) == 0
             ? std::optional(of_socket(socket.get()))
             : std::nullopt;
}

std::string Address::host() const {
  std::array<char, NI_MAXHOST> text{};
  ::getnameinfo(get(), size(), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::string Address::to_string() const {
  const std::string name = host();
  if (name.empty()) {
    return "an unknown address";
  }
  return family() == AF_INET6 ? fmt::format("[{}]:{}", name, port())
                              : fmt::format("{}:{}", name, port());
}

HostPort HostPort::parse(std::string_view text) {
  const std::string_view whole = trimmed(text);
  std::string_view host = whole;
  std::string_view rest;
  if (whole.find('/') != std::string_view::npos) {
    refuse(text, "it takes no scheme or path");
  }
  if (whole.starts_with('[')) {
    const std::size_t close = whole.find(']');
    if (close == std::string_view::npos) {
      refuse(text, "the bracket is not closed");
    }
    host = trimmed(whole.substr(1, close - 1));
    rest = trimmed(whole.substr(close + 1));
  } else {
    if (std::ranges::count(whole, ':') == 1) {
      rest = whole.substr(whole.find(':'));
      host = trimmed(whole.substr(0, whole.find(':')));
    }
    refuse_if_misleading(text, host);
  }
  if (host == "*") {
    host = {};
  }
  if (rest.empty()) {
    return {std::string(host), std::nullopt};
  }
  const auto port = parse_number(rest.substr(1));
  if (!rest.starts_with(':') || !port || *port > UINT16_MAX) {
    refuse(text, "the port must be a number up to 65535");
  }
  return {std::string(host), static_cast<std::uint16_t>(*port)};
}

std::vector<Address> resolve(const std::string& host, std::uint16_t port) {
  if (host.empty()) {
    sockaddr_in6 any6{};
    sockaddr_in any4{};
    any6.sin6_family = AF_INET6;
    any4.sin_family = AF_INET;
    return {from(any6).with_port(port), from(any4).with_port(port)};
  }
  std::vector<Address> addresses;
  std::string hosts = host;
  std::erase_if(hosts, [](char each) { return each == '[' || each == ']'; });
  for (const std::string_view each : split(hosts, '+')) {
    look_up(std::string(each), port, addresses);
  }
  if (addresses.empty()) {
    refuse(host, "it names no host");
  }
  return addresses;
}

std::optional<Network> Network::parse(std::string_view text) {
  const std::size_t slash = text.find('/');
  std::string_view host = text.substr(0, slash);
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  }
  Network network;
  network.octets_ = v4_prefix;
  std::size_t width = 32;
  if (::inet_pton(AF_INET, std::string(host).c_str(), &network.octets_[v4_offset]) != 1) {
    width = 128;
    if (::inet_pton(AF_INET6, std::string(host).c_str(), network.octets_.data()) != 1) {
      return std::nullopt;
    }
  }
  const auto bits = slash == std::string_view::npos ? width : parse_number(text.substr(slash + 1));
  if (!bits || *bits > width) {
    return std::nullopt;
  }
  network.bits_ = 128 - width + *bits;
  // ::ffff:192.0.2.1/32 looks like one host, but would be all of IPv4.
  if (is_v4(network.octets_) && network.bits_ < v4_bits) {
    return std::nullopt;
  }
  return network;
}

bool admits(std::span<const Network> allowed, const Address& peer) {
  return allowed.empty() ||
         std::ranges::any_of(allowed, [&peer](const Network& each) { return each.contains(peer); });
}

bool Network::contains(const Address& address) const {
  const Octets other = address.octets();
  // ::1/64 covers the mapped addresses only by the way they are written. ::/0 means everyone.
  if (is_v4(other) && bits_ != 0 && bits_ < v4_bits) {
    return false;
  }
  const std::size_t whole = bits_ / 8;
  const std::size_t rest = bits_ % 8;
  return std::ranges::equal(std::span(octets_).first(whole), std::span(other).first(whole)) &&
         (rest == 0 || (octets_.at(whole) ^ other.at(whole)) >> (8 - rest) == 0);
}

}  // namespace rpcrdma
