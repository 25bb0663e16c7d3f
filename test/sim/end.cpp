#include "sim/end.hpp"

#include <algorithm>

namespace rpcrdma::sim {
namespace {

/// What a caller's memory is filled with once its call is over.
constexpr std::byte reused{0xa5};

bool is_as_left(Bytes bytes) {
  return bytes.empty() ||
         (bytes.front() == reused && same(bytes.first(bytes.size() - 1), bytes.subspan(1)));
}

Bytes some_bytes(Dice& dice, std::size_t size) {
  static const Buffer supply = test::noise(256 * kib);
  return Bytes(supply).subspan(dice.below(supply.size() - size), size);
}

/// Mostly near the thresholds, where the forms of a message change.
std::size_t some_size(Dice& dice, std::size_t most) {
  const std::size_t size =
      dice.pick({dice.below(8), dice.between(880, 1040), dice.between(3940, 4110), dice.below(3000),
                 dice.below(20'000)});
  return std::min(dice.one_in(40) ? dice.between(60'000, 150'000) : size, most);
}

}  // namespace

void insist(bool condition, std::string_view invariant) {
  if (!condition) {
    throw Broken(std::string(invariant));
  }
}

End::End(World& world, Role role, const std::string& options)
    : budget(world.network->device.lock_limit),
      environment{{}, {}, &budget},
      world_(world),
      connection(role, Options::parse(options), environment) {
  environment.catalog.describe(test::echo_description());
}

Buffer End::compose(std::uint32_t xid, Record& record) {
  Dice& dice = world_.dice;
  const protocol::Channel& channel = connection.channel();
  if (channel.role == Role::server) {
    return test::echo_call(xid, some_bytes(dice, dice.below(900)), test::unbound_program);
  }
  record.may_run_twice = channel.options.retransmit == Policy::on;
  const bool resends = channel.options.retransmit != Policy::off;
  const Bytes data = some_bytes(dice, some_size(dice, channel.options.reply_size / 2));
  switch (dice.below(8)) {
    case 0:
      record.may_run_twice = resends;
      return test::null_call(xid);
    case 1:
      return test::echo_call(xid, data.first(std::min(data.size(), 8 * kib)),
                             test::described_program, test::echo_plain);
    case 2: {
      const Bytes second = some_bytes(dice, some_size(dice, data.size()));
      const auto count = static_cast<std::uint32_t>(data.size());
      return test::rpc_call(xid, test::described_program, 1, test::echo_two,
                            test::join({test::words({count, 0}), test::opaque(data),
                                        test::words({7}), test::opaque(second), test::words({8})}));
    }
    case 3:
    case 4:
      return test::echo_call(xid, data, test::unbound_program);
    default:
      record.may_run_twice = resends;
      record.result.resize(dice.one_in(2) ? data.size() + dice.below(5) : 0);
      return test::echo_call(xid, data);
  }
}

void End::lay_out(Record& record, protocol::Call& call) {
  Dice& dice = world_.dice;
  Bytes left = record.whole;
  if (dice.one_in(5)) {
    call.staged = connection.channel().bulk.get(left.size());
    copy(left, call.staged->bytes());
    call.message.append(call.staged->bytes().first(std::exchange(left, {}).size()));
  }
  for (std::size_t count = dice.pick({1, 1, 2, 3, 24}); !left.empty(); --count) {
    const Bytes piece =
        left.first(count == 1 ? left.size()
                              : std::min(left.size(), 1 + dice.below(2 * left.size() / count + 1)));
    call.message.append(record.pieces.emplace_back(piece.begin(), piece.end()));
    left = left.subspan(piece.size());
  }
  call.result_buffer = record.result;
  record.announced = dice.one_in(2);
  record.each_buffer([&](Buffer& buffer) {
    if (record.announced && !buffer.empty()) {
      environment.announced.add(buffer);
    }
  });
}

void End::call(std::optional<Duration> timeout) {
  const auto xid = static_cast<std::uint32_t>(records_.size());
  Record& record = records_.emplace_back();
  record.whole = compose(xid, record);
  protocol::Call& call = connection.requester().draft();
  lay_out(record, call);
  const bool unbound = load<std::uint32_t>(record.whole, 3 * word_size) == test::unbound_program;
  const std::size_t reply =
      unbound ? connection.channel().options.reply_size : 2 * record.whole.size() + 9 * kib;
  world_.largest_call = std::max(world_.largest_call, record.whole.size() + reply);
  record.has_deadline = timeout.has_value();
  call.deadline = timeout ? world_.now + *timeout : never;
  call.context = &record;
  record.call = &call;
  ++open_calls_;
  insist(!connection.requester().submit(call), "failure: a sound call was refused");
}

void End::cancel_one() {
  if (records_.empty()) {
    return;
  }
  Record& record =
      records_[records_.size() - 1 - world_.dice.below(std::min<std::size_t>(records_.size(), 4))];
  if (record.call != nullptr) {
    record.cancelled = world_.keys_were_withdrawn = true;
    connection.requester().cancel(*record.call);
  }
}

void End::on_request(protocol::Request& request, End& peer) {
  held_.push_back(&request);
  const std::size_t xid = raw(request.rpc.xid);
  if (xid >= peer.records_.size()) {
    insist(request.rpc.procedure == 0, "bytes: a call that nobody made is no probe");
    return;
  }
  Record& record = peer.records_[xid];
  insist(same(request.message, record.whole), "bytes: a handler got another call than was made");
  insist(++record.runs == 1 || record.may_run_twice, "once: a call ran twice");
}

void End::answer_one(const End& peer, bool drop) {
  if (held_.empty()) {
    return;
  }
  Dice& dice = world_.dice;
  std::swap(held_[dice.below(held_.size())], held_.back());
  protocol::Request& request = *held_.back();
  held_.pop_back();
  protocol::Responder& responder = connection.responder();
  if (const std::size_t xid = raw(request.rpc.xid); drop && xid < peer.records_.size()) {
    peer.records_[xid].dropped = true;
    responder.drop(request);
    return;
  }

  Buffer reply = test::echo_of(request.message);
  if (dice.one_in(3)) {
    responder.reply(request, Gather(reply), nullptr, protocol::Lent::no);
    std::ranges::fill(reply, reused);
  } else if (dice.one_in(2)) {
    memory::Block block = connection.channel().bulk.get(reply.size());
    copy(reply, block->bytes());
    const Gather message(block->bytes().first(reply.size()));
    responder.reply(request, message, std::move(block), protocol::Lent::no);
  } else {
    // The results come from the reply's own memory, or from the request's.
    const Bytes lent = lent_[&request] = std::move(reply);
    const std::size_t borrowed = dice.one_in(2) ? lent.size() - test::reply_header_size : 0;
    Gather message(lent.first(lent.size() - borrowed));
    message.append(request.message.last(borrowed));
    if (responder.reply(request, message, nullptr, protocol::Lent::yes) != Errc{}) {
      lent_.erase(&request);
    }
  }
}

void End::check_failure(const Record& record, Errc why) const {
  const bool excused = (why == Errc::timed_out && record.has_deadline) ||
                       (why == Errc::cancelled && record.cancelled) ||
                       (why == Errc::err_chunk && (record.dropped || world_.memory_may_fail)) ||
                       (why == Errc::connection_lost && world_.connection_was_lost) ||
                       ((why == Errc::locked_memory || raw(why) == EIO) && world_.memory_may_fail);
  insist(excused, "failure: a call failed for no reason: " + explain(why));
  Tally& tally = world_.tally;
  if (why == Errc::timed_out || why == Errc::cancelled) {
    ++(why == Errc::timed_out ? tally.timeouts : tally.cancellations);
  } else {
    ++tally.other_failures;
  }
}

void End::take_back_memory(Record& record) {
  record.each_buffer([&](Buffer& buffer) {
    insist(!world_.network->reaches(buffer), "keys: the peer can reach a finished call's memory");
    if (record.announced && !buffer.empty()) {
      insist(connection.channel().registrar.forget(address_of(buffer)),
             "keys: a finished call's memory is still in use");
      environment.announced.remove(address_of(buffer));
    }
    std::ranges::fill(buffer, reused);
  });
}

void End::on_finished(protocol::Call& call) {
  auto& record = *static_cast<Record*>(call.context);
  insist(++record.completions == 1, "once: a call completed twice");
  --open_calls_;
  record.call = nullptr;
  Tally& tally = world_.tally;
  tally.digest = tally.digest * 31 + raw(call.failure.code) + call.reply.size() +
                 world_.now.time_since_epoch().count();
  if (call.failure) {
    check_failure(record, call.failure.code);
  } else {
    Buffer reply(call.reply.size());
    call.reply.copy_to(reply);
    insist(same(reply, test::echo_of(record.whole)),
           "bytes: a caller got another reply than was given");
    insist(record.result.empty() ||
               same(Bytes(record.result).first(call.first_item.size()),
                    Bytes(reply).subspan(test::reply_header_size + word_size,
                                         load<std::uint32_t>(reply, test::reply_header_size))),
           "bytes: the result is not in the caller's buffer");
    ++(connection.channel().role == Role::client ? tally.replies : tally.callbacks);
  }
  take_back_memory(record);
  connection.requester().release(call);
}

void End::step(End& peer) {
  connection.poll();
  world_.keys_were_withdrawn |= connection.requester().next_deadline() <= world_.now;
  connection.keep_time(world_.now);
  while (protocol::Request* request = connection.responder().take_request()) {
    on_request(*request, peer);
  }
  // As in the runtime, callers hear of their calls before a failed connection is taken down.
  while (protocol::Call* call = connection.requester().take_finished()) {
    world_.connection_was_lost |= connection.state() == protocol::Connection::State::failed;
    on_finished(*call);
  }
  while (protocol::Request* request = connection.responder().take_answered()) {
    std::ranges::fill(lent_.at(request), reused);
    connection.responder().release(*request);
  }
  connection.flush();
  if (connection.state() == protocol::Connection::State::failed) {
    world_.connection_was_lost = true;
    const Error why = connection.detach();
    insist(why.code != Errc::protocol_violation, "failure: " + why.text);
  }
  connection.next_due(world_.now);

  const Options& options = connection.channel().options;
  for (const memory::Quota* quota :
       {&connection.channel().call_quota, &connection.channel().request_quota}) {
    // One call may go alone, whatever its size.
    insist(quota->claimed() <= std::max(options.connection_memory, world_.largest_call),
           "limits: more memory is claimed than is allowed");
  }
}

void End::finish() {
  insist(open_calls_ == 0, "once: a call never completed");
  for (Record& record : records_) {
    record.each_buffer([](const Buffer& buffer) {
      insist(is_as_left(buffer), "bytes: memory was written after its call was over");
    });
  }
  insist(!connection.in_use(), "buffers: a call, a request or a bulk buffer is still out");
  if (connection.state() != protocol::Connection::State::detached) {
    connection.fail(Error(Errc::cancelled));
    connection.detach();
  }
  const Counters counters = connection.counters();
  insist(counters.receive_buffer_gets == counters.receive_buffer_puts &&
             connection.channel().sends.pool().gets() == connection.channel().sends.pool().puts(),
         "buffers: a Send or Receive buffer is still out");
  insist(budget.lasting + budget.passing + budget.claimed[0] + budget.claimed[1] == 0,
         "buffers: memory is still locked or claimed");
  world_.tally.retransmits += counters.retransmits;
  world_.tally.probes += counters.probes;
  world_.tally.memory_waits += counters.memory_waits;
}

}  // namespace rpcrdma::sim
