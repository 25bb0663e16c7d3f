// One direction of a relay: calls that come over RDMA, and their replies from the stream.
//
// A call is written to the stream from the request itself, which holds its credit and its memory
// until the stream has a reply with its XID. In front of a server, a call first takes the lock on
// its XID, and a resend is answered from the ReplyCache or redirected.
#pragma once

#include "base/recycler.hpp"
#include "relay/pooled_reader.hpp"
#include "relay/record_writer.hpp"
#include "relay/shared_state.hpp"
#include "relay/socket_bypass.hpp"

namespace rpcrdma::relay {

class Relay;

class RequestsToStream : Immovable {
 public:
  RequestsToStream(Relay& relay, const Origin& origin);

  /// Throws std::bad_alloc, and then has not taken `request`.
  void add(rpcrdma_request* request);
  /// Starts the calls that need wait no longer, and passes on the replies that came by other ways
  /// than the socket. Throws std::bad_alloc.
  void advance();
  /// Only the replies that came by the relay's SocketBypass.
  void take_from_bypass();
  void on_reply(Record record);
  /// The writer gives back one of this direction's messages.
  void on_written(Outgoing& message);
  void on_abandoned(Outgoing& message);

  /// The connection has ended: drops the calls that have not begun to be written. A server with a
  /// bypass also skips those that it has not read.
  void stop();
  /// No reply can come any more: drops the calls that have been written.
  void drop_awaited();
  /// Drops all calls. The stream has been closed.
  void end();
  void refuse_redirects();

  /// When the oldest and the newest call on the stream are overdue; `never` if there is none.
  [[nodiscard]] Time first_deadline() const;
  [[nodiscard]] Time last_deadline() const;
  /// Names the call that is overdue first.
  [[nodiscard]] Error timeout_error() const noexcept;
  [[nodiscard]] bool awaits_stream() const { return !started_.empty(); }
  [[nodiscard]] bool awaits_redirects() const { return !redirected_.empty(); }
  [[nodiscard]] bool takes_redirects() const { return inbox_ != nullptr; }
  /// The client has been told that a call without a reply has been passed on.
  [[nodiscard]] bool has_batched() const { return has_batched_; }
  /// The library has no reply of ours left to send.
  [[nodiscard]] bool is_idle() const { return exchanges_.in_use() == 0; }

 private:
  /// One call, until its reply has been sent.
  struct Exchange : Outgoing {
    /// Null for another connection's redirect, and once the reply is with the library.
    rpcrdma_request* request = nullptr;
    Xid xid{};
    /// On `arrived_`, `overtaken_`, `started_` or `redirected_`.
    ListHook stage;
    SetHook by_xid;
    XidLocks::Lock lock;
    /// Set if a resend of the call must not simply run again.
    std::optional<CallKey> key;
    std::shared_ptr<Redirect> redirect;

    iovec piece{};
    std::shared_ptr<BorrowedCall> borrowed;
    Time deadline;
    /// A reply that came before all of the call was written.
    Record early;

    // What the reply lies in while the library sends it.
    RequestsToStream* owner = nullptr;
    BufferBudget::Charge charge;
    std::unique_ptr<DirectReply> direct_reply;
  };
  using Exchanges = List<Exchange, &Exchange::stage>;

  void start_arrived();
  bool lock_xid(Exchange& exchange);
  void start(Exchange& exchange);
  bool handle_resend(Exchange& exchange);
  void pass_on(Exchange& exchange, Bytes message);
  void take_redirects();
  void collect_redirected();

  Exchange* take_awaited(Xid xid);
  void answer(Exchange& exchange, Record record);
  void keep_reply(const Exchange& exchange, std::span<const iovec> pieces) noexcept;
  void send_reply(Exchange& exchange, std::span<const iovec> pieces, Buffer buffer);
  /// Leaves `exchange` without a request, and returns what it had.
  static rpcrdma_request* end_call(Exchange& exchange);
  void drop(Exchange& exchange);
  void drop_all(Exchanges& exchanges);
  void recycle(Exchange& exchange);

  Relay& relay_;
  Origin origin_;
  ReplyCache::Client cache_;
  /// From the first reply under RPCSEC_GSS, until redirects are refused.
  std::shared_ptr<RedirectInbox> inbox_;
  bool refuses_redirects_ = false;
  bool has_batched_ = false;
  bool keeps_to_socket_ = false;

  Recycler<Exchange> exchanges_;
  /// Not started yet, in order. The first may be waiting for its XID.
  Exchanges arrived_;
  /// Waiting for their XIDs, while later calls go ahead.
  Exchanges overtaken_;
  /// With the writer or written, the oldest first.
  Exchanges started_;
  /// On the streams of other relays.
  Exchanges redirected_;
  /// Those of `started_` that have been written, or have taken the bypass.
  SortedSet<Exchange, &Exchange::by_xid, &Exchange::xid> awaited_;
};

}  // namespace rpcrdma::relay
