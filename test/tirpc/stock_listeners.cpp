// A server that knows nothing of RDMA, and changes its listening sockets as its standard input
// says. Each line is COMMAND PORT [ARGUMENT], and is answered with "done" or "failed".
#include <fcntl.h>
#include <linux/filter.h>
#include <poll.h>
#include <sched.h>

#include <csignal>
#include <iostream>
#include <sstream>
#include <vector>

#include "base/address.hpp"
#include "base/descriptor.hpp"
#include "stock.h"
#include "support/clients.hpp"

// From rpcgen -m.
extern "C" void stock_3(svc_req* request, SVCXPRT* xprt);

namespace rpcrdma::test {
namespace {

/// Runs `action` in the network namespace of that name.
template <typename Action>
bool in_namespace(const std::string& name, Action action) {
  const Descriptor home(::open("/proc/self/ns/net", O_RDONLY), "open");
  const Descriptor away(::open(("/run/netns/" + name).c_str(), O_RDONLY), "open");
  return ::setns(away.get(), CLONE_NEWNET) == 0 && action() &&
         ::setns(home.get(), CLONE_NEWNET) == 0;
}

class StockListener {
 public:
  bool obey(const std::string& command, std::uint16_t port, const std::string& argument) {
    if (command == "open") {
      return open(resolve(argument, port).front());
    }
    if (command == "open_in") {
      return in_namespace(argument, [&] { return open(resolve("0.0.0.0", port).front()); });
    }
    if (command == "serve") {
      xprt_ = svc_vc_create(socket_, 0, 0);
      return svc_reg(xprt_, STOCK, STOCK_V3, stock_3, nullptr) != FALSE;
    }
    if (command == "device") {
      return set(SOL_SOCKET, SO_BINDTODEVICE, argument.c_str(), argument.size());
    }
    if (command == "filter") {
      sock_filter drop_all{BPF_RET | BPF_K, 0, 0, 0};
      const sock_fprog program{1, &drop_all};
      return set(SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program);
    }
    if (command == "minimum_ttl") {
      const int ttl = 255;
      return set(IPPROTO_IP, IP_MINTTL, &ttl, sizeof ttl);
    }
    if (command == "traffic_class") {
      const int value = std::stoi(argument);
      return set(IPPROTO_IP, IP_TOS, &value, sizeof value);
    }
    if (command == "traffic_class6") {
      const int value = std::stoi(argument);
      return set(IPPROTO_IPV6, IPV6_TCLASS, &value, sizeof value);
    }
    return change(command);
  }

 private:
  bool set(int level, int name, const void* value, std::size_t size) const {
    return ::setsockopt(socket_, level, name, value, static_cast<socklen_t>(size)) == 0;
  }

  bool open(const Address& address) {
    socket_ = ::socket(address.family(), SOCK_STREAM, 0);
    const int on = 1;
    return set(SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) &&
           ::bind(socket_, address.get(), address.size()) == 0 && ::listen(socket_, 16) == 0;
  }

  bool change(const std::string& command) {
    if (command == "destroy") {
      svc_destroy(xprt_);
    } else if (command == "unregister") {
      xprt_unregister(xprt_);
    } else if (command == "register") {
      xprt_register(xprt_);
    } else if (command == "close") {
      return ::close(socket_) == 0;
    } else if (command == "replace") {
      // libtirpc sees nothing of this: the descriptor stays valid, and never wakes.
      const Descriptor idle(::socket(AF_INET, SOCK_DGRAM, 0), "socket");
      return ::dup2(idle.get(), socket_) == socket_;
    } else {
      return command == "shutdown" && ::shutdown(socket_, SHUT_RDWR) == 0;
    }
    return true;
  }

  int socket_ = -1;
  SVCXPRT* xprt_ = nullptr;
};

/// True if standard input is readable.
bool serve_once() {
  std::vector<pollfd> set(svc_pollfd, std::next(svc_pollfd, svc_max_pollfd));
  set.push_back({STDIN_FILENO, POLLIN, 0});
  const int ready = ::poll(set.data(), set.size(), -1);
  if (set.back().revents == 0) {
    svc_getreq_poll(set.data(), ready);
  }
  return set.back().revents != 0;
}

}  // namespace
}  // namespace rpcrdma::test

int main() {  // NOLINT(*-exception-escape)
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  std::map<std::uint16_t, rpcrdma::test::StockListener> listeners;
  for (std::string line; std::getline(std::cin, line);) {
    std::string command;
    std::uint16_t port = 0;
    std::string argument;
    std::istringstream(line) >> command >> port >> argument;
    std::cout << (listeners[port].obey(command, port, argument) ? "done\n" : "failed\n")
              << std::flush;
    while (!rpcrdma::test::serve_once()) {
    }
  }
}
