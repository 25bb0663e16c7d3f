// This library has a log of its own beside that of librpcrdma. Here both get one sink.
#include <mutex>

#include "base/log.hpp"
#include "tirpc/errors.hpp"

namespace rpcrdma::tirpc {
namespace {

std::mutex mutex;
LogSink chosen = nullptr;
void* chosen_context = nullptr;

void forward(void* /*context*/, int priority, const char* line) {
  const std::scoped_lock lock(mutex);
  if (chosen != nullptr) {
    chosen(chosen_context, priority, line);
  }
}

void choose(LogSink sink, void* context) {
  const std::scoped_lock lock(mutex);
  chosen = sink;
  chosen_context = context;
}

}  // namespace
}  // namespace rpcrdma::tirpc

void rpcrdma_set_log(int priority, rpcrdma::LogSink sink, void* context) {
  using rpcrdma::tirpc::forward;
  rpcrdma::tirpc::choose(sink, context);
  rpcrdma::set_log_sink(priority, sink != nullptr ? forward : nullptr, nullptr);
  rpcrdma::tirpc::transport().set_log(priority, sink != nullptr ? forward : nullptr, nullptr);
}
