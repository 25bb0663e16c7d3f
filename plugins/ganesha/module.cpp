// Gets into an unmodified ganesha.nfsd by standing in for four functions of libntirpc.
//
// Ganesha has daemonized and blocked its signals by the time it creates its first listener, which
// is that of NFS. Whatever goes wrong here costs one line in its log, and nothing else,
// unless the option `required` is set.
#include <dlfcn.h>
#include <fmt/format.h>
#include <syslog.h>

#include <cstdio>

#include "base/listening.hpp"
#include "base/text.hpp"
#include "ganesha/listen_address.hpp"
#include "ganesha/log.hpp"
#include "ganesha/nfs_listener.hpp"
#include "ganesha/ntirpc.hpp"
#include "ganesha/socket_bypass.hpp"
#include "relay/rdma_front.hpp"

/// Ganesha's own. Returns once it can serve.
extern "C" [[gnu::weak]] void nfs_init_wait();

namespace rpcrdma::ganesha {
namespace {

template <typename Function>
Function* original(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

/// The layout of a transport changes from one release to the next, and so does this version.
bool has_expected_ntirpc() {
  return ::dlvsym(RTLD_NEXT, "svc_vc_ncreatef", "NTIRPC_" NTIRPC_VERSION) != nullptr;
}

void check_ntirpc() {
  if (!has_expected_ntirpc()) {
    throw Failure(Errc::invalid_argument, "the module was built for libntirpc " NTIRPC_VERSION
                                          ", and Ganesha uses another; rebuild it against that");
  }
}

/// Each option is parsed alone, so that a mistake in another does not hide this one.
bool is_required() {
  const char* environment = ::secure_getenv("RPCRDMA_OPTIONS");
  bool required = false;
  for (const std::string_view item : split(environment != nullptr ? environment : "", ',')) {
    try {
      const Options options = Options::parse(item);
      required = options.was_given("required") ? options.required : required;
    } catch (const Failure&) {  // NOLINT(*-empty-catch): relay::Settings reports it
    }
  }
  return required;
}

template <typename Action>
void or_give_up(bool required, Action action) noexcept {
  try {
    action();
  } catch (const std::exception& failure) {
    std::array<char, 1024> line{};
    // NOLINTNEXTLINE(cert-err33-c): a line that is cut short will do
    std::snprintf(line.data(), line.size(), "%s: %s",
                  required ? "cannot serve RDMA, which is required" : "serving TCP only",
                  failure.what());
    if (required) {
      exit_with(line.data());
    }
    log_line(LOG_ERR, line.data());
  }
}

/// The port on which Ganesha's own RDMA listens, or 0.
std::atomic<std::uint64_t> ganeshas_rdma_port = 0;

class Module {
 public:
  /// Throws Failure.
  explicit Module(const NfsListener::Creation& creation)
      : settings_("log=error", ""),
        listener_(creation, settings_.options.resvport),
        starter_([this] {
          ::nfs_init_wait();
          or_give_up(settings_.options.required, [this] { listen(); });
        }) {}

  void stop() {
    starter_.join();
    if (pool_) {
      pool_->drain();
    }
  }

 private:
  void listen() {
    route_log(settings_.options.log);
    auto pool = std::make_unique<relay::WorkerPool>(settings_);
    const rpcrdma_info info = open_front(*pool);
    const std::string route = listener_.choose_route();
    pool->start();
    pool_ = std::move(pool);
    log_line(LOG_INFO, route.c_str());
    log_line(LOG_INFO, fmt::format("listening on rdma://{} ({})", Address(info.local).to_string(),
                                   info.fabric)
                           .c_str());
  }

  rpcrdma_info open_front(relay::WorkerPool& pool) {
    const Options& options = settings_.options;
    try {
      return *relay::ops().listener_info(open_rdma_front(
          pool, listen_address(listener_.address(), listener_.is_ipv6_only(), options),
          {.make_stream = [this](const rpcrdma_info& peer) { return listener_.stream_for(peer); },
           .descriptors_per_stream = 2,
           .shares_descriptors = true}));
    } catch (const Failure& failure) {
      if (!is_port_taken(failure.error()) || options.port != ganeshas_rdma_port) {
        throw;
      }
      throw Failure(failure.error().code,
                    fmt::format("Ganesha's own RDMA holds port {}; remove nfsrdma and rpcrdma from "
                                "its Protocols, or change NFS_RDMA_Port or the option `port`",
                                options.port));
    }
  }

  relay::Settings settings_;
  NfsListener listener_;
  std::unique_ptr<relay::WorkerPool> pool_;
  std::thread starter_;
};

/// No destructor runs for it: after a fatal error, Ganesha exits while our threads are at work.
std::atomic<Module*> running = nullptr;

}  // namespace
}  // namespace rpcrdma::ganesha

using namespace rpcrdma::ganesha;  // NOLINT(google-build-using-namespace)

[[gnu::visibility("default")]] bool svc_init(svc_init_params* parameters) {
  if (has_expected_ntirpc()) {
    SocketBypass::remember(*parameters);
  }
  return original<decltype(svc_init)>("svc_init")(parameters);
}

// NOLINTNEXTLINE(*-inconsistent-declaration-parameter-name)
[[gnu::visibility("default")]] SVCXPRT* svc_vc_ncreatef(const int socket, const u_int send_size,
                                                        const u_int receive_size,
                                                        const std::uint32_t flags) {
  static std::atomic_flag seen;
  SVCXPRT* transport = original<decltype(svc_vc_ncreatef)>("svc_vc_ncreatef")(socket, send_size,
                                                                              receive_size, flags);
  if (transport != nullptr && &nfs_init_wait != nullptr && (flags & SVC_CREATE_FLAG_LISTEN) != 0 &&
      !seen.test_and_set()) {
    or_give_up(is_required(), [&] {
      check_ntirpc();
      const NfsListener::Creation creation{socket, send_size, receive_size, transport};
      running = std::make_unique<Module>(creation).release();
    });
  }
  return transport;
}

/// Only a Ganesha that is built with RDMA calls this, and only if its `Protocols` ask for that.
// NOLINTNEXTLINE(*-inconsistent-declaration-parameter-name)
[[gnu::visibility("default")]] SVCXPRT* rpc_rdma_ncreatef(const rpc_rdma_attr* attributes,
                                                          const u_int send_size,
                                                          const u_int receive_size,
                                                          const std::uint32_t flags) {
  if (has_expected_ntirpc()) {
    ganeshas_rdma_port = rpcrdma::parse_number(attributes->port).value_or(0);
  }
  return original<decltype(rpc_rdma_ncreatef)>("rpc_rdma_ncreatef")(attributes, send_size,
                                                                    receive_size, flags);
}

/// Ganesha's workers still run, so the calls in progress get their replies.
[[gnu::visibility("default")]] int svc_shutdown(u_long flags) {
  if (const std::unique_ptr<Module> module{running.exchange(nullptr)}) {
    or_give_up(false, [&] { module->stop(); });
  }
  return original<decltype(svc_shutdown)>("svc_shutdown")(flags);
}
