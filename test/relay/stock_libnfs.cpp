// A libnfs program that knows nothing of RDMA. It writes a file to its standard output.
//   stock-libnfs epoll URL    mounts in a loop that holds the socket from before the first call
//   stock-libnfs marked URL   the same, and gives each socket the traffic class 104
//   stock-libnfs fork URL     mounts, and leaves the reading to a child
//   stock-libnfs slow URL     waits for a line of standard input after each 1 MiB
#include <fcntl.h>
#include <netinet/in.h>
#include <nfsc/libnfs.h>
#include <sys/epoll.h>
#include <sys/wait.h>

#include <fstream>
#include <iostream>
#include <memory>
#include <vector>

#include "base/descriptor.hpp"

namespace rpcrdma::test {
namespace {

void require(bool condition, nfs_context* nfs) {
  if (!condition) {
    throw std::runtime_error(nfs_get_error(nfs));
  }
}

/// Registers a socket again only when libnfs has made a new one.
class EpollLoop {
 public:
  EpollLoop(nfs_context* nfs, int traffic_class) : nfs_(nfs), traffic_class_(traffic_class) {}

  static void on_done(int status, nfs_context* /*nfs*/, void* /*data*/, void* loop) {
    static_cast<EpollLoop*>(loop)->status_ = status;
  }

  int run() {
    for (status_.reset(); !status_;) {
      epoll_event event{.events = static_cast<std::uint32_t>(nfs_which_events(nfs_)), .data = {}};
      const bool is_new = !socket_.is_intact() || socket_.get() != nfs_get_fd(nfs_);
      socket_ = KnownFile(nfs_get_fd(nfs_));
      ::setsockopt(socket_.get(), IPPROTO_IP, IP_TOS, &traffic_class_, sizeof traffic_class_);
      require(::epoll_ctl(epoll_.get(), is_new ? EPOLL_CTL_ADD : EPOLL_CTL_MOD, socket_.get(),
                          &event) == 0 &&
                  ::epoll_wait(epoll_.get(), &event, 1, 60'000) == 1 &&
                  nfs_service(nfs_, static_cast<int>(event.events)) == 0,
              nfs_);
    }
    return *status_;
  }

 private:
  nfs_context* nfs_;
  int traffic_class_;
  Descriptor epoll_{::epoll_create1(0), "epoll"};
  KnownFile socket_;
  std::optional<int> status_;
};

void print(const std::string& way, const char* text) {
  // libnfs 5 writes a line to standard output when it reconnects.
  std::ofstream output("/dev/stdout", std::ios::app);
  ::dup2(STDERR_FILENO, STDOUT_FILENO);
  const std::unique_ptr<nfs_context, decltype(&nfs_destroy_context)> owner(nfs_init_context(),
                                                                           nfs_destroy_context);
  nfs_context* nfs = owner.get();
  const std::unique_ptr<nfs_url, decltype(&nfs_destroy_url)> url(nfs_parse_url_full(nfs, text),
                                                                 nfs_destroy_url);
  require(url != nullptr, nfs);
  if (way == "epoll" || way == "marked") {
    EpollLoop loop(nfs, way == "marked" ? 104 : 0);
    require(nfs_mount_async(nfs, url->server, url->path, EpollLoop::on_done, &loop) == 0 &&
                loop.run() == 0,
            nfs);
  } else {
    require(nfs_mount(nfs, url->server, url->path) == 0, nfs);
  }
  if (int status = 0; way == "fork" && ::fork() != 0) {
    ::_exit(::wait(&status) > 0 && status == 0 ? 0 : 1);
  }
  nfsfh* file = nullptr;
  require(nfs_open(nfs, url->file, O_RDONLY, &file) == 0, nfs);
  std::vector<char> buffer(1 << 20);
  for (int size = 1; size != 0;) {
    size = nfs_read(nfs, file, buffer.size(), buffer.data());
    require(size >= 0, nfs);
    output.write(buffer.data(), size).flush();
    if (std::string line; way == "slow") {
      std::getline(std::cin, line);
    }
  }
  nfs_close(nfs, file);
}

}  // namespace
}  // namespace rpcrdma::test

int main(int argc, char** argv) try {
  const std::vector<const char*> words(argv, std::next(argv, argc));
  rpcrdma::test::print(words.at(1), words.at(2));
  return 0;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
