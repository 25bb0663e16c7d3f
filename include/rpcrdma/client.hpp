#pragma once

#include <rpcrdma/context.hpp>
#include <rpcrdma/request.hpp>

namespace rpcrdma {

/// Owns a connection to a server. If that is lost, the next call makes it again. A client
/// that has been moved from can be closed or assigned to; its other functions throw.
class Client : public Connection {
 public:
  explicit Client(const Context& context)
      : Connection(std::make_shared<detail::Peer>(context.engine_)),
        inbox_(std::make_shared<detail::Inbox>(context.engine_)) {
    peer_->inbox = inbox_.get();
    peer_->engine->peek([this] { inbox_->open(); });
  }
  Client(const Client&) = delete;
  Client(Client&& other) noexcept
      : Connection(std::move(other.peer_)), inbox_(std::move(other.inbox_)) {}
  Client& operator=(const Client&) = delete;
  Client& operator=(Client&& other) noexcept {
    peer_.swap(other.peer_);
    inbox_.swap(other.inbox_);
    return *this;
  }
  ~Client() {  // NOLINT(*-exception-escape): only if the mutex fails
    if (peer_) {
      close();
      peer_->engine->peek([this] { peer_->inbox = nullptr; });
    }
  }

  /// Completes as void(error_code), and may be tried again if that is an error. It blocks while
  /// it looks up a host's name.
  template <typename Token>
  auto async_connect(std::string address, std::string options, Token&& token) {
    return boost::asio::async_initiate<Token, void(boost::system::error_code)>(
        [](auto handler, const std::shared_ptr<detail::Peer>& peer, const std::string& to,
           const std::string& with) {
          detail::launch<Connecting>(*peer->engine, std::move(handler), [&](Connecting& wait) {
            wait.peer = peer;
            start_connecting(wait, to, with);
          });
        },
        token, detail::require(peer_), std::move(address), std::move(options));
  }

  /// Waits for a callback from the server: void(error_code, Request).
  template <typename Token>
  auto async_receive(Token&& token) {
    return Request::async_receive<Token>(detail::require(inbox_), token);
  }

  /// The cause and the remedy, when it last could not connect or lost its connection.
  [[nodiscard]] std::string last_error() const {
    return engine().peek([this] { return std::string(std::data(peer_->last_error.text)); });
  }

  /// Its pending operations end with Errc::cancelled.
  void close() {
    if (peer_) {
      peer_->engine->use([this] {
        peer_->close();
        inbox_->close();
      });
    }
  }

 private:
  struct Connecting : detail::Waiting {
    void cancel(detail::Engine& /*engine*/) override {
      if (!has_finished()) {
        peer->close();
      }
    }

    std::shared_ptr<detail::Peer> peer;
  };

  static void start_connecting(Connecting& connecting, const std::string& address,
                               const std::string& options) {
    detail::Peer& peer = *connecting.peer;
    detail::Engine& engine = *peer.engine;
    // A deferred operation can start after its client has been destroyed.
    if (peer.connection != nullptr || peer.inbox == nullptr) {
      engine.finish(connecting, peer.inbox == nullptr ? -ECANCELED : -EISCONN);
      return;
    }
    const rpcrdma_handlers handlers{on_connected, on_disconnected, detail::Inbox::on_request,
                                    &peer};
    rpcrdma_connection* connection = nullptr;
    if (const int refusal = engine.ops.connect(engine.loop(), address.c_str(), options.c_str(),
                                               &handlers, &connection, &peer.last_error);
        refusal != 0) {
      engine.finish(connecting, refusal);
      return;
    }
    detail::Peer::adopt(connecting.peer, connection, engine.open_clients);
    peer.inbox->open();
    peer.connecting.push_back(connecting);
  }

  static void on_connected(void* context, rpcrdma_connection* /*connection*/) noexcept {
    auto& peer = *static_cast<detail::Peer*>(context);
    peer.up = true;
    peer.remember_info();
    peer.engine->finish_all(peer.connecting, 0);
  }

  static void on_disconnected(void* context, rpcrdma_connection* /*connection*/,
                              const rpcrdma_error* why) noexcept {
    auto& peer = *static_cast<detail::Peer*>(context);
    peer.last_error = *why;
    peer.on_end(why->code);
    if (!peer.connecting.empty()) {
      peer.engine->finish_all(peer.connecting, why->code);
      peer.close();
    }
  }

  std::shared_ptr<detail::Inbox> inbox_;
};

}  // namespace rpcrdma
