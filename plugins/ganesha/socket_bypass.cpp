#include "ganesha/socket_bypass.hpp"

#include "base/record_reader.hpp"
#include "ganesha/call_decoder.hpp"
#include "ganesha/encoded_reply.hpp"

namespace rpcrdma::ganesha {
namespace {

/// A keep-alive record has this where a message has its type.
constexpr std::uint32_t keep_alive_type = UINT32_MAX;
constexpr int keep_alives_per_idle_timeout = 16;

/// RPCSEC_GSS works on libntirpc's own buffers.
bool is_plain_nfs(std::uint32_t program, std::uint32_t flavor) {
  constexpr std::uint32_t nfs = 100003;
  return program == nfs && (flavor == AUTH_NONE || flavor == AUTH_SYS);
}

bool has_plain_results(const svc_req& request) {
  const rpc_msg& message = request.rq_msg;
  return is_plain_nfs(message.cb_prog, message.cb_cred.oa_flavor) &&
         message.rm_reply.rp_stat == MSG_ACCEPTED && message.RPCM_ack.ar_stat == SUCCESS &&
         request.rq_auth != nullptr;
}

/// libntirpc closes a transport whose socket has been silent for RPC_Idle_Timeout_S.
void send_keep_alive(int socket) {
  std::array<std::byte, mark_size + 2 * word_size> record{};
  store(record, 0, last_fragment | std::uint32_t{2 * word_size});
  store(record, 2 * word_size, keep_alive_type);
  ::send(socket, record.data(), record.size(), MSG_NOSIGNAL);  // a socket pair takes all or none
}

template <typename Queue>
typename Queue::value_type take_oldest(Queue& queue) {
  typename Queue::value_type oldest;
  if (!queue.empty()) {
    oldest = std::move(queue.front());
    queue.pop_front();
  }
  return oldest;
}

}  // namespace

/// They run on Ganesha's threads. Its version 4 leaves `xp_u1` unused.
struct SocketBypass::Hooks {
  using Operations = struct SVCXPRT::xp_ops;

  static Share* share_of(const SVCXPRT* transport) { return static_cast<Share*>(transport->xp_u1); }

  /// What libntirpc does with a record that it has read.
  static void serve(SVCXPRT* transport, XDR* call) {
    svc_req* request = parameters.alloc_cb(transport, call);
    const xprt_stat outcome = decode(request);
    if (outcome == XPRT_SUSPEND) {
      return;  // svc_resume() does the rest
    }
    if (request->rq_auth != nullptr) {
      SVCAUTH_RELEASE(request);
    }
    XDR_DESTROY(request->rq_xdrs);
    parameters.free_cb(request, outcome);
  }

  static xprt_stat start_call(svc_req* work) {
    SVCXPRT* transport = work->rq_xprt;
    try {
      auto call = (*share_of(transport))->take_call();
      if (XDR* stream = call ? open_for_decoding(std::move(call)) : nullptr) {
        serve(transport, stream);
      }
    } catch (const std::bad_alloc&) {
      SVC_DESTROY(transport);
    }
    SVC_RELEASE(transport, SVC_RELEASE_FLAG_NONE);
    return XPRT_SUSPEND;  // so that libntirpc leaves `work` alone
  }

  static xprt_stat decode(svc_req* request) {
    XDR* stream = request->rq_xdrs;
    if (const Bytes head = std::as_bytes(std::span(stream->x_data, ::xdr_tail_inline(stream)));
        head.size() >= 2 * word_size) {
      try {
        const auto type = load<std::uint32_t>(head, word_size);
        if (type == keep_alive_type ||
            (type == CALL &&
             (*share_of(request->rq_xprt))->skips(Xid{load<std::uint32_t>(head)}))) {
          return XPRT_IDLE;
        }
      } catch (const std::bad_alloc&) {
        SVC_DESTROY(request->rq_xprt);
        return XPRT_DIED;
      }
    }
    return original->xp_decode(request);
  }

  static xprt_stat reply(svc_req* request) {
    if (!has_plain_results(*request)) {
      return original->xp_reply(request);
    }
    try {
      if (auto encoded = encode_reply(*request)) {
        (*share_of(request->rq_xprt))->add_reply(std::move(encoded));
        return XPRT_IDLE;
      }
    } catch (const std::bad_alloc&) {  // NOLINT(*-empty-catch): Ganesha hangs up
    }
    return XPRT_DIED;
  }

  /// SVC_DESTROY runs this while the transport still has a reference.
  static void unlink(SVCXPRT* transport, u_int flags, const char* tag, int line) {
    {
      SocketBypass& bypass = **share_of(transport);
      const std::lock_guard lock(bypass.mutex_);
      bypass.transport_ = nullptr;
    }
    original->xp_unlink(transport, flags, tag, line);
  }

