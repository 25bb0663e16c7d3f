// The side of a connection that serves calls: a server's forward channel, a client's backchannel.
//
// A request moves through these lists, each of them in order:
//
//   arrived -> pulling -> ready -> (the handler) -> replying -> sending -> answered
//                                                     ^   v
//                                                     kept
//
// so that requests are handed out as they came, even past unfinished Reads. A credit is granted
// only when a posted Receive stands behind it. A reply that does not fit is kept, if its call asks
// for that, until the caller offers room.
#pragma once

#include "base/recycler.hpp"
#include "protocol/request.hpp"

namespace rpcrdma::protocol {

/// Whether a reply's bytes stay as they are until the request comes out of take_answered().
enum class Lent : bool { no, yes };

class Responder : Immovable {
 public:
  explicit Responder(Resources& resources) : resources_(resources) {}

  Request* take_request();
  /// While this is false, requests wait and none is handed out.
  void set_serving(bool serves) {
    serving_ = serves;
    resources_.needs_review |= !serves;
  }
  /// Those that have been taken get no reply any more, nor RDMA_ERROR.
  void disown_requests() {
    ++generation_;
    disowned_ = true;
  }
  [[nodiscard]] bool owes_replies() const {
    return (handed_out_ != 0 && !disowned_) || !replying_.empty() || !sending_.empty() ||
           !kept_.empty();
  }
  /// Ends the request even if it fails. `staged`, if given, holds pieces of `message`.
  Errc reply(Request& request, const Gather& message, memory::Block staged, Lent lent);
  /// For a request that has run. Unless its caller wants no reply, this is drop().
  void end_without_reply(Request& request);
  void drop(Request& request);
  /// A request whose lent bytes are free again; to be released.
  Request* take_answered() { return take_front(answered_); }
  void release(Request& request);
  /// A client that has given a connection up resends its calls, and the originals must not follow.
  /// A further call could have a reply of any size, so none starts beyond the limits.
  [[nodiscard]] bool is_serving() const {
    return serving_ && !resources_.failure && !resources_.peer_has_left &&
           !resources_.request_quota.is_overdrawn();
  }
  [[nodiscard]] bool has_news() const {
    return (!ready_.empty() && is_serving()) || !answered_.empty();
  }

  void on_call(Arrival arrival);
  /// Answers a header that could not be used with RDMA_ERROR.
  void refuse(const wire::Header& header, wire::ErrorCode code);
  /// Queues the Reads and replies that can go. True if one waits for memory.
  bool transmit();
  [[nodiscard]] bool has_queued() const { return !is_next() || !replying_.empty(); }
  [[nodiscard]] bool has_transfers() const { return !pulling_.empty() || !sending_.empty(); }
  [[nodiscard]] bool has_kept() const { return !kept_.empty(); }
  /// That much time has passed. Frees the replies that nobody has fetched in `stall_timeout`.
  void age_kept(Duration time);
  void on_send_progress();
  /// The fabric has stopped.
  void on_disconnect();

  /// Queues an RDMA Read of no bytes, which the peer has to answer within `stall_timeout`. Its
  /// fabric does that, so it works with any client.
  void read_nothing();
  /// Whether the peer may join the queues for memory; false until it has answered an empty Read,
  /// if that `is_needed`. So peers that have stalled run out of `stall_timeout` all at once, and
  /// not one after another with the memory in their hands.
  bool check_on_peer(bool is_needed);
  /// The first Work that something here is waiting for.
  [[nodiscard]] std::optional<memory::SendQueue::Ticket> oldest_transfer() const;
  [[nodiscard]] bool has_handed_out() const { return handed_out_ != 0; }
  [[nodiscard]] std::size_t requests_held() const { return requests_.in_use(); }

 private:
  using Requests = List<Request, &Request::hook>;

  Request* admit(Xid xid, std::uint32_t credit);
  bool take_credit();
  void take_header(Request& request, Xid xid, std::uint32_t credit) const;
  /// Whether a call that arrives now has none ahead of it.
  [[nodiscard]] bool is_next() const { return arrived_.empty() && pulling_.empty(); }
  void take_chunk_lists(Request& request, const wire::Header& header);
  void queue_or_examine(Request& request);
  /// The longest reply that the call may count on.
  [[nodiscard]] std::size_t room_promised(const Request& request) const;
  bool claim_memory(Request& request);
  bool send_replies();
  Errc pull(Request& request);
  void examine(Request& request);
  /// With the RPC reply for a header that is unsound, or a chunk that is not eligible.
  void reject(Request& request);
  Errc reduce_and_reply(Request& request, const Gather& message, Lent lent);
  void keep_until_offered(Request& request, const Gather& reply);
  bool take_other_than_call(const wire::Header& header);
  void take_room(const wire::Header& header);
  void answer_with_error(Request& request, wire::ErrorCode code);
  /// ERR_CHUNK for the peer, and `why` for the log.
  void refuse_for(Request& request, std::string_view why);
  Gather copy_to_pool(Request& request, const Gather& message);
  /// The credits that the next reply can grant; 0 if it has to wait for memory.
  std::uint32_t back_grant(const Request& request);
  std::uint32_t back_new_grant(const Request& request, std::size_t holding);
  void send(Request& request, std::uint32_t grant);
  void on_sent(const Request& request, std::uint32_t grant);
  void give_back_receive(Request& request);
  void finish(Request& request, Errc outcome);

  Resources& resources_;
  Recycler<Request> requests_;
  Requests arrived_;
  Requests pulling_;
  Requests ready_;
  Requests replying_;
  Requests kept_;
  Requests sending_;
  Requests answered_;
  /// Requests that lie in a receive buffer.
  std::size_t receives_held_ = 0;
  std::uint32_t generation_ = 0;
  std::size_t handed_out_ = 0;
  std::optional<memory::SendQueue::Ticket> empty_read_;
  bool is_checking_ = false;
  bool serving_ = true;
  bool disowned_ = false;
  bool short_of_memory_ = false;
};

}  // namespace rpcrdma::protocol
