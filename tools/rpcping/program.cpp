#include "program.hpp"

#include <fmt/format.h>

#include <array>
#include <rpcrdma/rpc.hpp>

#include "base/log.hpp"

namespace rpcrdma::rpcping {
namespace {

Message bare_reply(std::uint32_t xid, AcceptStat stat) {
  Message reply{.head_size = reply_header_size, .data = {}};
  copy(reply_header(xid, stat), reply.head);
  return reply;
}

Message reply_with(std::uint32_t xid, std::size_t word, Bytes data = {}) {
  Message reply{.head_size = reply_header_size + word_size, .data = data};
  copy(xdr_words(word), copy(reply_header(xid), reply.head));
  return reply;
}

}  // namespace

const rpcrdma_program& own_description() {
  static constexpr auto request = std::to_array<rpcrdma_field>(
      {{RPCRDMA_COUNT, 0}, {RPCRDMA_FIXED, 8}, {RPCRDMA_BULK, UINT32_MAX}, {RPCRDMA_END, 0}});
  static constexpr auto data =
      std::to_array<rpcrdma_field>({{RPCRDMA_BULK, UINT32_MAX}, {RPCRDMA_END, 0}});
  static constexpr auto flag = std::to_array<rpcrdma_field>({{RPCRDMA_FIXED, 4}, {RPCRDMA_END, 0}});
  // None is called idempotent: a ping should show a lost connection, not hide it.
  static constexpr auto procedures = std::to_array<rpcrdma_procedure>({
      {1, request.data(), data.data(), 0},
      {2, request.data(), flag.data(), 0},
      {3, request.data(), data.data(), 0},
      {4, request.data(), flag.data(), 0},
  });
  static constexpr rpcrdma_program program{own_program, own_version, procedures.data(),
                                           procedures.size()};
  return program;
}

Pattern::Pattern(std::size_t capacity) : memory_(capacity + seeds) {
  // Knuth's linear congruential generator; both ends have to arrive at the same bytes.
  std::uint64_t state = 0;
  for (std::byte& byte : memory()) {
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    byte = static_cast<std::byte>(state >> 56);
  }
}

Message make_call(const Settings& settings, std::uint32_t xid, std::uint32_t version,
                  std::uint32_t seed, Bytes data) {
  Message call{.head_size = call_header_size + (settings.op == Op::null ? 0 : request_size),
               .data = settings.writes() ? data : Bytes()};
  copy(xdr_words(data.size(), seed, settings.verify, call.data.size()),
       copy(call_header(xid, settings.program, version, raw(settings.op)), call.head));
  return call;
}

bool are_sound(const Settings& settings, Bytes results, Bytes data) {
  if (!settings.reads()) {
    return same(results, xdr_words(true));
  }
  return results.size() == word_size + padded(data.size()) &&
         load<std::uint32_t>(results) == data.size() &&
         (!settings.verify || same(results.subspan(word_size, data.size()), data));
}

Message Service::answer(const Call& call) {
  return Op{call.procedure} == Op::null ? bare_reply(call.xid, AcceptStat::success) : run(call);
}

[[gnu::noinline]] Message Service::run(const Call& call) {
  const Op op{call.procedure};
  const Bytes arguments = call.arguments;
  if (call.program != own_program || op > Op::tcp_port ||
      (call.version != own_version && call.version != long_version)) {
    return bare_reply(call.xid, AcceptStat::proc_unavail);
  }
  if (arguments.size() < request_size ||
      padded(load<std::uint32_t>(arguments, 12)) != arguments.size() - request_size) {
    return bare_reply(call.xid, AcceptStat::garbage_args);
  }
  const std::size_t size = load<std::uint32_t>(arguments);
  const auto seed = load<std::uint32_t>(arguments, 4);
  const bool verify = load<std::uint32_t>(arguments, 8) != 0;
  const Bytes data = arguments.subspan(request_size, load<std::uint32_t>(arguments, 12));
  switch (op) {
    case Op::read:
      if (size > options_.max_message) {
        log(options_, LogLevel::error, "listener",
            fmt::format("refused a read of {} bytes, which is over `max_message`", size));
        return bare_reply(call.xid, AcceptStat::system_err);
      }
      return reply_with(call.xid, size, pattern(size).of(seed, size));
    case Op::write:
      return reply_with(call.xid,
                        !verify || same(data, pattern(data.size()).of(seed, data.size())) ? 1 : 0);
    case Op::echo:
      return reply_with(call.xid, data.size(), data);
    default:
      return reply_with(call.xid, tcp_port_);
  }
}

/// One for each power of two, so that no more is locked than is being asked for.
const Pattern& Service::pattern(std::size_t size) {
  const std::size_t capacity = std::bit_ceil(std::max(size, 64 * kib));
  const auto [entry, is_new] = patterns_.try_emplace(capacity, capacity);
  if (is_new) {
    announce_(entry->second.memory());
  }
  return entry->second;
}

}  // namespace rpcrdma::rpcping
