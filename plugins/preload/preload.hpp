// preload.so stands in for libtirpc's constructors. It replaces the outer ones as well as those
// that they call, since libtirpc may be linked so that its own calls pass it by.
//
// It holds no descriptor until one of them is called: daemons begin by closing them all.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <optional>

#include "base/options.hpp"
#include "tirpc/cancellation.hpp"
#include "tirpc/errors.hpp"

namespace rpcrdma::preload {

/// Those of RPCRDMA_OPTIONS. Throws Failure.
const Options& options();

/// Whether a program that asked for TCP is to get RDMA. If the options are bad it is, and fails.
bool moves(rpcprog_t program) noexcept;

/// When a program for which RDMA has failed stays on TCP.
enum class Fallback : std::uint8_t {
  never,
  /// With the option `fallback`.
  if_asked,
  /// Unless `fallback=off` was given.
  usually,
};

bool allows(Fallback fallback) noexcept;
/// In a catch block: logs why `program` does not get RDMA. True if it is to stay on TCP.
bool falls_back(rpcprog_t program, Fallback fallback) noexcept;

// For `log=info`.
void inform(std::string_view subject, std::string_view text) noexcept;
void note_left(rpcprog_t program, std::string_view why) noexcept;
/// A process that never calls this says so when it exits.
void note_attempt();

/// The address family for the nettype "rdma" or "rdma6".
std::optional<int> rdma_family(const char* nettype);

/// While one exists, whatever libtirpc calls on this thread is left to it.
class PassingThrough : Immovable {
 public:
  PassingThrough();
  ~PassingThrough();

 private:
  bool before_;
};

/// The definition of `hook` that ours hides.
template <auto hook>
decltype(hook) stock(const char* name) {
  static constinit std::atomic<void*> function = nullptr;
  if (function == nullptr) {
    function = ::dlsym(RTLD_NEXT, name);
  }
  return reinterpret_cast<decltype(hook)>(function.load());
}

/// -1 if it cannot be read.
int socket_option(int socket, int level, int name);

/// ",traffic_class=N" if `socket` marks its packets of that address family, and the user has not
/// given the option. Else empty. Throws Failure.
std::string traffic_class_option(int socket, int family);

}  // namespace rpcrdma::preload

#define RPCRDMA_STOCK(name) rpcrdma::preload::stock<&::name>(#name)
