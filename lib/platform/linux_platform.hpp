#pragma once

#include "fabric/verbs/verbs.hpp"
#include "transport/platform.hpp"

namespace rpcrdma::platform {

using fabric::verbs::LoopDevices;

/// The two fabrics, and the system's resolver. It has no state.
class LinuxPlatform final : public transport::Platform {
 public:
  std::vector<Address> resolve(const std::string& host, std::uint16_t port) override;
  Lookup look_up(const std::string& host, std::uint16_t port) override;
  bool is_on_device(const transport::Ends& ends) override;
  std::unique_ptr<fabric::Endpoint> dial(transport::Fabric fabric, const transport::Ends& ends,
                                         const fabric::Config& config) override;
  void randomize(MutableBytes bytes) override;
};

}  // namespace rpcrdma::platform
