// Does what real programs do around their RPC, and knows nothing of RDMA.
//   stock-habits serve HOST PORT HABIT
//   stock-habits call HOST PORT HABIT     prints what it has seen
#include <fcntl.h>
#include <fmt/format.h>
#include <grp.h>
#include <linux/capability.h>
#include <poll.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <mutex>
#include <set>
#include <thread>

#include "base/address.hpp"
#include "base/descriptor.hpp"
#include "support/clients.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe)
namespace rpcrdma::test {
namespace {

constexpr rpcprog_t program = 0x20049013;
constexpr uid_t nobody = 65534;
enum Procedure : rpcproc_t { zero, who, names, echo, late, child, slow, thread_id };

std::string habit;
std::uint16_t own_port = 0;
std::atomic<unsigned> zeroes = 0;
std::atomic<unsigned> echoes = 0;

void require(bool condition, const char* what) {
  if (!condition) {
    throw std::runtime_error(what);
  }
}

void enter_jail() {
  std::string jail = "/run/jailXXXXXX";
  require(::mkdtemp(jail.data()) != nullptr && ::chroot(jail.c_str()) == 0 && ::chdir("/") == 0,
          "chroot");
}

/// Some of these are for the server alone.
void change_process() {
  if (habit.starts_with("fork") && ::fork() != 0) {
    ::pause();
  }
  if (habit.starts_with("fork")) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  }
  if (habit.find("chroot") != std::string::npos) {
    enter_jail();
  }
  if (habit == "setgroups") {
    require(::setgroups(0, nullptr) == 0, "setgroups");
  } else if (habit == "capset") {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
    require(::syscall(SYS_capset, &header, none.data()) == 0, "capset");
  } else if (habit.ends_with("+setuid")) {
    require(::setuid(nobody) == 0, "setuid");
  }
}

/// As a file server does for each call.
void act_as_caller() {
  if (habit == "setfsuid") {
    ::setfsuid(nobody);
    ::setfsuid(0);
  } else if (habit == "seteuid") {
    require(::seteuid(nobody) == 0 && ::seteuid(0) == 0, "seteuid");
  }
}

bool_t xdr_text(XDR* xdr, char** text) {
  return xdr_string(xdr, text, UINT32_MAX);
}

bool reply(SVCXPRT* xprt, std::string text) {
  char* result = text.data();
  return svc_sendreply(xprt, xdr_proc(xdr_text), static_cast<void*>(&result)) != FALSE;
}

std::string names_of(int socket) {
  return Address::of_socket(socket).host() + " to " + Address::of_peer(socket).host();
}

std::string describe_caller(SVCXPRT* xprt) {
  const std::unique_ptr<netconfig, decltype(&freenetconfigent)> entry(
      getnetconfigent(xprt->xp_netid), freenetconfigent);
  return fmt::format("{}, {}", entry ? entry->nc_proto : "unknown", names_of(xprt->xp_fd));
}

void echo_text(SVCXPRT* xprt) {
  char* text = nullptr;
  if (svc_getargs(xprt, xdr_proc(xdr_text), static_cast<void*>(&text)) != FALSE) {
    reply(xprt, fmt::format("{} ran {}", text, ++echoes));
  }
  svc_freeargs(xprt, xdr_proc(xdr_text), static_cast<void*>(&text));
}

void dispatch(svc_req* request, SVCXPRT* xprt) {
  using namespace std::chrono_literals;
  act_as_caller();
  switch (request->rq_proc) {
    case zero:
      reply(xprt, std::to_string(++zeroes));
      break;
    case names:
      reply(xprt, describe_caller(xprt));
      break;
    case echo:
      echo_text(xprt);
      break;
    case late:
      std::thread([xprt] { std::this_thread::sleep_for(50ms), reply(xprt, "late"); }).detach();
      break;
    case child:
      if (::fork() == 0) {
        if (habit == "closes_all") {
          ::closefrom(STDERR_FILENO + 1);
          std::puts(reply(xprt, "lost") ? "sent" : "failed");
          ::_exit(0);
        }
        ::_exit(reply(xprt, std::string(100'000, 'c')) ? 0 : 1);
      }
      break;
    case slow:
      std::this_thread::sleep_for(300ms);
      reply(xprt, "slept");
      break;
    case thread_id:
      reply(xprt, std::to_string(::gettid()));
      break;
    default:
      reply(xprt, fmt::format("{} {}", transport_of(xprt), own_port));
  }
}

std::set<int> registered_descriptors() {
  std::set<int> all;
  for (const pollfd& each : std::span(svc_pollfd, static_cast<std::size_t>(svc_max_pollfd))) {
    all.insert(each.fd);
  }
  all.erase(-1);
  return all;
}

/// This thread serves the listeners, and gives each further descriptor a thread of its own.
[[noreturn]] void serve_with_threads() {
  static std::mutex mutex;
  static std::set<int> known = registered_descriptors();
  std::vector<pollfd> listeners;
  for (const int each : known) {
    listeners.push_back({each, POLLIN, 0});
  }
  const auto serve_one = [](int descriptor) {
    for (pollfd own{descriptor, POLLIN, 0}; ::poll(&own, 1, -1) == 1;) {
      const std::scoped_lock lock(mutex);
      svc_getreq_common(descriptor);
      if (!registered_descriptors().contains(descriptor)) {
        known.erase(descriptor);
        return;
      }
    }
  };
  for (;;) {
    const int ready = ::poll(listeners.data(), listeners.size(), -1);
    const std::scoped_lock lock(mutex);
    for (const pollfd& each : listeners) {
      if (ready > 0 && each.revents != 0) {
        svc_getreq_common(each.fd);
      }
    }
    for (const int each : registered_descriptors()) {
      if (known.insert(each).second) {
        std::thread(serve_one, each).detach();
      }
    }
  }
}

char* simple_who(char* /*arguments*/) {
  static std::string text = "simple";
  static char* result = text.data();
  return reinterpret_cast<char*>(&result);
}

void serve(const Address& address) {
  own_port = address.port();
  const int socket = ::socket(address.family(), SOCK_STREAM, 0);
  const int on = 1;
  ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (std::string nettype = "tcp"; habit == "rpc_reg") {
    require(rpc_reg(program, 1, who, simple_who, xdr_proc(xdr_void), xdr_proc(xdr_text),
                    nettype.data()) == 0,
            "rpc_reg");
  } else {
    require(::bind(socket, address.get(), address.size()) == 0 &&
                (habit == "listens_late" || ::listen(socket, 8) == 0) &&
                svc_register(svc_vc_create(socket, 0, 0), program, 1, dispatch, 0) != FALSE &&
                (habit != "listens_late" || ::listen(socket, 8) == 0),
            "cannot listen");
  }
  change_process();
  std::puts("ready");
  if (habit == "threads") {
    serve_with_threads();
  }
  svc_run();
}

ClientHandle connect_to(const Address& server) {
  sockaddr_storage address = server.storage();
  int socket = RPC_ANYSOCK;
  const netbuf where{sizeof address, server.size(), &address};
  // The second reads /etc/netconfig.
  ClientHandle client(
      habit.starts_with("chroot")
          ? clnt_vc_create(::socket(AF_INET, SOCK_STREAM, 0), &where, program, 1, 0, 0)
          : clnttcp_create(reinterpret_cast<sockaddr_in*>(&address), program, 1, &socket, 0, 0));
  require(client != nullptr, clnt_spcreateerror("create"));
  return client;
}

std::string ask(const ClientHandle& client, Procedure procedure, std::string argument = {}) {
  char* text = argument.data();
  char* result = nullptr;
  const clnt_stat status =
      clnt_call(client.get(), procedure, xdr_proc(xdr_text), static_cast<void*>(&text),
                xdr_proc(xdr_text), static_cast<void*>(&result), (timeval{60, 0}));
  require(status == RPC_SUCCESS, clnt_sperror(client.get(), "call"));
  std::string answer = result;
  xdr_free(xdr_proc(xdr_text), static_cast<void*>(&result));
  return answer;
}

/// As a daemon does. The files that take the numbers must stay empty.
void call_after_closing_all(const Address& server) {
  if (::fork() != 0) {
    int status = 0;
    require(::wait(&status) > 0 && status == 0, "the child has failed");
    return;
  }
  ::closefrom(STDERR_FILENO + 1);
  std::array<Descriptor, 32> files;
  for (Descriptor& each : files) {
    each = Descriptor(::open("/run", O_TMPFILE | O_RDWR, 0600), "open");
  }
  std::puts(ask(connect_to(server), who).c_str());
  ::_exit(std::ranges::all_of(
              files, [](const Descriptor& each) { return ::lseek(each.get(), 0, SEEK_END) == 0; })
              ? 0
              : 1);
}

std::string observe(const ClientHandle& client, const Address& server) {
  if (habit == "names") {
    int socket = -1;
    clnt_control(client.get(), CLGET_FD, &socket);
    return fmt::format("{}; {} at {}", ask(client, names), names_of(socket),
                       Address::of_peer(socket).port());
  }
  if (habit == "large") {
    const std::string text(20'000'001, 'l');
    return ask(client, echo, text) == text + " ran 1" ? "alike" : "changed";
  }
  if (habit == "late" || habit == "child") {
    return habit == "late" ? ask(client, late) : std::to_string(ask(client, child).size());
  }
  if (habit == "zero") {
    ask(client, slow);
    return ask(client, zero);
  }
  if (habit == "waits") {
    std::ignore = std::getchar();
    return ask(client, who);
  }
  if (habit == "threads") {
    const ClientHandle second = connect_to(server);
    std::set<std::string> first_threads;
    std::set<std::string> all;
    for (int i = 0; i < 20; ++i) {
      all.insert(*first_threads.insert(ask(client, thread_id)).first);
      all.insert(ask(second, thread_id));
    }
    return fmt::format("{} of {}", first_threads.size(), all.size());
  }
  change_process();
  act_as_caller();
  return ask(client, who) + ", " + ask(connect_to(server), who);
}

void call(const Address& server) {
  ClientHandle client = connect_to(server);
  std::puts(ask(client, who).c_str());
  if (habit == "destroys+closes_all") {
    client.reset();
  }
  if (habit.ends_with("closes_all")) {
    call_after_closing_all(server);
  } else {
    std::puts(observe(client, server).c_str());
  }
}

}  // namespace
}  // namespace rpcrdma::test

int main(int argc, char** argv) {
  using namespace rpcrdma::test;  // NOLINT(google-build-using-namespace)
  static_cast<void>(std::setvbuf(stdout, nullptr, _IONBF, 0));
  try {
    const std::vector<std::string> words(argv, std::next(argv, argc));
    habit = words.at(4);
    const auto port = static_cast<std::uint16_t>(std::stoi(words.at(3)));
    (words.at(1) == "serve" ? serve : call)(rpcrdma::resolve(words.at(2), port).front());
    return 0;
  } catch (const std::exception& failure) {
    static_cast<void>(std::fprintf(stderr, "%s\n", failure.what()));
    return 1;
  }
}
// NOLINTEND(concurrency-mt-unsafe)
