#pragma once

#include "base/options.hpp"

namespace rpcrdma::ganesha {

/// What to pass to the table's listen(), so that it binds no wider than Ganesha's listener on
/// `tcp`. Throws Failure if the option `bind` lies outside that.
std::string listen_address(const Address& tcp, bool ipv6_only, const Options& options);

}  // namespace rpcrdma::ganesha
