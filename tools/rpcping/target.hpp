// Where the calls go, and what this host has to send them with.
#pragma once

#include "fabric/verbs/survey.hpp"
#include "settings.hpp"

namespace rpcrdma::rpcping {

using fabric::verbs::Device;

/// Surveyed once.
const std::vector<Device>& devices();
bool is_on_device(const Address& local);

/// The local address that calls to `server` leave from, if there is a route.
std::optional<Address> source_for(const Address& server, const Options& options);

/// The host's addresses in the family that is wanted. Unlike the library's own look-up, this one
/// ends with the timeout. Never empty: it throws Failure instead.
std::vector<Address> look_up(const Settings& settings);

/// Those of them that the library would try.
std::vector<Address> servers_for(const Settings& settings);

}  // namespace rpcrdma::rpcping
