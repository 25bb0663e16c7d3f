#include "preload/preload.hpp"

#include <fmt/format.h>
#include <netinet/in.h>
#include <syslog.h>

#include "base/descriptor.hpp"
#include "base/log.hpp"
#include "tirpc/listener.hpp"

namespace rpcrdma::preload {
namespace {

thread_local bool passing_through = false;

constinit std::atomic<bool> has_tried_to_move{false};

/// Descriptor 2 as it was at the start. A library's constructor may call us before our own has run.
const KnownFile& standard_error() {
  static const KnownFile first(STDERR_FILENO);
  return first;
}

[[gnu::constructor]] void on_load() {
  standard_error();
}

[[gnu::destructor]] void on_exit() {
  if (!has_tried_to_move) {
    inform(program_invocation_short_name,
           "nothing was moved to RDMA; that takes a TCP client or server of libtirpc, or a mount "
           "of libnfs");
  }
}

/// A daemon's descriptor 2 leads nowhere, or has become one of its sockets.
void write_line(void* /*context*/, int priority, const char* line) {
  if (standard_error().is_intact()) {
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

void inform(std::string_view subject, std::string_view text) noexcept {
  const tirpc::Uncancellable uncancellable;
  tirpc::shielded([&] { return log(options(), LogLevel::info, subject, text), 0; });
}

void note_left(rpcprog_t program, std::string_view why) noexcept {
  if (!passing_through && program != RPCBPROG) {
    tirpc::shielded(
        [&] { return inform(fmt::format("program {} is not moved", program), why), 0; });
  }
}

bool moves(rpcprog_t program) noexcept {
  if (passing_through || program == RPCBPROG) {
    return false;
  }
  if (tirpc::shielded([program] { return tirpc::is_selected(options(), program) ? 1 : 0; }) == 0) {
    note_left(program, "it is not among `programs`");
    return false;
  }
  return true;
}

void note_attempt() {
  has_tried_to_move = true;
}

bool allows(Fallback fallback) noexcept {
  return tirpc::shielded([fallback] {
           const bool is_usual = fallback == Fallback::usually && !options().was_given("fallback");
           return fallback != Fallback::never && (options().fallback || is_usual) ? 1 : 0;
         }) == 1;
}

bool falls_back(rpcprog_t program, Fallback fallback) noexcept {
  tirpc::remember_exception();
  const Error why = current_error();
  const bool stays = allows(fallback);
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

std::string traffic_class_option(int socket, int family) {
  const int value = family == AF_INET6 ? socket_option(socket, IPPROTO_IPV6, IPV6_TCLASS)
                                       : socket_option(socket, IPPROTO_IP, IP_TOS);
  return value > 0 && !options().was_given("traffic_class")
             ? fmt::format(",traffic_class={}", value)
             : "";
}

}  // namespace rpcrdma::preload
