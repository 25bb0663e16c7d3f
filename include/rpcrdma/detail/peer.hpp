// Not part of the API. All of it is used with the engine's mutex held.
#pragma once

#include <boost/asio/buffer.hpp>
#include <boost/circular_buffer.hpp>
#include <boost/container/small_vector.hpp>
#include <functional>
#include <rpcrdma/detail/engine.hpp>

namespace rpcrdma::detail {

class Inbox;

inline rpcrdma_info no_info() {
  rpcrdma_info info{};
  info.fabric = info.device = "";
  return info;
}

/// What all handles for one connection share.
struct Peer : std::enable_shared_from_this<Peer> {
  explicit Peer(std::shared_ptr<Engine> owner) : engine(std::move(owner)) {}

  void remember_info() {
    info = *engine->ops.info(connection);
    device = info.device;
    info.device = device.c_str();
  }

  /// The table's handle is no longer ours to use.
  void forget(int why) {
    remember_info();
    connection = nullptr;
    up = false;
    engine->finish_all(connecting, why);
    engine->finish_all(watching, why);
    if (on_forget) {
      on_forget();
    }
  }

  void close() {
    if (rpcrdma_connection* closing = connection) {
      forget(-ECANCELED);
      engine->ops.close(closing);
    }
  }

  std::shared_ptr<Engine> engine;
  rpcrdma_connection* connection = nullptr;
  bool up = false;
  rpcrdma_info info = no_info();
  std::string device;
  std::string last_error;
  Inbox* inbox = nullptr;
  /// Lets a server drop its reference; the caller has another.
  std::function<void()> on_forget;
  Operations<&Operation::in_line> connecting;
  Operations<&Operation::in_line> watching;
};

/// A request that nobody owns yet.
struct Arrival {
  std::shared_ptr<Peer> peer;
  rpcrdma_request* request = nullptr;
};

struct Receiver : Operation {
  Arrival arrival;
};

/// Brings requests and those who wait for them together. Credits bound what it holds.
class Inbox {
 public:
  static void on_request(void* context, rpcrdma_request* request) noexcept {
    Peer& peer = *static_cast<Peer*>(context);
    try {
      peer.inbox->add({peer.shared_from_this(), request});
    } catch (const std::exception&) {
      peer.engine->ops.drop(request);
    }
  }

  void receive(Engine& engine, Receiver& receiver) {
    if (!open_) {
      engine.finish(receiver, -ENOTCONN);
    } else if (arrivals_.empty()) {
      receivers_.push_back(receiver);
    } else {
      receiver.arrival = std::move(arrivals_.front());
      arrivals_.pop_front();
      engine.finish(receiver, 0);
    }
  }

  void open() { open_ = true; }

  /// After its connections have been closed.
  void close(Engine& engine) {
    open_ = false;
    for (; !arrivals_.empty(); arrivals_.pop_front()) {
      engine.ops.drop(arrivals_.front().request);
    }
    engine.finish_all(receivers_, -ECANCELED);
  }

 private:
  void add(Arrival arrival) {
    if (!receivers_.empty()) {
      auto& receiver = static_cast<Receiver&>(receivers_.front());
      receiver.arrival = std::move(arrival);
      receiver.arrival.peer->engine->finish(receiver, 0);
      return;
    }
    if (arrivals_.full()) {
      arrivals_.set_capacity(2 * arrivals_.size() + 16);
    }
    arrivals_.push_back(std::move(arrival));
  }

  boost::circular_buffer<Arrival> arrivals_;
  Operations<&Operation::in_line> receivers_;
  bool open_ = true;
};

using Pieces = boost::container::small_vector<iovec, 4>;

template <typename ConstBufferSequence>
Pieces to_pieces(const ConstBufferSequence& buffers) {
  Pieces pieces;
  for (auto each = asio::buffer_sequence_begin(buffers); each != asio::buffer_sequence_end(buffers);
       each = std::next(each)) {
    const asio::const_buffer buffer(*each);
    pieces.push_back({const_cast<void*>(buffer.data()), buffer.size()});  // NOLINT(*-const-cast)
  }
  return pieces;
}

/// Makes the operation for `handler`, and gives it to `start` with the engine's mutex held.
template <typename State, typename Handler, typename Start>
void launch(Engine& engine, Handler handler, Start start) {
  auto& operation = HandlerOperation<State, Handler>::create(std::move(handler), engine.executor);
  engine.use([&] {
    engine.begin(operation);
    start(operation);
  });
}

/// For an operation that only waits, so that cancelling it leaves no trace.
template <typename AnyOperation>
void allow_cancelling(Engine& engine, AnyOperation& operation) {
  using enum asio::cancellation_type;
  operation.on_cancel(terminal | partial | total, [owner = engine.shared_from_this(), &operation] {
    owner->use([&] {
      if (!operation.finished) {
        owner->finish(operation, -ECANCELED);
      }
    });
  });
}

/// An operation whose handler takes only an error code.
struct Plain : Operation {
  static std::tuple<> take() { return {}; }

  Engine* engine = nullptr;
};

}  // namespace rpcrdma::detail
