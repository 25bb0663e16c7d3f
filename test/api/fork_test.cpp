// What a child of fork() inherits from a parent that is using the library.
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "support/rig.hpp"

namespace rpcrdma::test {
namespace {

/// The status of a child that does `work`, which has a minute for it.
template <typename Work>
int status_of_child(Work work) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(60);
    static_cast<void>(std::signal(SIGSEGV, SIG_DFL));
    ::_exit(work() ? 0 : 1);
  }
  int status = -1;
  REQUIRE(::waitpid(child, &status, 0) == child);
  return status;
}

bool makes_a_handle(const std::string& address) {
  rpcrdma_loop* loop = nullptr;
  rpcrdma_connection* connection = nullptr;
  const bool made =
      ops().loop_create(&loop, nullptr) == 0 &&
      ops().connect(loop, address.c_str(), "fabric=auto", nullptr, &connection, nullptr) == 0;
  ops().loop_destroy(loop);
  return made;
}

}  // namespace

// A sanitizer's allocator does not survive this itself.
TEST_CASE("a child makes a handle although another thread was making one", "[.fork]") {
  Rig rig;
  rig.listen();
  const std::jthread other([&rig](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      makes_a_handle(rig.address);
    }
  });
  for (int i = setting("FABRIC", "iwarp") == "verbs" ? 30 : 300; i != 0; --i) {
    REQUIRE(status_of_child([&rig] { return makes_a_handle(rig.address); }) == 0);
  }
}

// For a device, with RDMAV_FORK_SAFE=1.
TEST_CASE("a child has the memory beside the buffers of a call", "[.fork-safe]") {
  constexpr std::size_t size = 100'000;
  Rig rig;
  rig.listen();
  rig.hold = true;
  Buffer heap(3 * size, std::byte{7});
  const MutableBytes result = MutableBytes(heap).subspan(size, size);
  if (GENERATE(false, true)) {
    REQUIRE(ops().register_memory(rig.loop, result.data(), result.size()) == 0);
  }
  Result& call = rig.call(rig.connect(), echo_call(1, noise(size)), {}, result);
  rig.until([&rig] { return !rig.held.empty(); });

  CHECK(status_of_child([&] {
          return std::ranges::count(heap, std::byte{7}) == std::ssize(heap) &&
                 call.message == echo_call(1, noise(size));
        }) == 0);
  Rig::answer(rig.held.front());
  CHECK((rig.wait(call).reply == echo_of(call.message)));
}

}  // namespace rpcrdma::test
