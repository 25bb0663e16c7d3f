#include "tirpc/errors.hpp"

#include <array>

#include "base/log.hpp"
#include "tirpc/cancellation.hpp"

namespace rpcrdma::tirpc {
namespace {

std::array<char, sizeof(rpcrdma_error)>& last_error() {
  thread_local std::array<char, sizeof(rpcrdma_error)> text{};
  return text;
}

}  // namespace

void log_error(const Options& options, std::string_view subject, std::string_view text) {
  const Uncancellable uncancellable;
  log(options, LogLevel::error, subject, text);
}

void set_last_error(std::string_view text) {
  auto& kept = last_error();
  kept[text.copy(kept.data(), kept.size() - 1)] = '\0';
}

void check(int result, const rpcrdma_error& error) {
  if (result != 0) {
    throw Failure(static_cast<Errc>(-result), std::data(error.text));
  }
}

int remember_exception() noexcept {
  const Error error = current_error();
  set_last_error(error.text);
  return errno = static_cast<int>(error.code);
}

void remember_create_failure() noexcept {
  const int code = remember_exception();
  clnt_stat status = code == raw(Errc::unknown_host) ? RPC_UNKNOWNHOST : RPC_SYSTEMERROR;
  rpc_createerr.cf_error.re_status = status;
  try {
    throw;
  } catch (const CreateFailure& failure) {
    status = failure.status;
  } catch (const std::exception&) {  // NOLINT(*-empty-catch): the code has said all
  }
  rpc_createerr.cf_stat = status;
  rpc_createerr.cf_error.re_errno = code;
}

}  // namespace rpcrdma::tirpc

const char* rpcrdma_last_error() {
  return rpcrdma::tirpc::last_error().data();
}
