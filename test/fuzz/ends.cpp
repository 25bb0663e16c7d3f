// A whole client and a whole server on the simulated fabric. The input plays both the peer, who
// mostly builds on what it was sent, and the user.
#include <algorithm>
#include <list>

#include "fuzz/fuzz.hpp"
#include "support/raw_peer.hpp"

namespace rpcrdma::fuzz {
namespace {

using namespace std::chrono_literals;
using sim::Fault;
using test::join;
using test::words;

class Game {
 public:
  Game(Role role, Bytes bytes) : in_(bytes), role_(role), bench_(make_bench()) {
    bench_->ours.hold = true;
  }

  void play() {
    // The raw peer keeps all that it ever posts.
    for (int turn = 0; turn < 60 && !in_.empty() && ours().is_up(); ++turn) {
      act();
      for (std::size_t steps = in_.pick({4, 4, 1, 0}); steps != 0; --steps) {
        bench_->peer.step();
        ours().step();
        free_finished();
      }
    }
    finish();
  }

 private:
  struct Made {
    test::Outcome* outcome;
    Buffer result;
  };

  std::unique_ptr<test::Bench> make_bench() {
    const bool windows = in_.ConsumeBool();
    const char* options = in_.pick({"", "credits=2,callback_credits=1", "bounce=off,inline=1K",
                                    "connection_memory=64K,max_chunks=4,max_segments=16"});
    Buffer private_data = in_.perturbs() ? in_.bytes(16) : test::hex("f6ab0e18 01 01 03 03");
    return std::make_unique<test::Bench>(
        role_, std::string("max_message=100K,reply_size=20K,") + options, std::move(private_data),
        test::Wiring(
            sim::Device{.windows = windows, .exposes_sinks = !windows, .send_depth = 256}));
  }

