#include "proxy_header.hpp"

#include <algorithm>

namespace rpcrdma::gateway {

std::vector<std::uint8_t> proxy_header(const Address& source, const Address& destination) {
  using namespace std::string_view_literals;
  constexpr std::string_view signature = "\r\n\r\n\0\r\nQUIT\n"sv;
  constexpr std::uint8_t version_2_proxy = 0x21;
  constexpr std::uint8_t tcp_over_ipv4 = 0x11;
  constexpr std::uint8_t tcp_over_ipv6 = 0x21;
  const bool ipv4 =
      source.unmapped().family() == AF_INET && destination.unmapped().family() == AF_INET;
  const std::size_t address_size = ipv4 ? 4 : 16;

  std::vector<std::uint8_t> header(signature.begin(), signature.end());
  const auto add_number = [&header](std::size_t number) {
    header.push_back(static_cast<std::uint8_t>(number >> 8));
    header.push_back(static_cast<std::uint8_t>(number));
  };
  header.push_back(version_2_proxy);
  header.push_back(ipv4 ? tcp_over_ipv4 : tcp_over_ipv6);
  add_number(2 * (address_size + sizeof(std::uint16_t)));
  for (const auto& octets : {source.octets(), destination.octets()}) {
    std::ranges::copy(std::span(octets).last(address_size), std::back_inserter(header));
  }
  add_number(source.port());
  add_number(destination.port());
  return header;
}

}  // namespace rpcrdma::gateway
