#include "base/error.hpp"

#include <fmt/format.h>

#include <new>

namespace rpcrdma {

std::string explain(Errc code) {
  switch (code) {
    case Errc::invalid_argument:
      return "an address, an option or a message is not valid";
    case Errc::unknown_host:
      return "the host's name is unknown; check its spelling, or use its address";
    case Errc::no_device:
      return "no RDMA device serves that address; see `rdma link`, or use fabric=iwarp";
    case Errc::refused:
      return "connection refused; check that the server listens on that port and fabric";
    case Errc::rejected:
      return "the server rejected the connection; its log says why";
    case Errc::protocol_violation:
      return "the peer broke the protocol; check that it speaks RPC-over-RDMA on this fabric";
    case Errc::connection_lost:
      return "the connection was lost; a call in flight may or may not have run";
    case Errc::not_connected:
      return "the connection is closed";
    case Errc::timed_out:
      return "no answer came in time; a call in flight may still run";
    case Errc::cancelled:
      return "cancelled; a call in flight may still run";
    case Errc::too_big:
      return "the message is bigger than its limit; see `max_message` and `reply_size`";
    case Errc::duplicate_xid:
      return "a call with this XID is still in flight; give each call its own";
    case Errc::err_vers:
      return "the peer does not speak RPC-over-RDMA version 1 (ERR_VERS)";
    case Errc::err_chunk:
      return "the peer answered ERR_CHUNK, which gives no reason, and the call may have run; see "
             "the peer's log";
    case Errc::bad_reply:
      return "the reply does not match the chunks that its call offered; check that both ends "
             "have the same description of the program";
    case Errc::locked_memory:
      return "not enough memory can be locked; raise RLIMIT_MEMLOCK (`ulimit -l`)";
  }
  return std::generic_category().message(static_cast<int>(code));
}

Error::Error(Errc what) noexcept : Error(with_text(what, [what] { return explain(what); })) {}

Error::Error(Errc what, const char* why) noexcept : Error(with_text(what, [why] { return why; })) {}

Error system_error(std::string_view action, int number) {
  return {static_cast<Errc>(number),
          fmt::format("{}: {}", action, std::generic_category().message(number))};
}

Error current_error() noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure.error();
  } catch (const std::bad_alloc&) {
    return {static_cast<Errc>(ENOMEM), "out of memory"};
  } catch (const std::exception& other) {
    return {static_cast<Errc>(EIO), other.what()};
  }
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t longest = 80;
  std::string out = "'";
  for (const char c : text.substr(0, longest)) {
    if (c >= ' ' && c <= '~' && c != '\\' && c != '\'') {
      out += c;
    } else {
      out += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    }
  }
  return out + (text.size() > longest ? "'..." : "'");
}

}  // namespace rpcrdma
