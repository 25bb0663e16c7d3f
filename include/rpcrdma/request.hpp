#pragma once

#include <rpcrdma/connection.hpp>

namespace rpcrdma {

/// A call from the peer, to be answered once and in any order. If it is destroyed unanswered, the
/// caller is told that there will be no reply, as by drop() in <rpcrdma/transport.h>.
class Request {
 public:
  Request() = default;

  /// False after an error, a move or a reply. Its numbers are then 0, and its message is empty.
  explicit operator bool() const { return request_ != nullptr; }

  [[nodiscard]] std::uint32_t xid() const { return fields().xid; }
  [[nodiscard]] std::uint32_t program() const { return fields().program; }
  [[nodiscard]] std::uint32_t version() const { return fields().version; }
  [[nodiscard]] std::uint32_t procedure() const { return fields().procedure; }
  /// The whole RPC message, with its chunks in place.
  [[nodiscard]] std::span<const std::byte> message() const {
    return {static_cast<const std::byte*>(fields().data), fields().size};
  }
  [[nodiscard]] std::span<const std::byte> arguments() const {
    return message().subspan(fields().arguments);
  }
  /// Also after a reply. After an error or a move, it throws std::system_error.
  [[nodiscard]] Connection connection() const { return Connection(peer()); }

  /// Sends a copy of a whole RPC reply, and ends the request even if it fails. A request that is
  /// false gives Errc::invalid_argument.
  template <typename ConstBufferSequence>
  [[gnu::flatten]] std::error_code reply(const ConstBufferSequence& message) {
    if (!request_) {
      return Errc::invalid_argument;
    }
    try {
      const auto pieces = detail::to_pieces(message);
      return detail::to_error_code(engine().use([&] { return send(pieces, nullptr); }));
    } catch (const std::bad_alloc&) {
      request_.reset();
      return detail::to_error_code(-ENOMEM);
    }
  }

  /// Sends it from where it is, which may be in message(), and completes as void(error_code) when
  /// those bytes are free again. It cannot be cancelled, except by closing the connection. A second
  /// reply completes with Errc::invalid_argument. It throws when connection() would.
  template <typename ConstBufferSequence, typename Token>
  auto async_reply(const ConstBufferSequence& message, Token&& token) {
    Request taken(peer(), request_.release());
    return boost::asio::async_initiate<Token, void(boost::system::error_code)>(
        [](auto handler, Request request, const auto& pieces) {
          detail::launch<Sending>(request.engine(), std::move(handler), [&](Sending& sending) {
            sending.engine = &request.engine();
            sending.engine->in_table.push_back(sending);
            if (const int refusal = request ? request.send(pieces, &sending) : -EINVAL;
                refusal != 0) {
              sending.engine->finish(sending, refusal);
            }
          });
        },
        token, std::move(taken), detail::to_pieces(message));
  }

 private:
  friend class Client;
  friend class Server;

  struct Drop {
    [[gnu::noinline]] void operator()(rpcrdma_request* request) const {
      peer->engine->use([&] { peer->engine->ops.drop(request); });
    }
    std::shared_ptr<detail::Peer> peer;
  };

  struct Sending : detail::Plain {
    static void on_sent(void* context, int error) noexcept {
      auto& sending = *static_cast<Sending*>(context);
      sending.engine->finish(sending, error);
    }

    detail::Engine* engine = nullptr;
  };

  struct Receiving : detail::Receiver {
    Receiving() = default;
    /// Drops the request if the handler is destroyed without having run.
    ~Receiving() override {
      if (request != nullptr) {
        take();
      }
    }

    void cancel(detail::Engine& on) override {
      cancelled = true;
      Receiver::cancel(on);
    }

    /// The connection may have ended while the handler waited for its executor.
    bool confirm() override { return !has_ended() || !receives_again(); }

    [[gnu::noinline]] bool receives_again() {
      const Request ended = take();
      detail::Engine& on = ended.engine();
      return on.use([&] {
        if (cancelled || !inbox->is_open()) {
          result = -ECANCELED;
          return false;
        }
        next = nullptr;
        on.begin();
        inbox->receive(*this);
        return true;
      });
    }

    Request take() { return {std::move(peer), std::exchange(request, nullptr)}; }
    // NOLINTNEXTLINE(*-shadowing-base-method): see there
    std::shared_ptr<detail::Inbox> take_memory_owner() { return std::move(inbox); }

    std::shared_ptr<detail::Inbox> inbox;
    bool cancelled = false;
  };

  Request(std::shared_ptr<detail::Peer> from, rpcrdma_request* request)
      : request_(request, Drop{std::move(from)}) {}

  template <typename Token>
  static auto async_receive(const std::shared_ptr<detail::Inbox>& inbox, Token& token) {
    return boost::asio::async_initiate<Token, void(boost::system::error_code, Request)>(
        [](auto handler, const std::shared_ptr<detail::Inbox>& from) {
          const auto start = [&](Receiving& receiver) {
            receiver.inbox = from;
            from->receive(receiver);
          };
          detail::launch<Receiving>(*from->engine, std::move(handler), start,
                                    detail::ReserveAllocator<std::byte>(&from->reserve));
        },
        token, inbox);
  }

  [[nodiscard]] const rpcrdma_request& fields() const {
    static constexpr rpcrdma_request none{};
    return request_ ? *request_ : none;
  }
  [[nodiscard]] const std::shared_ptr<detail::Peer>& peer() const {
    return detail::require(request_.get_deleter().peer);
  }
  [[nodiscard]] detail::Engine& engine() const { return *request_.get_deleter().peer->engine; }

  /// Without `sending`, the bytes are copied.
  int send(const auto& pieces, Sending* sending) {
    const rpcrdma_message message{pieces.data(), pieces.size(), nullptr};
    return engine().ops.reply(request_.release(), &message,
                              sending != nullptr ? Sending::on_sent : nullptr, sending);
  }

  std::unique_ptr<rpcrdma_request, Drop> request_;
};

}  // namespace rpcrdma
