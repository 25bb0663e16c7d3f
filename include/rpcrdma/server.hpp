#pragma once

#include <netinet/in.h>

#include <cstring>
#include <rpcrdma/context.hpp>
#include <rpcrdma/request.hpp>
#include <unordered_map>

namespace rpcrdma {

/// Listens, and hands out the requests of all its connections.
class Server {
 public:
  /// Throws std::system_error.
  Server(const Context& context, const std::string& address, const std::string& options = {})
      : state_(std::make_shared<State>(context.engine_)) {
    detail::Engine& engine = *state_->engine;
    const rpcrdma_handlers handlers{on_connected, on_disconnected, detail::Inbox::on_request,
                                    state_.get()};
    engine.use([&] {
      rpcrdma_error error{};
      if (engine.ops.listen(engine.loop(), address.c_str(), options.c_str(), &handlers,
                            &state_->listener, &error) != 0) {
        throw detail::Exception(error);
      }
      ++engine.open_servers;
      state_->info = *engine.ops.listener_info(state_->listener);
    });
  }
  Server(const Server&) = delete;
  Server(Server&&) noexcept = default;
  Server& operator=(const Server&) = delete;
  Server& operator=(Server&& other) noexcept {
    state_.swap(other.state_);
    return *this;
  }
  ~Server() {  // NOLINT(*-exception-escape): only for want of memory
    if (state_) {
      close();
    }
  }

  /// Waits for the next request: void(error_code, Request).
  template <typename Token>
  auto async_receive(Token&& token) {
    return Request::async_receive<Token>(state_->engine, state_, token);
  }

  /// "verbs", "iwarp" or "all".
  [[nodiscard]] std::string_view fabric() const { return state_->info.fabric; }

  [[nodiscard]] std::uint16_t port() const {
    sockaddr_in address{};  // IPv6 has its port in the same place
    std::memcpy(&address, &state_->info.local, sizeof address);
    return ntohs(address.sin_port);
  }

  /// Closes its connections too. Pending receives end with Errc::cancelled.
  void close() {
    detail::Engine& engine = *state_->engine;
    engine.use([&] {
      if (state_->listener != nullptr) {
        for (const auto& [key, peer] : std::exchange(state_->peers, {})) {
          peer->close();
        }
        engine.ops.listener_close(std::exchange(state_->listener, nullptr));
        --engine.open_servers;
        state_->close(engine);
      }
    });
  }

 private:
  struct State : detail::Inbox {
    explicit State(std::shared_ptr<detail::Engine> owner) : engine(std::move(owner)) {}

    std::shared_ptr<detail::Engine> engine;
    rpcrdma_listener* listener = nullptr;
    rpcrdma_info info{};
    std::unordered_map<detail::Peer*, std::shared_ptr<detail::Peer>> peers;
  };

  static void on_connected(void* context, rpcrdma_connection* connection) noexcept {
    auto& state = *static_cast<State*>(context);
    auto peer = std::make_shared<detail::Peer>(state.engine);
    peer->connection = connection;
    peer->up = true;
    peer->inbox = &state;
    peer->on_forget = [&state, key = peer.get()] { state.peers.erase(key); };
    peer->remember_info();
    state.engine->ops.set_context(connection, peer.get());
    state.peers.emplace(peer.get(), peer);
  }

  static void on_disconnected(void* context, rpcrdma_connection* /*connection*/,
                              const rpcrdma_error* why) noexcept {
    static_cast<detail::Peer*>(context)->shared_from_this()->forget(why->code);
  }

  std::shared_ptr<State> state_;
};

}  // namespace rpcrdma
