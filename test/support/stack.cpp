#include "support/stack.hpp"

namespace rpcrdma::test {

Stack::Stack(Role role, std::string_view options, std::size_t lock_limit)
    : budget(lock_limit),
      environment{{}, {}, &budget},
      calls(Options::parse(options), environment.catalog),
      connection(role, Options::parse(options), environment, calls) {
  environment.catalog.describe(echo_description());
  const Options& parsed = connection.resources().options;
  config_ = {protocol::Credits::receive_depth(parsed), parsed.crc};
}

Outcome& Stack::call(Buffer message, const How& how) {
  Outcome& outcome = outcomes.emplace_back();
  outcome.message = std::move(message);
  return submit(outcome, Gather(outcome.message), how);
}

Outcome& Stack::call(const Gather& message, const How& how) {
  return submit(outcomes.emplace_back(), message, how);
}

Outcome& Stack::submit(Outcome& outcome, const Gather& message, const How& how) {
  protocol::Call& call = calls.draft();
  call.message = message;
  call.result_buffer = how.result;
  call.deadline = how.deadline;
  call.max_reply = how.max_reply;
  call.no_reply = how.no_reply;
  call.short_reply = how.short_reply;
  call.context = &outcome;
  try {
    calls.submit(call);
    connection.requester().lend(call);
  } catch (const Failure& refusal) {
    outcome.error = refusal.error();
    calls.discard(call);
  }
  outcome.times_finished = outcome.error ? 1 : 0;
  outcome.call = outcome.error ? nullptr : &call;
  return outcome;
}

Errc Stack::answer(protocol::Request& request) {
  if (copy_replies) {
    return connection.responder().reply(request, Gather(echo_of(request.message)), nullptr,
                                        protocol::Lent::no);
  }
  Gather reply(reply_headers_[&request] = rpc_reply(raw(request.rpc.xid)));
  reply.append(
      request.message.subspan(std::min(request.message.size(), request.arguments_offset + 4)));
  return connection.responder().reply(request, reply, nullptr, protocol::Lent::yes);
}

bool Stack::step() {
  bool worked = connection.poll();
  while (protocol::Request* request = connection.responder().take_request()) {
    worked = true;
    served.push_back(raw(request->rpc.xid));
    if (hold) {
      held.push_back(request);
    } else {
      answer(*request);
    }
  }
  connection.flush();
  if (connection.state() == protocol::Connection::State::failed) {
    ended = connection.detach();
    worked = true;
  }
  while (protocol::Request* request = connection.responder().take_answered()) {
    connection.responder().release(*request);
  }
  while (protocol::Call* call = calls.take_finished()) {
    worked = true;
    auto& outcome = *static_cast<Outcome*>(call->context);
    ++outcome.times_finished;
    outcome.error = call->failure;
    outcome.reply.resize(call->reply.size());
    call->reply.copy_to(outcome.reply);
    outcome.first_item = call->first_item;
    outcome.call = nullptr;
    calls.release(*call);
  }
  return worked;
}

namespace {

std::size_t lock_limit(const Wiring& wiring) {
  return wiring.network ? wiring.network->device.lock_limit : SIZE_MAX;
}

}  // namespace

Pair::Pair(std::string_view client_options, std::string_view server_options, Wiring on)
    : wiring(std::move(on)),
      client(Role::client, client_options, lock_limit(wiring)),
      server(Role::server, server_options, lock_limit(wiring)) {
  wiring.connect(client, server);
}

Outcome& Pair::wait(Outcome& outcome) {
  wiring.until([&outcome] { return outcome.times_finished != 0; });
  return outcome;
}

bool Pair::echoes(const Buffer& call, const How& how) {
  Outcome& outcome = wait(client.call(Gather(call), how));
  if (outcome.error) {
    throw Failure(outcome.error);
  }
  return std::exchange(outcome.reply, {}) == echo_of(call);
}

bool Pair::is_sound() const {
  return client.is_up() && server.is_up() && (!wiring.network || wiring.network->faults.empty());
}

}  // namespace rpcrdma::test
