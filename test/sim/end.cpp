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

End::End(World& world, Role role, const std::string& option_text)
    : options(Options::parse(option_text)),
      budget(world.network->device.lock_limit),
      environment{{}, {}, &budget},
      world_(world),
      role_(role) {
  environment.catalog.describe(test::echo_description());
}

Buffer End::compose(std::uint32_t xid, Record& record) {
  Dice& dice = world_.dice;
  if (role_ == Role::server) {
    return test::echo_call(xid, some_bytes(dice, dice.below(900)), test::unbound_program);
  }
  record.may_run_twice = options.retransmit == Policy::on;
  const bool resends = options.retransmit != Policy::off;
  const Bytes data = some_bytes(dice, some_size(dice, options.reply_size / 2));
  switch (dice.one_in(world_.short_calls) ? 8 + dice.below(2) : dice.below(8)) {
    case 0:
    case 9:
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
      return test::echo_call(
          xid, world_.replies_are_kept ? some_bytes(dice, some_size(dice, 150 * kib)) : data,
          test::unbound_program);
    case 8:
      return test::echo_call(xid, data.first(data.size() % 500), test::unbound_program);
    default:
      record.may_run_twice = resends;
      record.result.resize(dice.one_in(2) ? data.size() + dice.below(5) : 0);
      return test::echo_call(xid, data);
  }
}

void End::lay_out(Record& record, protocol::Call& call) {
  Dice& dice = world_.dice;
  Bytes left = record.whole;
  if (dice.one_in(world_.short_calls == 1 ? 50 : 5)) {
    call.staged = record.transport->next_connection().connection().pool().get(left.size());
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

void End::call(transport::Transport& transport, std::optional<Duration> timeout, bool in_order) {
  const auto xid = static_cast<std::uint32_t>(records_.size());
  const auto last =
      std::ranges::find_if(records_.rbegin(), records_.rend(), [](const Record& each) {
        return each.in_order && each.call != nullptr && !each.call->finished;
      });
  const Record* follows = in_order && last != records_.rend() ? &*last : nullptr;
  Record& record = records_.emplace_back();
  record.transport = &transport;
  record.in_order = in_order;
  record.follows = follows;
  record.whole = compose(xid, record);
  submit(record, timeout);
}

void End::write(transport::Transport& transport) {
  if (!writes_.empty() && writes_.back()->call != nullptr) {
    return;
  }
  const auto xid = static_cast<std::uint32_t>(records_.size());
  Record& record = records_.emplace_back();
  record.transport = &transport;
  record.is_write = true;
  record.may_run_twice = options.retransmit != Policy::off;
  record.whole = test::echo_call(xid, some_bytes(world_.dice, world_.dice.pick({8, 8, 5000})));
  writes_.push_back(&record);
  submit(record, std::nullopt);
}

void End::submit(Record& record, std::optional<Duration> timeout) {
  protocol::Call& call = record.transport->calls().draft();
  lay_out(record, call);
  const bool unbound = load<std::uint32_t>(record.whole, 3 * word_size) == test::unbound_program;
  record.may_be_kept = unbound && world_.replies_are_kept && record.whole.size() > 900;
  std::size_t size = record.whole.size();
  std::size_t reply =
      unbound ? std::max(options.reply_size, peer->options.reply_size) : 2 * size + 9 * kib;
  if (unbound && world_.replies_are_kept) {
    // A call is offered the room that the replies of others have needed, and some more.
    size = largest_unbound_ = std::max(largest_unbound_, size);
    reply = std::max(reply, size + size / 4 + 4 * kib);
  }
  world_.largest_call = std::max(world_.largest_call, size + reply);
  record.has_deadline = timeout.has_value();
  world_.keys_were_withdrawn |= record.has_deadline;
  call.deadline = timeout ? world_.now + *timeout : never;
  call.in_order = record.in_order;
  call.context = &record;
  record.call = &call;
  ++open_calls_;
  record.transport->submit(call);
}

void End::cancel_one() {
  if (records_.empty()) {
    return;
  }
  Record& record =
      records_[records_.size() - 1 - world_.dice.below(std::min<std::size_t>(records_.size(), 4))];
  if (record.call != nullptr) {
    record.cancelled = world_.keys_were_withdrawn = true;
    record.transport->calls().cancel(*record.call);
    record.transport->poll_all_soon();
  }
}

End::Record* End::record_of(const protocol::Request& request) const {
  const std::size_t xid = raw(request.rpc.xid);
  return xid < peer->records_.size() ? &peer->records_[xid] : nullptr;
}

void End::on_request(protocol::Request& request, transport::ManagedConnection& from) {
  held_.push_back({&request, &from});
  insist(!from.connection().resources().request_quota.is_overdrawn(),
         "limits: a call started although a reply is over the limit");
  Record* record = record_of(request);
  if (record == nullptr) {
    insist(request.rpc.procedure == 0 &&
               !has(from.connection().negotiated().features, wire::Features::probe),
           "bytes: a handler got a call that nobody made");
    return;
  }
  insist(same(request.message, record->whole), "bytes: a handler got another call than was made");
  insist(++record->runs == 1 || record->may_run_twice, "once: a call ran twice");
  // A server that is short of memory refuses a call after later ones have been sent.
  insist(record->follows == nullptr || record->follows->runs != 0 || world_.memory_may_fail,
         "order: a call ran without the one before it");
}

void End::on_answered(protocol::Request& request) {
  std::ranges::fill(lent_.at(&request), reused);
}

void End::answer_one(bool drop) {
  if (held_.empty()) {
    return;
  }
  std::swap(held_[world_.dice.below(held_.size())], held_.back());
  const auto [request, from] = held_.back();
  held_.pop_back();
  Record* record = record_of(*request);
  if (drop && record != nullptr) {
    record->dropped = true;
    from->connection().responder().drop(*request);
    from->poll_soon();
  } else {
    // A write lands as late as it can.
    insist(record == nullptr || !record->is_overwritten || !world_.writes_keep_their_order,
           "writes: one landed after a newer one was acknowledged");
    reply(*request, from->connection());
    from->flush_soon();
  }
}

void End::drop_all() {
  for (const auto [request, from] : std::exchange(held_, {})) {
    from->connection().responder().drop(*request);
    from->poll_soon();
  }
}

void End::reply(protocol::Request& request, protocol::Connection& connection) {
  Dice& dice = world_.dice;
  protocol::Responder& responder = connection.responder();
  Buffer reply = test::echo_of(request.message);
  if (dice.one_in(3)) {
    responder.reply(request, Gather(reply), nullptr, protocol::Lent::no);
    std::ranges::fill(reply, reused);
  } else if (dice.one_in(world_.short_calls == 1 ? 20 : 2)) {
    memory::Block block = connection.pool().get(reply.size());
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
  const bool excused =
      (why == Errc::timed_out && record.has_deadline) ||
      (why == Errc::cancelled && (record.cancelled || record.follows != nullptr)) ||
      (why == Errc::cancelled && role_ == Role::server && world_.server_was_stopped) ||
      (world_.dials_may_fail && (why == Errc::refused || why == Errc::timed_out)) ||
      (why == Errc::err_chunk && (record.dropped || world_.memory_may_fail)) ||
      ((why == Errc::err_chunk || raw(why) == ENOMEM) && record.may_be_kept &&
       (world_.peers_may_stall || peer->options.process_memory < mib)) ||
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
      for (transport::ManagedConnection* each : record.transport->connections()) {
        insist(each->connection().forget_announced(address_of(buffer)),
               "keys: a finished call's memory is still in use");
      }
      environment.announced.remove(address_of(buffer));
    }
    std::ranges::fill(buffer, reused);
  });
}

