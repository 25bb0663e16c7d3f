// The C table, driven from an event loop that is not ours.
#pragma once

#include <poll.h>
#include <rpcrdma/transport.h>

#include <deque>
#include <filesystem>
#include <functional>
#include <map>

#include "base/address.hpp"
#include "base/descriptor.hpp"
#include "base/types.hpp"
#include "support/catch.hpp"
#include "support/messages.hpp"
#include "support/table.hpp"

namespace rpcrdma::test {

struct Result {
  Buffer message;
  rpcrdma_reply* handle = nullptr;
  int times_done = 0;
  int error = 0;
  std::string error_text{};
  Buffer reply{};
};

/// A loop with a listener that echoes, and clients.
struct Rig : Immovable {
  Rig() {
    REQUIRE(ops().loop_create(&loop, nullptr) == 0);
    REQUIRE(ops().describe(loop, &echo_description(), nullptr) == 0);
  }
  ~Rig() { ops().loop_destroy(loop); }

  void listen(const std::string& options = "",
              const std::string& host = setting("HOST", "127.0.0.1")) {
    const rpcrdma_handlers handlers{[](void* rig, rpcrdma_connection* connection) {
                                      static_cast<Rig*>(rig)->accepted = connection;
                                    },
                                    nullptr, on_request, this};
    address = "[" + host + "]:";
    const int result = ops().listen(loop, (address + std::to_string(port)).c_str(), options.c_str(),
                                    &handlers, &listener, &error);
    INFO(std::data(error.text));
    REQUIRE(result == 0);
    port = Address(ops().listener_info(listener)->local).port();
    address += std::to_string(port);
  }

  rpcrdma_connection* connect(const std::string& options = "") {
    const rpcrdma_handlers handlers{
        [](void* rig, rpcrdma_connection*) { ++static_cast<Rig*>(rig)->connects; },
        [](void* rig, rpcrdma_connection*, const rpcrdma_error* why) {
          static_cast<Rig*>(rig)->error = *why;
        },
        nullptr, this};
    rpcrdma_connection* connection = nullptr;
    ops().connect(loop, address.c_str(), options.c_str(), &handlers, &connection, &error);
    return connection;
  }

  Result& call(rpcrdma_connection* connection, Buffer message, Duration timeout = {},
               MutableBytes into = {}) {
    Result& result = results.emplace_back(Result{std::move(message)});
    const iovec piece = to_iovec(result.message);
    const rpcrdma_call call{{&piece, 1, nullptr},
                            to_iovec(into),
                            0,
                            static_cast<std::uint64_t>(timeout.count()),
                            on_done,
                            &result,
                            flags};
    REQUIRE(ops().call(connection, &call, &result.handle, nullptr) == 0);
    return result;
  }

  /// Polls only when the descriptor or the last poll says so.
  void until(const std::function<bool()>& condition) {
    while (!condition()) {
      pollfd ready{ops().descriptor(loop), POLLIN, 0};
      REQUIRE((again || ::poll(&ready, 1, 30'000) == 1));
      again = ops().poll(loop) != 0;
    }
  }

  Result& wait(Result& result) {
    until([&result] { return result.times_done != 0; });
    return result;
  }

  void wait_for_error() {
    until([this] { return error.code != 0; });
  }

  static void answer(rpcrdma_request* request) {
    const Buffer reply = echo_of({static_cast<const std::byte*>(request->data), request->size});
    const iovec piece = to_iovec(reply);
    const rpcrdma_message message{&piece, 1, nullptr};
    ops().reply(request, &message, nullptr, nullptr);
  }

  static void on_request(void* context, rpcrdma_request* request) {
    auto& rig = *static_cast<Rig*>(context);
    if (rig.hold) {
      rig.held.push_back(request);
    } else {
      answer(request);
    }
  }

  static void on_done(void* context, rpcrdma_reply* reply) {
    auto& result = *static_cast<Result*>(context);
    ++result.times_done;
    result.error = reply->error;
    result.error_text = reply->error_text;
    for (const iovec& piece : std::span(reply->pieces, reply->count)) {
      result.reply = join({result.reply, to_bytes(piece)});
    }
    ops().release(reply);
  }

  rpcrdma_loop* loop = nullptr;
  rpcrdma_listener* listener = nullptr;
  /// The latest.
  rpcrdma_connection* accepted = nullptr;
  std::uint16_t port = 0;
  std::string address;
  rpcrdma_error error{};
  std::deque<Result> results;
  std::vector<rpcrdma_request*> held;
  unsigned flags = 0;
  int connects = 0;
  bool hold = false;
  bool again = false;
};

inline std::uint64_t counter(rpcrdma_connection* connection, std::string_view name) {
  std::array<rpcrdma_counter, 128> all{};
  const auto found = std::span(all).first(ops().counters(connection, all.data(), all.size()));
  const auto match = std::ranges::find(found, name, &rpcrdma_counter::name);
  REQUIRE(match != found.end());
  return match->value;
}

inline std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

}  // namespace rpcrdma::test
