#include "platform/linux_platform.hpp"

#include <unistd.h>

#include "fabric/iwarp/iwarp.hpp"
#include "fabric/verbs/verbs.hpp"

namespace rpcrdma::platform {

std::vector<Address> LinuxPlatform::resolve(const std::string& host, std::uint16_t port) {
  return rpcrdma::resolve(host, port);
}

Lookup LinuxPlatform::look_up(const std::string& host, std::uint16_t port) {
  return look_up_in_background(host, port);
}

bool LinuxPlatform::is_on_device(const transport::Ends& ends) {
  const auto local = ends.local ? ends.local : ends.server.source();
  return local && fabric::verbs::has_device_at(*local);
}

std::unique_ptr<fabric::Endpoint> LinuxPlatform::dial(transport::Fabric fabric,
                                                      const transport::Ends& ends,
                                                      const fabric::Config& config) {
  const auto dial = fabric == transport::Fabric::verbs ? fabric::verbs::dial : fabric::iwarp::dial;
  return dial(ends.server, ends.local, config);
}

void LinuxPlatform::randomize(MutableBytes bytes) {
  if (::getentropy(bytes.data(), bytes.size()) != 0) {
    throw Failure(system_error("cannot get random bytes"));
  }
}

}  // namespace rpcrdma::platform
