#pragma once

#include <rpcrdma/connection.hpp>

namespace rpcrdma {

/// A call from the peer, to be answered once and in any order. If it is destroyed unanswered, the
/// caller is told that there will be no reply, as by drop() in <rpcrdma/transport.h>.
class Request {
 public:
  Request() = default;

  /// False after an error, a move or a reply. Nothing else may be asked of it then.
  explicit operator bool() const { return request_ != nullptr; }

  [[nodiscard]] std::uint32_t xid() const { return request_->xid; }
  [[nodiscard]] std::uint32_t program() const { return request_->program; }
  [[nodiscard]] std::uint32_t version() const { return request_->version; }
  [[nodiscard]] std::uint32_t procedure() const { return request_->procedure; }
  /// The whole RPC message, with its chunks in place.
  [[nodiscard]] std::span<const std::byte> message() const {
    return {static_cast<const std::byte*>(request_->data), request_->size};
  }
  [[nodiscard]] std::span<const std::byte> arguments() const {
    return message().subspan(request_->arguments);
  }
  [[nodiscard]] Connection connection() const { return Connection(request_.get_deleter().peer); }

  /// Sends a copy of a whole RPC reply.
  template <typename ConstBufferSequence>
  std::error_code reply(const ConstBufferSequence& message) {
    const detail::Pieces pieces = detail::to_pieces(message);
    return detail::to_error_code(engine().use([&] { return send(pieces, nullptr, nullptr); }));
  }

  /// Sends it from where it is, which may be in message(), and completes as void(error_code) when
  /// those bytes are free again. It cannot be cancelled, except by closing the connection.
  template <typename ConstBufferSequence, typename Token>
  auto async_reply(const ConstBufferSequence& message, Token&& token) {
    return boost::asio::async_initiate<Token, void(boost::system::error_code)>(
        [](auto handler, Request request, const detail::Pieces& pieces) {
          detail::launch<detail::Plain>(
              request.engine(), std::move(handler), [&](detail::Plain& sending) {
                sending.engine = &request.engine();
                if (const int refusal = request.send(pieces, on_sent, &sending); refusal != 0) {
                  sending.engine->finish(sending, refusal);
                }
              });
        },
        token, std::move(*this), detail::to_pieces(message));
  }

 private:
  friend class Client;
  friend class Server;

  struct Drop {
    void operator()(rpcrdma_request* request) const {
      peer->engine->use([&] { peer->engine->ops.drop(request); });
    }
    std::shared_ptr<detail::Peer> peer;
  };

  struct Receiving : detail::Receiver {
    std::tuple<Request> take() { return Request(std::move(arrival)); }
  };

  explicit Request(detail::Arrival arrival)
      : request_(arrival.request, Drop{std::move(arrival.peer)}) {}

  template <typename Token>
  static auto async_receive(std::shared_ptr<detail::Engine> engine,
                            std::shared_ptr<detail::Inbox> inbox, Token& token) {
    return boost::asio::async_initiate<Token, void(boost::system::error_code, Request)>(
        [](auto handler, const std::shared_ptr<detail::Engine>& on,
           const std::shared_ptr<detail::Inbox>& from) {
          detail::launch<Receiving>(*on, std::move(handler), [&](auto& receiver) {
            from->receive(*on, receiver);
            detail::allow_cancelling(*on, receiver);
          });
        },
        token, std::move(engine), std::move(inbox));
  }

  static void on_sent(void* context, int error) noexcept {
    auto& sending = *static_cast<detail::Plain*>(context);
    sending.engine->finish(sending, error);
  }

  [[nodiscard]] detail::Engine& engine() const { return *request_.get_deleter().peer->engine; }

  int send(const detail::Pieces& pieces, void (*done)(void*, int), void* context) {
    const rpcrdma_message message{pieces.data(), pieces.size(), nullptr};
    return engine().ops.reply(request_.release(), &message, done, context);
  }

  std::unique_ptr<rpcrdma_request, Drop> request_;
};

}  // namespace rpcrdma
