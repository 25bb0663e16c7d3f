#pragma once

#include <rpcrdma/detail/boost_version.hpp>
// Only then the headers that an older Boost lacks.
#include <boost/asio/async_result.hpp>
#include <boost/container/small_vector.hpp>
#include <chrono>
#include <map>
#include <rpcrdma/detail/peer.hpp>
#include <span>
#include <vector>

namespace rpcrdma {

struct CallOptions {
  /// Zero for none.
  std::chrono::nanoseconds timeout{};
  /// Where to place the bulk result.
  std::span<std::byte> result{};
  /// The largest reply to take; zero leaves that to the program's binding.
  std::size_t max_reply = 0;
  /// As RPCRDMA_IN_ORDER.
  bool in_order = false;
};

/// Owns a reply's bytes. After an error it is empty.
class Reply {
 public:
  /// A ConstBufferSequence.
  using Buffers = boost::container::small_vector<boost::asio::const_buffer, 4>;

  Reply() = default;

  /// The whole RPC message.
  [[nodiscard]] Buffers message() const { return from(0); }
  /// Whether the call was accepted and succeeded; if not, the message says why.
  [[nodiscard]] bool succeeded() const { return reply_ && reply_->results != 0; }
  [[nodiscard]] Buffers results() const { return succeeded() ? from(reply_->results) : Buffers(); }
  /// The first bulk result. It is in the call's result buffer, if it had one.
  [[nodiscard]] std::span<const std::byte> bulk() const {
    return reply_ ? std::span(static_cast<const std::byte*>(reply_->bulk.iov_base),
                              reply_->bulk.iov_len)
                  : std::span<const std::byte>();
  }
  /// More about an error than its code says, or nothing.
  [[nodiscard]] std::string_view error_text() const { return reply_ ? reply_->error_text : ""; }

 private:
  friend class Connection;

  struct Release {
    void operator()(rpcrdma_reply* reply) const {
      engine->let_go([&] { engine->ops.release(reply); });
    }
    detail::Engine* engine;
  };

  Reply(detail::Engine* engine, rpcrdma_reply* reply) : reply_(reply, Release{engine}) {}

  [[nodiscard]] Buffers from(std::size_t offset) const {
    Buffers buffers;
    for (const iovec& piece :
         reply_ ? std::span(reply_->pieces, reply_->count) : std::span<const iovec>()) {
      buffers.push_back(boost::asio::buffer(piece.iov_base, piece.iov_len) +
                        std::exchange(offset, offset - std::min(offset, piece.iov_len)));
    }
    return buffers;
  }

  std::unique_ptr<rpcrdma_reply, Release> reply_;
};

/// Refers to a connection at either end; copies refer to the same one.
class Connection {
 public:
  /// A move copies too, so that only its Client can give up a connection that the Client owns.
  Connection(const Connection&) = default;
  Connection& operator=(const Connection&) = default;
  ~Connection() = default;

  /// Sends a whole RPC call, whose bytes must stay as they are until the handler runs:
  /// void(error_code, Reply). At a server this is a callback. Terminal and partial cancellation
  /// end the wait, but the call may still run.
  template <typename ConstBufferSequence, typename Token>
  auto async_call(const ConstBufferSequence& message, const CallOptions& options,
                  Token&& token) const {
    return boost::asio::async_initiate<Token, void(boost::system::error_code, Reply)>(
        [](auto handler, const std::shared_ptr<detail::Peer>& peer, const auto& pieces,
           const CallOptions& how) {
          detail::launch<Calling>(*peer->engine, std::move(handler),
                                  [&](Calling& call) { start(call, *peer, pieces, how); });
        },
        token, detail::require(peer_), detail::to_pieces(message), options);
  }

  template <typename ConstBufferSequence, typename Token>
  auto async_call(const ConstBufferSequence& message, Token&& token) const {
    return async_call(message, CallOptions{}, std::forward<Token>(token));
  }

