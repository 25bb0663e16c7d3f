#include "tirpc/socket_names.hpp"

#include <map>

#include "base/descriptor.hpp"
#include "tirpc/fork.hpp"

namespace rpcrdma::tirpc {
namespace {

struct Named {
  const SocketNames* owner;
  /// A client's socket is the program's to close.
  KnownFile file;
  SocketNames::Ends ends;
};
using NamedByDescriptor = std::map<int, Named>;

}  // namespace

SocketNames::SocketNames(int descriptor, const Ends& ends) : descriptor_(descriptor) {
  const Named named{this, KnownFile(descriptor), ends};
  const std::scoped_lock lock(ForkSafeMutex<SocketNames>::get());
  never_destroyed<NamedByDescriptor>().insert_or_assign(descriptor, named);
}

SocketNames::~SocketNames() {
  const std::scoped_lock lock(ForkSafeMutex<SocketNames>::get());
  auto& all = never_destroyed<NamedByDescriptor>();
  if (const auto found = all.find(descriptor_); found != all.end() && found->second.owner == this) {
    all.erase(found);
  }
}

std::optional<SocketNames::Ends> SocketNames::of(int descriptor) {
  const std::scoped_lock lock(ForkSafeMutex<SocketNames>::get());
  const auto& all = never_destroyed<NamedByDescriptor>();
  const auto found = all.find(descriptor);
  return found != all.end() && found->second.file.is_intact() ? std::optional(found->second.ends)
                                                              : std::nullopt;
}

}  // namespace rpcrdma::tirpc
