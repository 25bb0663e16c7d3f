// Turns a failure into its stage, its likely cause and the next step.
#pragma once

#include <rpcrdma/rpc.hpp>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "settings.hpp"

namespace rpcrdma::rpcping {

struct Fault {
  /// docs/rdma_rpcping.md lists them.
  std::string_view stage;
  std::string text;
  /// What this tool can add to the remedy in `text`, if anything.
  std::string advice{};
};

/// Why a server did not run a call (RFC 5531, section 9).
struct Refusal {
  /// As much of a reply as can matter.
  using Start = std::array<std::byte, 512>;

  static Refusal in(const Start& reply);

  /// Nothing if the call was denied.
  std::optional<AcceptStat> stat;
  std::uint32_t lowest_version = 0;
  std::uint32_t highest_version = 0;
};

Fault connection_fault(const Error& why, const Address& server, std::string_view fabric,
                       const Settings& settings);
Fault call_fault(const Error& why);
/// Whether a call that carries data may have failed because its packets were too long for the path.
bool may_be_mtu(Errc code, bool is_on_device);
/// For such a call, once a small one has passed.
std::string mtu_advice(const Address& server);
Fault refusal_fault(const Refusal& refusal, std::uint32_t version, const Settings& settings);
Fault data_fault();

}  // namespace rpcrdma::rpcping
