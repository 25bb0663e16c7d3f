#pragma once

#include <rpcrdma/tirpc.h>

#include <string_view>

#include "base/error.hpp"
#include "base/options.hpp"

namespace rpcrdma::tirpc {

/// The table of the library that we are linked with.
inline const rpcrdma_ops& transport() {
  return *rpcrdma_transport(RPCRDMA_TRANSPORT_VERSION);
}

/// log() at the level `error`, for a thread that can be cancelled.
void log_error(const Options& options, std::string_view subject, std::string_view text);

/// Keeps `text` for rpcrdma_last_error().
void set_last_error(std::string_view text);

/// Throws Failure if `result`, of a function of the table, is an error.
void check(int result, const rpcrdma_error& error);

/// In a catch block: keeps the text, and sets errno. Returns that value.
int remember_exception() noexcept;

/// A failure to create a CLIENT that libtirpc has a status of its own for.
struct CreateFailure : Failure {
  CreateFailure(clnt_stat what, Errc code, std::string text)
      : Failure(code, std::move(text)), status(what) {}

  clnt_stat status;
};

/// In a catch block: remember_exception(), and sets rpc_createerr.
void remember_create_failure() noexcept;

/// For an entry point that returns 0 or a negative errno value. A cancelled thread unwinds past it.
template <typename Action>
int shielded(Action action) {
  try {
    return action();
  } catch (const std::exception&) {
    return -remember_exception();
  }
}

}  // namespace rpcrdma::tirpc
