#include "preload/preload.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <syslog.h>

#include "base/log.hpp"
#include "tirpc/listener.hpp"

namespace rpcrdma::preload {
namespace {

thread_local bool passing_through = false;

std::optional<std::pair<dev_t, ino_t>> standard_error() {
  struct stat status{};
  return ::fstat(STDERR_FILENO, &status) == 0
             ? std::optional(std::pair(status.st_dev, status.st_ino))
             : std::nullopt;
}

const auto first_standard_error = standard_error();

/// A daemon's descriptor 2 leads nowhere, or has become one of its sockets.
void write_line(void* /*context*/, int priority, const char* line) {
  if (first_standard_error && standard_error() == first_standard_error) {
    ::dprintf(STDERR_FILENO, "rpcrdma: %s\n", line);
  } else {
    ::syslog(priority, "rpcrdma: %s", line);
  }
}

Options read_options() {
  // An unmodified program has no other way to show why something failed, so this module's own
  // errors are always logged.
  set_log_sink(LOG_ERR, write_line, nullptr);
  Options options = Options::with_environment("");
  if (options.log != LogLevel::off) {
    constexpr std::array priorities{LOG_ERR, LOG_ERR, LOG_INFO, LOG_DEBUG};
    rpcrdma_set_log(priorities.at(raw(options.log)), write_line, nullptr);
  }
  return options;
}

}  // namespace

const Options& options() {
  // Never destroyed: other threads may go on calling while the process exits. No thread waits for
  // another to read them, since a forked child would wait for ever.
  static constinit std::atomic<const Options*> kept = nullptr;
  if (kept == nullptr) {
    auto read = std::make_unique<const Options>(read_options());
    if (const Options* none = nullptr; kept.compare_exchange_strong(none, read.get())) {
      return *read.release();
    }
  }
  return *kept;
}

bool moves(rpcprog_t program) noexcept {
  return !passing_through && program != RPCBPROG &&
         tirpc::shielded([program] { return tirpc::is_selected(options(), program) ? 1 : 0; }) != 0;
}

bool falls_back(rpcprog_t program, bool may) noexcept {
  tirpc::remember_exception();
  const Error why = current_error();
  const bool stays = may && tirpc::shielded([] { return options().fallback ? 1 : 0; }) == 1;
  tirpc::shielded([&] {
    tirpc::log_error(
        {}, fmt::format("program {} {}", program, stays ? "falls back to TCP" : "cannot use RDMA"),
        why.text);
    return 0;
  });
  return stays;
}

std::optional<int> rdma_family(const char* nettype) {
  for (const int family : {AF_INET, AF_INET6}) {
    if (nettype != nullptr && ::strcasecmp(nettype, tirpc::netid_of(family)) == 0) {
      return family;
    }
  }
  return std::nullopt;
}

PassingThrough::PassingThrough() : before_(std::exchange(passing_through, true)) {}

PassingThrough::~PassingThrough() {
  passing_through = before_;
}

int socket_option(int socket, int level, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  return ::getsockopt(socket, level, name, &value, &size) == 0 ? value : -1;
}

}  // namespace rpcrdma::preload