  test::Stack& ours() { return bench_->ours; }
  test::RawPeer& peer() { return bench_->peer; }
  std::uint32_t mostly(std::size_t usual) {
    return in_.perturbs() ? in_.word() : static_cast<std::uint32_t>(usual);
  }
  std::uint32_t size() { return in_.pick({0U, 1U, 101U, 1000U, 4097U, 9000U, 30'000U}); }

  Buffer some_call(std::uint32_t xid) {
    const std::uint32_t count = size();
    const Buffer data = test::opaque(Buffer(size(), std::byte{1}));
    switch (in_.below(6)) {
      case 0:
        return test::rpc_call(xid, test::described_program, 1, test::echo_one,
                              join({words({count}), data}));
      case 1:
        return test::rpc_call(
            xid, test::described_program, 1, test::echo_two,
            join({words({count, mostly(0)}), data, words({7}), data, words({8})}));
      case 2:
        return test::rpc_call(xid, test::unbound_program, 1, mostly(1), data);
      case 3:  // an NFSv4.0 READ, or a GETATTR of the ACL
        return test::rpc_call(xid, 100003, 4, 1,
                              in_.ConsumeBool() ? words({0, 0, 1, 25, 0, 0, 0, 0, 0, 0, count})
                                                : words({0, 0, 1, 9, 1, 1 << 12}));
      case 4:
        return test::null_call(xid);
      default:
        return join(
            {words({mostly(xid), mostly(0), mostly(2), 100003, mostly(3)}), in_.bytes(200)});
    }
  }

  void act() {
    switch (in_.below(10)) {
      case 0:
      case 1:
        role_ == Role::client ? user_calls() : peer_calls();
        break;
      case 2:
        role_ == Role::client ? peer_calls() : user_calls();
        break;
      case 3:
      case 4:
        peer_replies();
        break;
      case 5:
      case 6:
        user_answers();
        break;
      case 7:
        if (!made_.empty()) {
          ours().calls.cancel(*made_.front().outcome->call);
        }
        break;
      case 8:
        ours().connection.next_due(now_);
        ours().calls.expire(now_ += 8s);
        ours().connection.keep_time(now_);
        break;
      default:
        peer().send(in_.bytes(200));
    }
  }

  void user_calls() {
    Made& made = made_.emplace_back(Made{nullptr, Buffer(size())});
    made.outcome = &ours().call(some_call(static_cast<std::uint32_t>(in_.below(8))),
                                {.result = made.result,
                                 .deadline = in_.ConsumeBool() ? now_ + 10s : never,
                                 .max_reply = in_.perturbs() ? size() : 0});
    free_finished();
  }

  /// So that AddressSanitizer sees a late access.
  void free_finished() {
    made_.remove_if([](const Made& made) {
      if (made.outcome->times_finished != 0) {
        made.outcome->message = Buffer();
      }
      return made.outcome->times_finished != 0;
    });
  }

  void user_answers() {
    std::deque<protocol::Request*>& held = ours().held;
    if (held.empty()) {
      return;
    }
    std::swap(held[in_.below(held.size())], held.back());
    ours().copy_replies = in_.ConsumeBool();
    if (in_.perturbs()) {
      ours().connection.responder().drop(*held.back());
    } else {
      ours().answer(*held.back());
    }
    held.pop_back();
  }

  Segment twisted(Segment segment) {
    return in_.perturbs() ? Segment{Handle{mostly(raw(segment.handle))},
                                    Length{mostly(raw(segment.length) + in_.below(8))},
                                    segment.offset + mostly(0)}
                          : segment;
  }

  wire::Chunk some_room() {
    wire::Chunk chunk;
    for (std::size_t count = in_.below(4); count != 0; --count) {
      chunk.push_back(twisted(peer().offer_room(size())));
    }
    return chunk;
  }

  void send(const wire::Header& header, Bytes payload, std::optional<Handle> invalidate = {}) {
    Buffer message(encoded_size(header) + payload.size());
    copy(payload, encode(header, message));
    if (in_.perturbs()) {
      store(message, in_.below(std::min<std::size_t>(message.size() / word_size, 64)) * word_size,
            in_.word());
    }
    message.resize(std::min({message.size(), in_.perturbs() ? in_.below(200) : SIZE_MAX,
                             ours().connection.resources().options.inline_size}));
    peer().send(message, invalidate);
  }

  void peer_calls() {
    const auto xid = static_cast<std::uint32_t>(in_.below(8));
    wire::Header header = test::header_for(xid, wire::Procedure::msg, mostly(16));
    const Buffer whole = some_call(xid);
    Buffer stream;
    std::size_t at = 0;
    for (std::size_t chunks = in_.below(3); chunks != 0; --chunks) {
      // Where the echo programs have their first item, or anywhere.
      const std::size_t position = std::clamp(
          in_.pick({48UL, 52UL, at + 8, at + in_.below(64) * word_size}), at, whole.size());
      const Bytes item = Bytes(whole).subspan(position).first(
          std::min<std::size_t>(size(), whole.size() - position));
      const std::size_t cut = in_.below(item.size() + 1);
      for (const Bytes part : {item.first(cut), item.subspan(cut)}) {
        header.read_list.push_back({mostly(position), twisted(peer().offer(part))});
      }
      stream = join({stream, Bytes(whole).subspan(at, position - at)});
      at = std::min(whole.size(), position + padded(item.size()));
    }
    stream = join({stream, Bytes(whole).subspan(at)});
    if (stream.size() > 3000 || in_.perturbs()) {
      header.procedure = wire::Procedure::nomsg;
      header.read_list.push_back({0, twisted(peer().offer(std::exchange(stream, {})))});
    }
    for (std::size_t chunks = in_.pick({0, 1, 1, 2, 5}); chunks != 0; --chunks) {
      header.write_list.push_back(some_room());
    }
    header.reply_chunk = some_room();
    header.has_reply_chunk = !header.reply_chunk.empty();
    send(header, stream);
  }

  void fill(wire::Chunk& chunk, Bytes bytes) {
    if (!chunk.empty()) {
      bytes = bytes.first(std::min(bytes.size(), to_size(chunk.front().length)));
      peer().write(twisted(chunk.front()), bytes);
      chunk.front().length = to_length(bytes.size());
      chunk.front() = twisted(chunk.front());
    }
  }

  /// To any message that it has ever got, also to one that it has answered.
  void peer_replies() {
    if (peer().inbox.empty()) {
      return;
    }
    wire::Header header =
        peer().inbox[peer().inbox.size() - 1 - in_.below(peer().inbox.size())].header;
    std::optional<Handle> invalidate;
    for (const wire::ReadSegment& segment : std::exchange(header.read_list, {})) {
      invalidate = segment.target.handle;
      Segment source = twisted(segment.target);
      source.length = std::min(source.length, Length{200'000});
      peer().read(source);
    }
    header.credit = mostly(8);
    header.procedure = in_.perturbs() ? wire::Procedure::error : wire::Procedure::msg;
    const Buffer data(size(), std::byte{2});
    Buffer reply = test::rpc_reply(
        raw(header.xid),
        join({in_.pick({words({}), words({0}), words({0, 0, 1, 25, 0, 0}), in_.bytes(40)}),
              words({mostly(data.size())})}));
    if (header.write_list.empty()) {
      reply = join({reply, data, padding_for(data.size())});
    } else {
      fill(header.write_list.front(), data);
    }
    if (header.has_reply_chunk) {
      invalidate = header.reply_chunk.empty() ? invalidate : header.reply_chunk.front().handle;
      header.procedure = in_.ConsumeBool() ? wire::Procedure::nomsg : header.procedure;
      fill(header.reply_chunk,
           header.procedure == wire::Procedure::nomsg ? std::exchange(reply, {}) : Buffer());
    }
    send(header, reply, in_.below(4) == 1 ? invalidate : std::nullopt);
  }

  void finish() {
    protocol::Connection& connection = ours().connection;
    connection.fail(Error(Errc::cancelled));
    ours().step();
    connection.requester().fail_waiting(Error(Errc::cancelled));
    for (protocol::Request* request : ours().held) {
      connection.responder().drop(*request);
    }
    ours().step();
    for (const test::Outcome& outcome : ours().outcomes) {
      insist(outcome.times_finished == 1, "a call did not complete exactly once");
    }
    const Counters counters = connection.counters();
    insist(!connection.in_use() && counters.receive_buffer_gets == counters.receive_buffer_puts &&
               ours().budget.lasting + ours().budget.passing + ours().budget.claimed[0] +
                       ours().budget.claimed[1] ==
                   0,
           "a buffer did not come home");
    // No peer can make us break these rules of the device.
    for (const Fault fault : bench_->wiring.network->faults) {
      insist(fault != Fault::bad_local_key && fault != Fault::second_bind &&
                 fault != Fault::region_in_use && fault != Fault::too_long,
             "we misused the device");
    }
  }

  Input in_;
  Role role_;
  std::list<Made> made_;
  std::unique_ptr<test::Bench> bench_;
  Time now_;
};

}  // namespace

void requester(Bytes input) {
  Game(Role::client, input).play();
}

void responder(Bytes input) {
  Game(Role::server, input).play();
}

}  // namespace rpcrdma::fuzz
