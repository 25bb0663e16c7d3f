// The file of --allow-file: one network on each line, or `any`, and comments after `#`.
#pragma once

#include <string>
#include <vector>

#include "base/address.hpp"

namespace rpcrdma::gateway {

struct AllowFile {
  /// Throws Failure, which names the line that is not understood.
  explicit AllowFile(const std::string& path);

  /// Empty if nobody is admitted.
  std::vector<Network> networks;
  /// The same, as listener_allow() takes it.
  std::string text = "none";
};

}  // namespace rpcrdma::gateway