  static xprt_stat free_user_data(SVCXPRT* transport) {
    const std::unique_ptr<Share> share(share_of(transport));
    transport->xp_u1 = nullptr;
    return original->xp_free_user_data != nullptr ? original->xp_free_user_data(transport)
                                                  : XPRT_DESTROYED;
  }

  /// All of libntirpc's connections have one table.
  static Operations* in_place_of(const Operations* theirs) {
    static Operations ours = [theirs] {
      original = theirs;
      Operations table = *theirs;
      table.xp_decode = decode;
      table.xp_reply = reply;
      table.xp_unlink = unlink;
      table.xp_free_user_data = free_user_data;
      return table;
    }();
    return &ours;
  }

  static inline const Operations* original = nullptr;
};

void SocketBypass::install(std::unique_ptr<Share> share, SVCXPRT& transport, int socket,
                           relay::Waker relay) {
  SocketBypass& bypass = **share;
  bypass.socket_ = socket;
  bypass.relay_ = relay;
  bypass.transport_ = bypass.work_.rq_xprt = &transport;
  bypass.work_.rq_resume_cb = Hooks::start_call;
  transport.xp_u1 = share.release();
  transport.xp_ops = Hooks::in_place_of(transport.xp_ops);
}

void SocketBypass::detach() {
  const std::scoped_lock lock(mutex_, relay_mutex_);
  may_skip_ = true;
  is_detached_ = true;
  calls_.clear();
  relay_ = {};
}

void SocketBypass::wake_relay() {
  const std::lock_guard lock(relay_mutex_);
  relay_.wake();
}

// Calls.

std::shared_ptr<relay::BorrowedCall> SocketBypass::queue_call(Bytes call) {
  return is_plain_nfs(load<std::uint32_t>(call, 3 * word_size),
                      load<std::uint32_t>(call, 6 * word_size))
             ? unflushed_.emplace_back(std::make_shared<relay::BorrowedCall>(call))
             : nullptr;
}

void SocketBypass::flush(Time now, bool is_between_records) noexcept {
  if (unflushed_.empty()) {
    return;
  }
  std::unique_lock lock(mutex_);
  calls_.splice(calls_.end(), unflushed_);
  submit_work(std::move(lock));
  if (parameters.idle_timeout > 0 && now >= keep_alive_at_ && is_between_records) {
    send_keep_alive(socket_);
    keep_alive_at_ = now + Duration(std::chrono::seconds(parameters.idle_timeout)) /
                               keep_alives_per_idle_timeout;
  }
}

/// The work has a reference to the transport, which has one to this object.
void SocketBypass::submit_work(std::unique_lock<std::mutex> lock) {
  if (!is_work_submitted_ && !calls_.empty() && transport_ != nullptr) {
    is_work_submitted_ = true;
    SVC_REF(transport_, SVC_REF_FLAG_NONE);
    lock.unlock();
    ::svc_resume(&work_);
  }
}

/// Leaves the next call to another thread. Null if none is to start.
std::shared_ptr<relay::BorrowedCall> SocketBypass::take_call() {
  std::unique_lock lock(mutex_);
  is_work_submitted_ = false;
  auto call = transport_ != nullptr ? take_oldest(calls_) : nullptr;
  submit_work(std::move(lock));
  return call;
}

void SocketBypass::skip_call(Xid xid) noexcept {
  const std::lock_guard lock(mutex_);
  may_skip_ = true;
  try {
    to_skip_.insert(xid);
  } catch (const std::bad_alloc&) {  // NOLINT(*-empty-catch): its XID stays locked while it runs
  }
}

void SocketBypass::admit_call(Xid xid) noexcept {
  const std::lock_guard lock(mutex_);
  to_skip_.erase(xid);
}

bool SocketBypass::skips(Xid xid) {
  if (!may_skip_) {
    return false;
  }
  std::unique_lock lock(mutex_);
  if (!to_skip_.contains(xid)) {
    return is_detached_;
  }
  skipped_.push_back(xid);
  lock.unlock();
  wake_relay();
  return true;
}

std::optional<Xid> SocketBypass::take_skipped() {
  const std::lock_guard lock(mutex_);
  if (skipped_.empty()) {
    return std::nullopt;
  }
  const Xid xid = skipped_.back();
  skipped_.pop_back();
  return xid;
}

// Replies.

void SocketBypass::add_reply(std::unique_ptr<relay::DirectReply> reply) {
  std::unique_lock lock(mutex_);
  replies_.push_back(std::move(reply));
  if (replies_.size() == 1) {
    lock.unlock();
    wake_relay();
  }
}

std::unique_ptr<relay::DirectReply> SocketBypass::take_reply() {
  const std::lock_guard lock(mutex_);
  return take_oldest(replies_);
}

}  // namespace rpcrdma::ganesha
