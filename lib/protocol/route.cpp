#include "protocol/route.hpp"

namespace rpcrdma::protocol {
namespace {

using wire::MessageType;
using wire::Procedure;

Route at_server(const wire::Header& header, Bytes payload, Requester& requester) {
  // Replies to callbacks have no chunks, so a long call cannot be taken for one.
  if (header.has_chunks()) {
    return Route::call;
  }
  const auto type = wire::peek_type(payload, header.xid);
  if (type && type != MessageType::call) {
    return type == MessageType::reply && payload.size() >= min_reply_size ? Route::reply
                                                                          : Route::discard;
  }
  // What is too short to have a type may be a reply, and a reply is never answered.
  const bool maybe_reply = payload.size() < 2 * word_size && requester.awaits(header.xid);
  return maybe_reply ? Route::discard : Route::call;
}

Route at_client(const wire::Header& header, Bytes payload) {
  const auto type = wire::peek_type(payload, header.xid);
  if (type == MessageType::call) {
    return header.has_chunks() ? Route::err_chunk : Route::call;
  }
  if (!header.read_list.empty()) {
    const bool long_callback =
        header.procedure == Procedure::nomsg && header.read_list.front().position == 0;
    return long_callback ? Route::err_chunk : Route::discard;
  }
  return type == MessageType::reply || header.procedure == Procedure::nomsg ? Route::reply
                                                                            : Route::discard;
}

}  // namespace

Route route(Role role, wire::Verdict verdict, const wire::Header& header, Bytes payload,
            Requester& requester) {
  switch (verdict) {
    case wire::Verdict::valid:
      if (header.procedure == Procedure::error) {
        return Route::reply;
      }
      return role == Role::server ? at_server(header, payload, requester)
                                  : at_client(header, payload);
    case wire::Verdict::bad_version:
      return role == Role::server ? Route::err_vers : Route::discard;
    case wire::Verdict::bad_header:
    case wire::Verdict::over_limit:
      return role == Role::server ? Route::err_chunk : Route::discard;
    case wire::Verdict::discard:
      break;
  }
  return Route::discard;
}

}  // namespace rpcrdma::protocol
