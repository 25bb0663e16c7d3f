// Not part of the API. All of it is used with the engine's mutex held.
#pragma once

#include <algorithm>
#include <boost/asio/buffer.hpp>
#include <boost/circular_buffer.hpp>
#include <boost/container/small_vector.hpp>
#include <rpcrdma/detail/launch.hpp>
#include <string_view>

namespace rpcrdma::detail {

class Inbox;

inline rpcrdma_info no_info() {
  rpcrdma_info info{};
  info.fabric = info.device = "";
  return info;
}

/// A call that the C table has taken.
struct PendingCall : Plain {
  rpcrdma_reply* handle = nullptr;
};

/// What all handles for one connection share. None of its functions allocates or throws.
struct Peer final : Closable {
  explicit Peer(std::shared_ptr<Engine> owner) : engine(std::move(owner)) {}

  /// `peer` takes over a handle of the C table, and is in `owner` until forget().
  static void adopt(const std::shared_ptr<Peer>& peer, rpcrdma_connection* handle,
                    Closables& owner) {
    peer->connection = handle;
    peer->while_open = peer;
    owner.push_back(*peer);
  }

  void remember_info() {
    info = *engine->ops.info(connection);
    const std::string_view name(info.device);
    *std::copy_n(name.begin(), std::min(name.size(), device.size() - 1), device.begin()) = '\0';
    info.device = device.data();
  }

  /// The connection has ended, so its requests that nobody owns yet must not run: their caller may
  /// have resent them, and a late WRITE could undo a newer one.
  void on_end(int why);

  /// The table's handle is no longer ours to use. This may destroy the peer.
  void forget(int why) {
    const std::shared_ptr<Peer> last = std::move(while_open);
    connection = nullptr;
    in_owner.unlink();
    engine->finish_all(connecting, why);
    on_end(why);
  }

  void close() override {
    if (connection == nullptr) {
      return;
    }
    // Closing sends the calls that wait, whose bytes may have gone with their owner.
    for (; !calls.empty(); calls.pop_back()) {
      engine->ops.cancel(static_cast<PendingCall&>(calls.back()).handle);
    }
    remember_info();
    engine->ops.close(connection);
    forget(-ECANCELED);
  }

  [[nodiscard]] rpcrdma_connection* handle() const override { return connection; }

  std::shared_ptr<Engine> engine;
  rpcrdma_connection* connection = nullptr;
  /// The table's handlers have this peer as their context for as long as `connection` is set.
  std::shared_ptr<Peer> while_open;
  bool up = false;
  /// How many times on_end() has run. It may be read without the mutex.
  std::atomic<std::uint32_t> ends = 0;
  rpcrdma_info info = no_info();
  /// As long as IBV_SYSFS_NAME_MAX.
  std::array<char, 64> device{};
  rpcrdma_error last_error{};
  /// Valid while `connection` is set. Null once a client has been destroyed.
  Inbox* inbox = nullptr;
  /// How many of its requests the inbox has.
  std::size_t queued = 0;
  Operations<&Operation::in_line> calls;
  Operations<&Operation::in_line> connecting;
  Operations<&Operation::in_line> watching;
};

/// A request that nobody owns yet.
struct Arrival {
  [[nodiscard]] bool has_ended() const { return request != nullptr && peer->ends != ends; }

  std::shared_ptr<Peer> peer;
  rpcrdma_request* request = nullptr;
  /// Peer::ends when the request came.
  std::uint32_t ends = 0;
};

struct Receiver : Waiting {
  Arrival arrival;
};

/// Brings requests and those who wait for them together. Credits bound what it holds.
class Inbox {
 public:
  static void on_request(void* context, rpcrdma_request* request) noexcept {
    Peer& peer = *static_cast<Peer*>(context);
    try {
      peer.inbox->add({peer.while_open, request, peer.ends});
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
      --receiver.arrival.peer->queued;
      engine.finish(receiver, 0);
    }
  }

  void drop_requests_of(Peer& peer) {
    if (std::exchange(peer.queued, 0) == 0) {
      return;
    }
    const auto drop = [&peer](const Arrival& arrival) {
      if (arrival.peer.get() != &peer) {
        return false;
      }
      peer.engine->ops.drop(arrival.request);
      return true;
    };
    arrivals_.erase(std::ranges::remove_if(arrivals_, drop).begin(), arrivals_.end());
  }

  [[nodiscard]] bool is_open() const { return open_; }
  void open() { open_ = true; }

  /// After its connections have been closed.
  void close(Engine& engine) {
    open_ = false;
    engine.finish_all(receivers_, -ECANCELED);
  }

  /// So that a server can always wait for its next request.
  Reserve reserve;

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
    ++arrival.peer->queued;
    arrivals_.push_back(std::move(arrival));
  }

  boost::circular_buffer<Arrival> arrivals_;
  Operations<&Operation::in_line> receivers_;
  bool open_ = true;
};

inline void Peer::on_end(int why) {
  up = false;
  ++ends;
  engine->finish_all(watching, why);
  inbox->drop_requests_of(*this);
}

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

}  // namespace rpcrdma::detail
