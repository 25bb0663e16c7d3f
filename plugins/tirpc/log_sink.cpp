// This library has a log of its own beside that of librpcrdma. Here both get one sink.
#include <mutex>

#include "base/log.hpp"
#include "tirpc/errors.hpp"
#include "tirpc/fork.hpp"

namespace rpcrdma::tirpc {
namespace {

struct Sink {
  LogSink function;
  void* context;
};

/// It is held only inside the lock of one of the two logs, and fork() waits for both of those.
constinit std::mutex one_line_at_a_time;

void forward(void* context, int priority, const char* line) {
  const Sink& sink = *static_cast<const Sink*>(context);
  const std::scoped_lock lock(one_line_at_a_time);
  sink.function(sink.context, priority, line);
}

}  // namespace
}  // namespace rpcrdma::tirpc

void rpcrdma_set_log(int priority, rpcrdma::LogSink sink, void* context) {
  using rpcrdma::tirpc::Sink;
  // Never freed: when two threads set a sink at once, each log may be left with either.
  Sink* chosen = sink != nullptr ? new (std::nothrow) Sink{sink, context} : nullptr;
  rpcrdma::tirpc::abandon(chosen);
  const rpcrdma::LogSink function = chosen != nullptr ? rpcrdma::tirpc::forward : nullptr;
  rpcrdma::set_log_sink(priority, function, chosen);
  rpcrdma::tirpc::transport().set_log(priority, function, chosen);
}
