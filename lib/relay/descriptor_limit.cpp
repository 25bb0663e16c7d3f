#include "relay/descriptor_limit.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <climits>

#include "base/descriptor.hpp"
#include "base/types.hpp"

namespace rpcrdma::relay {
namespace {

std::size_t soft_limit() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return std::min<rlim_t>(limit.rlim_cur, INT_MAX);
}

/// At least that many descriptors are open, because the kernel gives the lowest free number.
std::size_t number_of(const Descriptor& fresh) {
  return fresh ? static_cast<std::size_t>(fresh.get()) : SIZE_MAX;
}

}  // namespace

DescriptorLimit::DescriptorLimit(bool is_shared) : limit_(soft_limit()) {
  const std::size_t open = number_of(Descriptor(::open("/", O_PATH | O_CLOEXEC)));
  const std::size_t free = limit_ - std::min(limit_, open);
  for_clients_ = is_shared ? free / 2 : free - free / 8;
}

bool DescriptorLimit::is_nearly_reached(int any) const {
  return number_of(Descriptor(::fcntl(any, F_DUPFD_CLOEXEC, 0))) >= limit_ - limit_ / 20;
}

std::string DescriptorLimit::refusal() const {
  return fmt::format(
      "RLIMIT_NOFILE (`ulimit -n`) is {}, which leaves no descriptors for another "
      "client",
      limit_);
}

std::string with_remedy(const Error& why) {
  return raw(why.code) == EMFILE ? why.text + "; raise RLIMIT_NOFILE (`ulimit -n`)" : why.text;
}

}  // namespace rpcrdma::relay