  /// Completes, as void(error_code), with the reason why the connection of that
  /// `rpcrdma_info::generation` ended. A client's next call makes a new one; an NFSv4.1 client
  /// makes that BIND_CONN_TO_SESSION.
  template <typename Token>
  auto async_wait_disconnect(std::uint32_t generation, Token&& token) const {
    return boost::asio::async_initiate<Token, void(boost::system::error_code)>(
        [generation](auto handler, const std::shared_ptr<detail::Peer>& peer) {
          detail::launch<detail::Waiting>(*peer->engine, std::move(handler), [&](auto& wait) {
            if (peer->up && peer->info.generation == generation) {
              peer->watching.push_back(wait);
            } else {
              peer->engine->finish(wait, -ECONNRESET);
            }
          });
        },
        token, detail::require(peer_));
  }

  /// Its strings last until the next reconnect.
  [[nodiscard]] rpcrdma_info info() const {
    return engine().peek([this] {
      rpcrdma_info info = peer_->info;
      const rpcrdma_info now =
          peer_->connection != nullptr ? *engine().ops.info(peer_->connection) : rpcrdma_info{};
      info.credits = now.credits;
      info.connecting = now.connecting;
      return info;
    });
  }

  /// Empty once it is closed.
  [[nodiscard]] std::map<std::string, std::uint64_t> counters() const {
    std::vector<rpcrdma_counter> all;
    engine().peek([&] {
      if (peer_->connection != nullptr) {
        all.resize(engine().ops.counters(peer_->connection, nullptr, 0));
        engine().ops.counters(peer_->connection, all.data(), all.size());
      }
    });
    std::map<std::string, std::uint64_t> counters;
    for (const rpcrdma_counter& each : all) {
      counters.emplace(each.name, each.value);
    }
    return counters;
  }

  /// Its calls end with Errc::cancelled.
  void close() const {
    if (peer_) {
      engine().use([this] { peer_->close(); });
    }
  }

  friend bool operator==(const Connection&, const Connection&) = default;

 private:
  friend class Client;
  friend class Request;

  struct Calling : detail::PendingCall {
    static constexpr auto cancelled_by =
        boost::asio::cancellation_type::terminal | boost::asio::cancellation_type::partial;

    Calling() = default;
    /// Releases the reply if the handler is destroyed without having run.
    ~Calling() override {
      if (handle != nullptr) {
        release();
      }
    }

    [[gnu::noinline]] void release() { take(); }

    void cancel(detail::Engine& on) override {
      if (!has_finished()) {
        on.ops.cancel(handle);
      }
    }
    static void on_done(void* context, rpcrdma_reply* done) noexcept {
      auto& call = *static_cast<Calling*>(context);
      call.engine->finish(call, done->error);
    }
    Reply take() { return {engine, std::exchange(handle, nullptr)}; }

    /// Held for as long as there is a handle.
    detail::Engine* engine = nullptr;
  };

  explicit Connection(std::shared_ptr<detail::Peer> peer) : peer_(std::move(peer)) {}

  [[nodiscard]] detail::Engine& engine() const { return *detail::require(peer_)->engine; }

  static void start(Calling& call, detail::Peer& peer, const auto& pieces,
                    const CallOptions& options) {
    detail::Engine& engine = *peer.engine;
    call.engine = &engine;
    const auto timeout = options.timeout.count();
    const rpcrdma_call arguments{
        .message = {pieces.data(), pieces.size(), nullptr},
        .result = {options.result.data(), options.result.size()},
        .max_reply = options.max_reply,
        .timeout_ns = timeout < 0 ? 1 : static_cast<std::uint64_t>(timeout),
        .done = Calling::on_done,
        .context = &call,
        .flags = options.in_order ? RPCRDMA_IN_ORDER : 0};
    const int refusal = peer.connection != nullptr
                            ? engine.ops.call(peer.connection, &arguments, &call.handle, nullptr)
                            : -ENOTCONN;
    if (refusal != 0) {
      engine.finish(call, refusal);
    } else {
      engine.hold();
      peer.calls.push_back(call);
    }
  }

  std::shared_ptr<detail::Peer> peer_;
};

}  // namespace rpcrdma
