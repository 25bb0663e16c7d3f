// The table's listener_allow(), with which the gateway replaces its list.
#include <atomic>
#include <thread>

#include "support/rig.hpp"

namespace rpcrdma::test {
namespace {

int allow(const Rig& server, const char* networks) {
  return ops().listener_allow(server.listener, networks, nullptr);
}

bool is_served(Rig& rig, rpcrdma_connection* connection) {
  const auto xid = static_cast<std::uint32_t>(rig.results.size() + 1);
  return rig.wait(rig.call(connection, null_call(xid))).error == 0;
}

rpcrdma_connection* connect_from(Rig& rig, const std::string& host) {
  return rig.connect("reconnect_timeout=0,bind=" + host);
}

/// A share of a listener, on a thread of its own.
class Share : Immovable {
 public:
  explicit Share(const Rig& first) {
    const rpcrdma_handlers handlers{
        [](void* share, rpcrdma_connection*) { ++static_cast<Share*>(share)->connected; },
        [](void* share, rpcrdma_connection*, const rpcrdma_error* why) {
          static_cast<Share*>(share)->last_error = why->code;
        },
        [](void*, rpcrdma_request* request) { Rig::answer(request); }, this};
    REQUIRE(ops().listener_share(first.listener, rig.loop, &handlers, &rig.listener, nullptr) == 0);
    thread_ = std::thread([this] {
      while (!is_over_) {
        if (ops().poll(rig.loop) == 0 && !is_over_) {
          ops().wait(rig.loop, 0);
        }
      }
    });
  }
  ~Share() {
    is_over_ = true;
    ops().wake(rig.loop);
    thread_.join();
  }

  Rig rig;
  std::atomic<int> connected = 0;
  std::atomic<int> last_error = 0;

 private:
  std::atomic<bool> is_over_ = false;
  std::thread thread_;
};

}  // namespace

TEST_CASE("a new `allow` admits new peers, and ends only the connections that it leaves out") {
  Rig rig;
  rig.listen("allow=127.0.0.2+127.0.0.3", "127.0.0.1");
  rpcrdma_connection* staying = connect_from(rig, "127.0.0.2");
  rpcrdma_connection* leaving = connect_from(rig, "127.0.0.3");
  REQUIRE((is_served(rig, staying) && is_served(rig, leaving)));
  CHECK_FALSE(is_served(rig, connect_from(rig, "127.0.0.4")));

  rig.error = {};
  REQUIRE(allow(rig, "127.0.0.2 + 127.0.0.4/31") == 0);
  rig.wait_for_error();
  CHECK_FALSE(is_served(rig, leaving));
  CHECK(is_served(rig, connect_from(rig, "127.0.0.4")));
  CHECK(is_served(rig, staying));
  CHECK(ops().info(staying)->generation == 1);

  REQUIRE(allow(rig, "any") == 0);
  CHECK(is_served(rig, leaving));
  rig.error = {};
  REQUIRE(allow(rig, "None") == 0);
  rig.wait_for_error();
  CHECK_FALSE(is_served(rig, staying));
}

TEST_CASE("a list that is not understood leaves the old one in force") {
  Rig rig;
  rig.listen("allow=127.0.0.2", "127.0.0.1");
  const char* networks = GENERATE(as<const char*>(), nullptr, "", "+", "127.0.0.3+10.0.0.0/33",
                                  "127.0.0.3,log=debug", "127.0.0.3+any");
  rpcrdma_error error{};
  CHECK(ops().listener_allow(rig.listener, networks, &error) == -EINVAL);
  CHECK(std::string(std::data(error.text)).find("is not a network") != std::string::npos);
  CHECK(is_served(rig, connect_from(rig, "127.0.0.2")));
  CHECK_FALSE(is_served(rig, connect_from(rig, "127.0.0.3")));
}

TEST_CASE("a new `allow` reaches the shares of a listener, from any of them") {
  Rig rig;
  rig.listen("", "127.0.0.1");
  const Share share(rig);
  rpcrdma_connection* first = connect_from(rig, "127.0.0.2");
  REQUIRE(is_served(rig, first));
  rpcrdma_connection* second = connect_from(rig, "127.0.0.3");
  REQUIRE(is_served(rig, second));
  REQUIRE(share.connected == 1);

  REQUIRE(allow(GENERATE(true, false) ? rig : share.rig, "127.0.0.2") == 0);
  rig.wait_for_error();
  while (share.last_error == 0) {
    std::this_thread::yield();
  }
  CHECK(share.last_error == -ECONNABORTED);
  CHECK_FALSE(is_served(rig, second));
  CHECK(is_served(rig, first));
}

}  // namespace rpcrdma::test
