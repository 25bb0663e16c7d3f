#pragma once

#include <rpcrdma/context.hpp>
#include <rpcrdma/request.hpp>

namespace rpcrdma {

/// Owns a connection to a server. If that is lost, the next call makes it again.
class Client : public Connection {
 public:
  explicit Client(const Context& context)
      : Connection(std::make_shared<detail::Peer>(context.engine_)),
        inbox_(std::make_shared<detail::Inbox>()) {
    peer_->inbox = inbox_.get();
  }
  Client(const Client&) = delete;
  Client(Client&&) noexcept = default;
  Client& operator=(const Client&) = delete;
  Client& operator=(Client&& other) noexcept {
    peer_.swap(other.peer_);
    inbox_.swap(other.inbox_);
    return *this;
  }
  ~Client() {  // NOLINT(*-exception-escape): only for want of memory
    if (peer_) {
      close();
    }
  }

  /// Completes as void(error_code), and may be tried again if that is an error. It blocks while
  /// it looks up a host's name.
  template <typename Token>
  auto async_connect(std::string address, std::string options, Token&& token) {
    return boost::asio::async_initiate<Token, void(boost::system::error_code)>(
        [](auto handler, const std::shared_ptr<detail::Peer>& peer, const std::string& to,
           const std::string& with) {
          detail::launch<detail::Plain>(*peer->engine, std::move(handler), [&](auto& connecting) {
            start_connecting(connecting, *peer, to, with);
            using enum boost::asio::cancellation_type;
            connecting.on_cancel(terminal | partial | total, [peer, &connecting] {
              peer->engine->use([&] {
                if (!connecting.finished) {
                  peer->close();
                }
              });
            });
          });
        },
        token, peer_, std::move(address), std::move(options));
  }

  /// Waits for a callback from the server: void(error_code, Request).
  template <typename Token>
  auto async_receive(Token&& token) {
    return Request::async_receive<Token>(peer_->engine, inbox_, token);
  }

  /// The cause and the remedy, when it last could not connect or lost its connection.
  [[nodiscard]] std::string last_error() const {
    return engine().peek([this] { return peer_->last_error; });
  }

  /// Its pending operations end with Errc::cancelled.
  void close() {
    engine().use([this] {
      peer_->close();
      inbox_->close(engine());
    });
  }

 private:
  static void start_connecting(detail::Operation& connecting, detail::Peer& peer,
                               const std::string& address, const std::string& options) {
    detail::Engine& engine = *peer.engine;
    if (peer.connection != nullptr) {
      engine.finish(connecting, -EISCONN);
      return;
    }
    const rpcrdma_handlers handlers{on_connected, on_disconnected, detail::Inbox::on_request,
                                    &peer};
    rpcrdma_error error{};
    if (engine.ops.connect(engine.loop(), address.c_str(), options.c_str(), &handlers,
                           &peer.connection, &error) != 0) {
      peer.last_error = std::data(error.text);
      engine.finish(connecting, error.code);
      return;
    }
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
    peer.up = false;
    peer.last_error = std::data(why->text);
    peer.engine->finish_all(peer.watching, why->code);
    if (!peer.connecting.empty()) {
      peer.engine->finish_all(peer.connecting, why->code);
      peer.close();
    }
  }

  std::shared_ptr<detail::Inbox> inbox_;
};

}  // namespace rpcrdma
