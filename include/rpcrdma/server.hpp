#pragma once

#include <netinet/in.h>

#include <cstring>
#include <rpcrdma/context.hpp>
#include <rpcrdma/request.hpp>

namespace rpcrdma {

/// Listens, and hands out the requests of all its connections. Requests that are still queued when
/// their connection ends are dropped. A server that has been moved from can be closed or assigned
/// to; its other functions throw.
class Server {
 public:
  /// Throws std::system_error.
  Server(const Context& context, const std::string& address, const std::string& options = {})
      : state_(std::make_shared<State>(context.engine_)) {
    open([&](const rpcrdma_ops& ops, auto... rest) {
      return ops.listen(state_->engine->loop(), address.c_str(), options.c_str(), rest...);
    });
  }

  /// For a context on each thread: takes a fair share of the peers of `first`, which has to be
  /// open. Throws std::system_error.
  Server(const Context& context, const Server& first)
      : state_(std::make_shared<State>(context.engine_)) {
    rpcrdma_listener* listener =
        first.state().engine->peek([&first] { return first.state_->listener; });
    if (listener == nullptr) {
      throw std::system_error(Errc::not_connected);
    }
    open([&](const rpcrdma_ops& ops, auto... rest) {
      return ops.listener_share(listener, state_->engine->loop(), rest...);
    });
  }

  Server(const Server&) = delete;
  Server(Server&&) noexcept = default;
  Server& operator=(const Server&) = delete;
  Server& operator=(Server&& other) noexcept {
    state_.swap(other.state_);
    return *this;
  }
  ~Server() { close(); }  // NOLINT(*-exception-escape): only if the mutex fails

  /// Waits for the next request: void(error_code, Request).
  template <typename Token>
  auto async_receive(Token&& token) {
    return Request::async_receive<Token>(state().inbox, token);
  }

  /// "verbs", "iwarp" or "all".
  [[nodiscard]] std::string_view fabric() const { return state().info.fabric; }

  [[nodiscard]] std::uint16_t port() const {
    sockaddr_in address{};  // IPv6 has its port in the same place
    std::memcpy(&address, &state().info.local, sizeof address);
    return ntohs(address.sin_port);
  }

  /// Takes no more peers or requests, and completes, as void(error_code), once those that it has
  /// are answered and the replies have left, or after `drain_timeout`. Go on receiving until then.
  template <typename Token>
  auto async_drain(Token&& token) {
    return boost::asio::async_initiate<Token, void(boost::system::error_code)>(
        [](auto handler, const std::shared_ptr<State>& state) {
          detail::launch<detail::Plain>(*state->engine, std::move(handler), [&](auto& wait) {
            if (state->listener == nullptr) {
              state->engine->finish(wait, -ENOTCONN);
              return;
            }
            state->draining.push_back(wait);
            state->engine->ops.listener_drain(
                state->listener, [](void* own) { static_cast<State*>(own)->end_draining(0); },
                state.get());
          });
        },
        token, detail::require(state_));
  }

  /// Closes its connections too, at once. Pending receives end with Errc::cancelled.
  void close() {
    if (state_) {
      state_->engine->use([this] { state_->close(); });
    }
  }

 private:
  struct State final : detail::Closable {
    explicit State(std::shared_ptr<detail::Engine> owner) : engine(std::move(owner)) {}

    void end_draining(int result) { engine->finish_all(draining, result); }

    void close() override {
      if (listener == nullptr) {
        return;
      }
      while (!peers.empty()) {
        peers.front().close();
      }
      engine->ops.listener_close(std::exchange(listener, nullptr));
      in_owner.unlink();
      inbox->close();
      end_draining(-ECANCELED);
    }

    std::shared_ptr<detail::Engine> engine;
    detail::Operations draining;
    rpcrdma_listener* listener = nullptr;
    rpcrdma_info info{};
    detail::Closables peers;
    std::shared_ptr<detail::Inbox> inbox = std::make_shared<detail::Inbox>(engine);
  };

  [[nodiscard]] const State& state() const { return *detail::require(state_); }

  template <typename Listen>
  void open(Listen listen) {
    detail::Engine& engine = *state_->engine;
    if (engine.is_shut_down()) {
      throw detail::Exception({-ENOTCONN, "the execution context has been destroyed"});
    }
    const rpcrdma_handlers handlers{on_connected, on_disconnected, detail::Inbox::on_request,
                                    state_.get()};
    engine.use([&] {
      rpcrdma_error error{};
      if (listen(engine.ops, &handlers, &state_->listener, &error) != 0) {
        throw detail::Exception(error);
      }
      engine.open_servers.push_back(*state_);
      state_->inbox->open();
      state_->info = *engine.ops.listener_info(state_->listener);
    });
  }

  static void on_connected(void* context, rpcrdma_connection* connection) noexcept {
    auto& state = *static_cast<State*>(context);
    std::shared_ptr<detail::Peer> peer;
    try {
      peer = std::make_shared<detail::Peer>(state.engine);
    } catch (const std::exception&) {
      state.engine->ops.close(connection);
      return;
    }
    detail::Peer::adopt(peer, connection, state.peers);
    peer->up = true;
    peer->inbox = state.inbox.get();
    peer->remember_info();
    state.engine->ops.set_context(connection, peer.get());
  }

  static void on_disconnected(void* context, rpcrdma_connection* /*connection*/,
                              const rpcrdma_error* why) noexcept {
    static_cast<detail::Peer*>(context)->forget(why->code);
  }

  std::shared_ptr<State> state_;
};

}  // namespace rpcrdma
