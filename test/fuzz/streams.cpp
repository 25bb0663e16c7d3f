// The targets that read from a socket, in whatever pieces the input chooses.
#include <algorithm>
#include <deque>

#include "fabric/iwarp/crc32c.hpp"
#include "fabric/iwarp/stream.hpp"
#include "fuzz/fuzz.hpp"
#include "relay/pooled_reader.hpp"
#include "support/raw_peer.hpp"

namespace rpcrdma::fuzz {
namespace {

using test::hex;
using test::join;
using test::words;

std::array<Descriptor, 2> socket_pair() {
  std::array<int, 2> ends{};
  insist(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0, "no sockets");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

/// The plain way to do what RecordReader does. Stops at a record that is too big.
std::deque<Buffer> records_in(Bytes stream, std::size_t limit, bool& too_big) {
  std::deque<Buffer> records;
  Buffer record;
  while (stream.size() >= word_size) {
    const auto mark = load<std::uint32_t>(stream);
    const std::size_t size = mark & INT32_MAX;
    too_big = record.size() + size > limit;
    if (too_big || size > stream.size() - word_size) {
      break;
    }
    record = join({record, stream.subspan(word_size, size)});
    stream = stream.subspan(word_size + size);
    if (mark > INT32_MAX) {
      records.push_back(std::exchange(record, {}));
    }
  }
  return records;
}

/// Only its pool is used.
rpcrdma_connection* idle_connection() {
  const rpcrdma_ops& ops = relay::ops();
  rpcrdma_loop* loop = nullptr;
  rpcrdma_listener* listener = nullptr;
  rpcrdma_connection* connection = nullptr;
  insist(ops.loop_create(&loop, nullptr) == 0 &&
             ops.listen(loop, "127.0.0.1:0", "fabric=iwarp", nullptr, &listener, nullptr) == 0,
         "no listener");
  const std::string address = Address(ops.listener_info(listener)->local).to_string();
  insist(ops.connect(loop, address.c_str(), "fabric=iwarp", nullptr, &connection, nullptr) == 0,
         "no connection");
  return connection;
}

/// Our endpoint, and a peer that mostly keeps to the framing, so that DDP and RDMAP are reached.
class Wire {
 public:
  explicit Wire(Bytes bytes) : in_(bytes) {
    auto [near, far] = socket_pair();
    socket_ = std::move(far);
    const Role role = in_.pick({Role::client, Role::server});
    ours_.attach(std::make_unique<fabric::iwarp::Stream>(std::move(near), role, Address(),
                                                         fabric::Config{8, in_.ConsumeBool()}));
    const std::string_view key = role == Role::server ? "MPA ID Req Frame" : "MPA ID Rep Frame";
    const Buffer usual = hex(in_.pick(
        {"1002 0004 0004 0004", "5002 0004 0001 0010", "0001 0000", "1002 0004 c001 0001"}));
    send(join({std::as_bytes(std::span(key)), in_.perturbs() ? in_.bytes(600) : usual}));
  }

  void run() {
    if (!ours_.is_up()) {
      return;
    }
    const Buffer secret = test::noise(3000);
    keys_ = {ours_.offer(secret).handle, ours_.offer_room(20'000).handle};
    const Segment revoked = ours_.offer_room(20'000);
    keys_.push_back(revoked.handle);
    Buffer when_revoked;
    while (!in_.empty() && !ours_.closed) {
      const std::size_t action = in_.below(8);
      if (action == 0 && reads_ < ours_.endpoint()->properties().max_reads) {
        ours_.read({Handle{7}, to_length(in_.pick({0, 10, 9000})), 0});
        keys_.push_back(Handle{0x8000'0000 | reads_++});
      } else if (action == 1 && when_revoked.empty()) {
        ours_.last_window()->invalidate_now();
        when_revoked = join({ours_.written(revoked)});
      } else {
        send(in_.perturbs() ? in_.bytes(64) : fpdu());
      }
    }
    insist(same(ours_.written({keys_.front()}), secret),
           "memory that was offered for reading was written");
    insist(when_revoked.empty() || same(ours_.written(revoked), when_revoked),
           "memory was written after it was revoked");
  }

 private:
  std::uint32_t mostly(std::uint32_t usual) { return in_.perturbs() ? in_.word() : usual; }
  std::uint32_t key() { return mostly(raw(keys_[in_.below(keys_.size())])); }
  std::uint32_t place() { return mostly(in_.pick({0U, 0U, 10U, 2990U, 9000U, 19'999U})); }

  Buffer fpdu() {
    const auto operation = static_cast<std::uint32_t>(in_.below(8));
    const bool last = !in_.perturbs();
    const bool tagged = operation == 0 || operation == 2;
    const std::uint32_t queue = std::array{0U, 1U, 0U, 0U, 0U, 0U, 0U, 2U}[operation];
    Buffer segment = words({mostly((tagged ? 0x8100 : 0x100) | (last ? 0x4040 : 0x40) | operation),
                            key(), mostly(tagged ? 0 : queue)});
    segment =
        join({segment, tagged ? words({place()}) : words({mostly(next_msn_[queue]), mostly(0)})});
    next_msn_[queue] += !tagged && last ? 1 : 0;
    segment =
        join({segment, operation == 1 && !in_.perturbs()
                           ? words({1, 0, 0, place(), key(), mostly(0), place()})
                           : Buffer(in_.pick({0, 1, 10, 4096, 4097, 9000}), std::byte{0x55})});
    store(segment, 0,
          static_cast<std::uint16_t>(mostly(static_cast<std::uint32_t>(segment.size() - 2))));
    segment.resize(padded(segment.size()));
    fabric::iwarp::Crc32c crc;
    crc.add(in_.perturbs() ? Bytes() : segment);
    return join({segment, crc.field()});
  }

  /// The end of what is sent may be held back until the next time.
  void send(Bytes bytes) {
    const Buffer all = join({held_, bytes});
    const std::size_t size =
        ours_.is_up() && in_.perturbs() ? in_.below(all.size() + 1) : all.size();
    held_ = join({Bytes(all).subspan(size)});
    ::send(socket_.get(), all.data(), size, MSG_NOSIGNAL);
    while (ours_.step()) {
    }
    static std::array<std::byte, 64 * kib> ignored;
    if (!in_.perturbs()) {
      ::recv(socket_.get(), ignored.data(), ignored.size(), 0);
    }
  }

  Input in_;
  Descriptor socket_;
  test::RawPeer ours_{{}, 2};
  std::vector<Handle> keys_;
  std::uint32_t reads_ = 0;
  std::array<std::uint32_t, 3> next_msn_{1, 1, 1};
  Buffer held_;
};

}  // namespace

void records(Bytes input) {
  constexpr std::size_t limit = 5000;
  static rpcrdma_connection* const connection = idle_connection();
  static const auto sockets = socket_pair();
  bool too_big = false;
  std::deque<Buffer> expected = records_in(input, limit, too_big);

  relay::BufferBudget budget(limit);
  relay::BufferBudget::Account account(budget, {});
  relay::PooledReader reader(limit, limit / 8, account);
  bool refused = false;
  try {
    for (Bytes left = input; !left.empty();) {
      const std::size_t size =
          std::min(left.size(), 1 + std::to_integer<std::size_t>(left.back() ^ left.front()) *
                                        left.size() / 300);
      insist(::send(sockets[0].get(), left.data(), size, 0) > 0, "the socket is full");
      left = left.subspan(size);
      reader.fill(sockets[1].get());
      while (reader.peek(connection) != nullptr) {
        insist(!expected.empty() && same(reader.take().bytes(), expected.front()),
               "a record differs");
        expected.pop_front();
      }
    }
  } catch (const Failure&) {
    refused = true;
  }
  insist(expected.empty() && refused == too_big, "a record was lost, or its limit missed");
}

void iwarp(Bytes input) {
  Wire(input).run();
}

}  // namespace rpcrdma::fuzz