void End::on_finished(protocol::Call& call, transport::Transport& transport) {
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
    ++(role_ == Role::client ? tally.replies : tally.callbacks);
  }
  if (record.is_write && call.failure) {
    writes_.clear();
  } else if (record.is_write && writes_.size() > 1) {
    writes_[writes_.size() - 2]->is_overwritten = true;
  }
  take_back_memory(record);
  transport.release(call);
}

/// The library may end a connection only for a cause that the schedule has given it.
void End::on_ended(const Error& why) {
  const auto says = [&why](std::string_view part) {
    return why.text.find(part) != std::string::npos;
  };
  // What the fabric reports, either the other end or a scheduled fault has done.
  const bool is_excused =
      why.text == scheduled || why.text == explain(Errc::connection_lost) || says("at this end") ||
      (says("given up") && world_.keys_were_withdrawn) ||
      (why.code == Errc::timed_out && world_.peers_may_stall) ||
      ((says("detour") || says("newer connection")) && world_.connection_was_lost) ||
      ((why.code == Errc::locked_memory || raw(why.code) == EIO) && world_.memory_may_fail);
  insist(is_excused, "failure: a connection ended for no reason: " + why.text);
  world_.connection_was_lost = true;
  world_.tally.detours += says("detour") ? 1 : 0;
  world_.tally.superseded += says("newer connection") ? 1 : 0;
}

void End::on_steady_pass(transport::ManagedConnection& managed, transport::Transport& transport) {
  ++world_.tally.steady_passes;
  insist(
      managed.connection().is_steady() && managed.next_due() <= transport.calls().next_deadline(),
      "review: a pass left work or a timer behind");
}

void End::check_limits(transport::Transport& transport) const {
  for (transport::ManagedConnection* each : transport.connections()) {
    const protocol::Resources& resources = each->connection().resources();
    // One call may go alone, whatever its size, and one kept reply may get room beyond that.
    const std::size_t limit = std::max(options.connection_memory, world_.largest_call);
    const memory::Quota& calls = resources.call_quota;
    const memory::Quota& requests = resources.request_quota;
    insist(calls.claimed() <= limit + (calls.is_overdrawn() ? world_.largest_call : 0) &&
               (requests.claimed() <= limit || requests.is_overdrawn()),
           "limits: more memory is claimed than is allowed");
  }
}

void End::check_leftovers(transport::Transport& transport) const {
  insist(transport.can_be_freed(), "buffers: a call, a request or a bulk buffer is still out");
  const Counters counters = transport.counters();
  const auto has_sends_out = [](transport::ManagedConnection* each) {
    const memory::BufferPool& pool = each->connection().resources().sends.pool();
    return pool.gets() != pool.puts();
  };
  insist(counters.receive_buffer_gets == counters.receive_buffer_puts &&
             std::ranges::none_of(transport.connections(), has_sends_out),
         "buffers: a Send or Receive buffer is still out");
  Tally& tally = world_.tally;
  tally.reconnects += counters.reconnects;
  tally.retransmits += counters.retransmits;
  tally.probes += counters.probes;
  tally.kept_replies += role_ == Role::client ? counters.kept_replies : 0;
  tally.memory_waits += counters.memory_waits;
}

void End::finish() {
  for (Record& record : records_) {
    record.each_buffer([](const Buffer& buffer) {
      insist(is_as_left(buffer), "bytes: memory was written after its call was over");
    });
  }
  insist(budget.lasting + budget.passing + budget.claimed[0] + budget.claimed[1] == 0,
         "buffers: memory is still locked or claimed");
}

}  // namespace rpcrdma::sim
