// The C++ API when allocations fail. This program replaces the allocator, so it stands alone.
#include <boost/asio/detached.hpp>
#include <cstdlib>
#include <new>
#include <optional>

#include "api/asio_scene.hpp"

namespace {

/// While it is armed, lets `skip` allocations pass and fails the next `count`.
struct AllocationFaults {
  bool fails() {
    if (!armed || count == 0) {
      return false;
    }
    if (skip != 0) {
      --skip;
      return false;
    }
    --count;
    ++failed;
    return true;
  }

  std::size_t skip = 0;
  std::size_t count = 0;
  std::size_t failed = 0;
  bool armed = false;
};

constinit thread_local AllocationFaults faults;

}  // namespace

// NOLINTBEGIN(*-no-malloc, *-reserved-identifier, *-internal-linkage, *-const-correctness)
void* operator new(std::size_t size) {
  void* memory = faults.fails() ? nullptr : std::malloc(size);
  return memory != nullptr ? memory : throw std::bad_alloc();
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return faults.fails() ? nullptr : std::malloc(size);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept {
  std::free(memory);
}

// Asio allocates with one of these two, which the linker's --wrap brings here.
extern "C" {
void* __real_aligned_alloc(std::size_t alignment, std::size_t size);
void* __wrap_aligned_alloc(std::size_t alignment, std::size_t size) {
  return faults.fails() ? nullptr : __real_aligned_alloc(alignment, size);
}
int __real_posix_memalign(void** memory, std::size_t alignment, std::size_t size);
int __wrap_posix_memalign(void** memory, std::size_t alignment, std::size_t size) {
  return faults.fails() ? ENOMEM : __real_posix_memalign(memory, alignment, size);
}
}
// NOLINTEND(*-no-malloc, *-reserved-identifier, *-internal-linkage, *-const-correctness)

namespace rpcrdma::test {
namespace {

/// Answers without an allocation of its own, and catches nothing.
void serve(Server& server) {  // NOLINT(misc-no-recursion)
  server.async_receive(
      [&server](std::error_code error, Request request) {  // NOLINT(misc-no-recursion)
        if (!error) {
          const auto header = reply_header(request.xid());
          const Bytes data = request.arguments().subspan(4);
          // More pieces than fit the list that Request::reply has on its stack.
          request.reply(std::array<asio::const_buffer, 6>{asio::buffer(header),
                                                          asio::buffer(data.data(), data.size())});
          serve(server);
        }
      });
}

/// The ends have an io_context each, so that the allocations of only one fail.
class TwoEnds {
 public:
  enum class End : std::uint8_t { server, client };

  explicit TwoEnds(End faulty) : faulty_(faulty) {
    server_context_.describe(echo_description());
    client_context_.describe(echo_description());
    serve(server_);
  }

  [[nodiscard]] Client connect() const {
    Client client(client_context_);
    client.async_connect("127.0.0.1:" + std::to_string(server_.port()),
                         "spin_us=0,reconnect_timeout=0", asio::detached);
    return client;
  }

  /// Whether a call with that much data gets its reply.
  bool echoes(const Client& client, std::size_t size) {
    const Buffer call = echo_call(++xid_, noise(size));
    std::optional<Reply> reply;
    client.async_call(asio::buffer(call), {.timeout = 60s},
                      [&reply](std::error_code, Reply answer) { reply = std::move(answer); });
    while (!reply) {
      poll();
    }
    CHECK(reply->error_text().find("in time") == std::string_view::npos);
    CHECK((!reply->succeeded() || flat(reply->message()) == echo_of(call)));
    return reply->succeeded();
  }

  /// A peer connects, makes a small and a large call, and leaves.
  bool serves_a_new_peer() {
    bool served = false;
    {
      const Client client = connect();
      served = echoes(client, 100) && echoes(client, 20'000);
    }
    for (int i = 0; i < 4; ++i) {
      poll();
    }
    return served;
  }

 private:
  void poll() {
    for (const End end : {End::server, End::client}) {
      asio::io_context& io = end == End::server ? server_io_ : client_io_;
      io.restart();
      faults.armed = end == faulty_;
      io.poll();
      faults.armed = false;
    }
  }

  End faulty_;
  asio::io_context server_io_;
  asio::io_context client_io_;
  Context server_context_{server_io_.get_executor()};
  Context client_context_{client_io_.get_executor()};
  Server server_{server_context_, "127.0.0.1:0", "spin_us=0"};
  std::uint32_t xid_ = 0;
};

}  // namespace

TEST_CASE("failed allocations cost one peer its connection and no more") {
  using enum TwoEnds::End;
  const auto scenario = GENERATE(table<TwoEnds::End, std::size_t>(
      {{server, 1}, {server, 3}, {server, 200}, {client, 1}, {client, 3}, {client, 200}}));
  const TwoEnds::End faulty = std::get<0>(scenario);
  const std::size_t in_a_row = std::get<1>(scenario);
  std::size_t skip = 0;
  for (bool reached = true; reached; ++skip) {
    CAPTURE(faulty, in_a_row, skip);
    TwoEnds ends(faulty);
    const Client bystander = ends.connect();
    REQUIRE(ends.echoes(bystander, 100));

    faults = {.skip = skip, .count = in_a_row};
    ends.serves_a_new_peer();
    reached = std::exchange(faults, {}).failed != 0;

    REQUIRE(ends.echoes(bystander, 20'000));
    REQUIRE(bystander.info().generation == 1);
    REQUIRE(ends.serves_a_new_peer());
  }
  CHECK(skip > 10);
}

TEST_CASE("destructors and close() work without memory") {
  auto scene = std::make_unique<Scene>();
  scene->connect();
  const Buffer call = null_call(1);
  std::optional<std::error_code> outcome;
  scene->client.async_call(asio::buffer(call),
                           [&](std::error_code error, const Reply&) { outcome = error; });
  Request request = scene->get(scene->server.async_receive(asio::use_future));
  // This context has nothing to do, so closing its client has to schedule a poll.
  std::optional<Client> idle(Context(scene->io.get_executor()));

  faults = {.count = SIZE_MAX, .armed = true};
  idle.reset();
  scene->client.close();
  request = {};
  scene->server.close();
  scene->io.run();
  scene.reset();
  faults = {};
  CHECK(outcome == Errc::cancelled);
}

}  // namespace rpcrdma::test
