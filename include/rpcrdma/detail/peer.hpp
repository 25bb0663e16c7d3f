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
    engine->in_table.splice(engine->in_table.end(), calls);
    engine->finish_all(connecting, why);
    on_end(why);
  }

  void close() override {
    if (connection == nullptr) {
      return;
    }
    // Closing sends the calls that wait, whose bytes may have gone with their owner.
    std::ranges::for_each(calls.rbegin(), calls.rend(), [this](Operation& call) {
      engine->ops.cancel(static_cast<PendingCall&>(call).handle);
    });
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
  Operations calls;
  Operations connecting;
  Operations watching;
};

/// Waits for a request, and then holds it until its handler runs.
struct Receiver : Waiting {
  [[nodiscard]] bool has_ended() const { return request != nullptr && peer->ends != ends; }

  std::shared_ptr<Peer> peer;
  rpcrdma_request* request = nullptr;
  /// Peer::ends when it got the request.
  std::uint32_t ends = 0;
};

/// Brings requests and those who wait for them together. Credits bound what it holds.
class Inbox final : public Closable {
 public:
  explicit Inbox(std::shared_ptr<Engine> owner) : engine(std::move(owner)) {}

  static void on_request(void* context, rpcrdma_request* request) noexcept {
    Peer& peer = *static_cast<Peer*>(context);
    try {
      peer.inbox->add({&peer, request});
    } catch (const std::exception&) {
      peer.engine->ops.drop(request);
    }
  }

  void receive(Receiver& receiver) {
    if (!is_open()) {
      engine->finish(receiver, -ENOTCONN);
    } else if (arrivals_.empty()) {
      receivers_.push_back(receiver);
    } else {
      --arrivals_.front().peer->queued;
      hand_out(arrivals_.front(), receiver);
      arrivals_.pop_front();
    }
  }

  void drop_requests_of(Peer& peer) {
    if (std::exchange(peer.queued, 0) == 0) {
      return;
    }
    const auto drop = [&peer](const Arrival& arrival) {
      if (arrival.peer != &peer) {
        return false;
      }
      peer.engine->ops.drop(arrival.request);
      return true;
    };
    arrivals_.erase(std::ranges::remove_if(arrivals_, drop).begin(), arrivals_.end());
  }

  [[nodiscard]] bool is_open() const { return in_owner.is_linked(); }
  void open() {
    in_owner.unlink();
    engine->open_inboxes.push_back(*this);
  }

  /// After its connections have been closed.
  void close() override {
    in_owner.unlink();
    engine->finish_all(receivers_, -ECANCELED);
  }

  const std::shared_ptr<Engine> engine;
  /// So that a server can always wait for its next request.
  Reserve reserve;

 private:
  /// A request that nobody owns yet. It is dropped when its connection ends, so its peer is open.
  struct Arrival {
    Peer* peer;
    rpcrdma_request* request;
  };

  void hand_out(Arrival arrival, Receiver& receiver) const {
    receiver.peer = arrival.peer->while_open;
    receiver.request = arrival.request;
    receiver.ends = arrival.peer->ends;
    engine->finish(receiver, 0);
  }

  void add(Arrival arrival) {
    if (!receivers_.empty()) {
      hand_out(arrival, static_cast<Receiver&>(receivers_.front()));
      return;
    }
    if (arrivals_.full()) {
      arrivals_.set_capacity(2 * arrivals_.size() + 16);
    }
    ++arrival.peer->queued;
    arrivals_.push_back(arrival);
  }

  boost::circular_buffer<Arrival> arrivals_;
  Operations receivers_;
};

inline void Peer::on_end(int why) {
  up = false;
  ++ends;
  engine->finish_all(watching, why);
  inbox->drop_requests_of(*this);
}

inline iovec to_piece(asio::const_buffer buffer) {
  return {const_cast<void*>(buffer.data()), buffer.size()};  // NOLINT(*-const-cast)
}

inline std::array<iovec, 1> to_pieces(asio::const_buffer buffer) {
  return {to_piece(buffer)};
}

template <typename ConstBufferSequence>
  requires(!std::is_convertible_v<ConstBufferSequence, asio::const_buffer>)
boost::container::small_vector<iovec, 4> to_pieces(const ConstBufferSequence& buffers) {
  boost::container::small_vector<iovec, 4> pieces;
  std::transform(asio::buffer_sequence_begin(buffers), asio::buffer_sequence_end(buffers),
                 std::back_inserter(pieces), to_piece);
  return pieces;
}

}  // namespace rpcrdma::detail
