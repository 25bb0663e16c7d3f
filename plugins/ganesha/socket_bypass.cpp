#include "ganesha/socket_bypass.hpp"

#include "base/record_reader.hpp"
#include "binding/nfs.hpp"
#include "ganesha/call_decoder.hpp"
#include "ganesha/encoded_reply.hpp"

namespace rpcrdma::ganesha {
namespace {

/// A keep-alive record has this where a message has its type.
constexpr std::uint32_t keep_alive_type = UINT32_MAX;
constexpr int keep_alives_per_idle_timeout = 16;

/// Of svc_init_params, whose size depends on the layout.
struct {
  svc_xprt_alloc_fun_t alloc_cb;
  svc_xprt_free_fun_t free_cb;
  std::int32_t idle_timeout;
} parameters;

/// RPCSEC_GSS works on libntirpc's own buffers.
bool is_plain_nfs(std::uint32_t program, std::uint32_t flavor) {
  return program == binding::nfs_program && (flavor == AUTH_NONE || flavor == AUTH_SYS);
}

bool has_plain_results(const svc_req& request) {
  const rpc_msg& message = *layout().message(&request);
  return is_plain_nfs(message.cb_prog, message.cb_cred.oa_flavor) &&
         message.rm_reply.rp_stat == MSG_ACCEPTED && message.RPCM_ack.ar_stat == SUCCESS &&
         layout().is_authenticated(&request);
}

/// libntirpc closes a transport whose socket has been silent for RPC_Idle_Timeout_S.
bool send_keep_alive(int socket) {
  std::array<std::byte, mark_size + 2 * word_size> record{};
  store(record, 0, last_fragment | std::uint32_t{2 * word_size});
  store(record, 2 * word_size, keep_alive_type);
  return ::send(socket, record.data(), record.size(), MSG_NOSIGNAL) > 0;  // all of it, or none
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

/// They run on Ganesha's threads.
struct SocketBypass::Hooks {
  /// False where a thread replies to a call that was suspended.
  static inline thread_local bool is_decoding = false;

  static Share& share_of(const SVCXPRT* transport) {
    return static_cast<Share&>(*transport->xp_ops);
  }

  /// What libntirpc does with a record that it has read.
  static void serve(SVCXPRT* transport, XDR* call) {
    svc_req* request = parameters.alloc_cb(transport, call);
    const xprt_stat outcome = decode(request);
    if (outcome == XPRT_SUSPEND) {
      return;  // svc_resume() does the rest
    }
    layout().release_auth(request);
    XDR_DESTROY(request->rq_xdrs);
    parameters.free_cb(request, outcome);
  }

  static xprt_stat start_call(svc_req* work) {
    SVCXPRT* transport = work->rq_xprt;
    try {
      auto call = share_of(transport).bypass->take_call();
      if (XDR* stream = call ? open_for_decoding(std::move(call), *transport) : nullptr) {
        serve(transport, stream);
      }
    } catch (const std::bad_alloc&) {
      layout().destroy(transport);
    }
    layout().release(transport);
    return XPRT_SUSPEND;  // so that libntirpc leaves `work` alone
  }

  /// Ganesha serves a call within this, unless it suspends the call.
  static xprt_stat decode(svc_req* request) {
    const Share& share = share_of(request->rq_xprt);
    ++share.bypass->running_;
    is_decoding = true;
    const xprt_stat outcome = decode_unless_skipped(share, request);
    is_decoding = false;
    if (outcome != XPRT_SUSPEND) {
      share.bypass->end_call();
    }
    return outcome;
  }

  static xprt_stat decode_unless_skipped(const Share& share, svc_req* request) {
    XDR* stream = request->rq_xdrs;
    if (const Bytes head = std::as_bytes(std::span(stream->x_data, ::xdr_tail_inline(stream)));
        head.size() >= 2 * word_size) {
      try {
        const auto type = load<std::uint32_t>(head, word_size);
        if (type == keep_alive_type) {
          share.bypass->start();
          return XPRT_IDLE;
        }
        if (type == CALL && share.bypass->skips(Xid{load<std::uint32_t>(head)})) {
          return XPRT_IDLE;
        }
      } catch (const std::bad_alloc&) {
        layout().destroy(request->rq_xprt);
        return XPRT_DIED;
      }
    }
    return share.original->xp_decode(request);
  }

  static xprt_stat reply(svc_req* request) {
    const Share& share = share_of(request->rq_xprt);
    const xprt_stat outcome = pass_on_reply(share, request);
    // After a reply that fails, Ganesha may try an error.
    if (!is_decoding && outcome < XPRT_DIED) {
      share.bypass->end_call();
    }
    return outcome;
  }

  static xprt_stat pass_on_reply(const Share& share, svc_req* request) {
    if (!has_plain_results(*request)) {
      return share.original->xp_reply(request);
    }
    try {
      if (auto encoded = encode_reply(*layout().message(request))) {
        share.bypass->add_reply(std::move(encoded));
        return XPRT_IDLE;
      }
    } catch (const std::bad_alloc&) {  // NOLINT(*-empty-catch): Ganesha hangs up
    }
    return XPRT_DIED;
  }

  /// SVC_DESTROY runs this while the transport still has a reference.
  static void unlink(SVCXPRT* transport, u_int flags, const char* tag, int line) {
    const Share& share = share_of(transport);
    {
      const std::lock_guard lock(share.bypass->mutex_);
      share.bypass->transport_ = nullptr;
    }
    share.original->xp_unlink(transport, flags, tag, line);
  }

  static xprt_stat free_user_data(SVCXPRT* transport) {
    const std::unique_ptr<Share> share(&share_of(transport));
    share->bypass->running_ = 0;
    share->bypass->wake_relay();
    transport->xp_ops = share->original;
    const svc_xprt_fun_t theirs = share->original->xp_free_user_data;
    return theirs != nullptr ? theirs(transport) : XPRT_DESTROYED;
  }
};

void SocketBypass::remember(const svc_init_params& given) {
  parameters = {given.alloc_cb, given.free_cb, given.idle_timeout};
}

const char* SocketBypass::obstacle(SVCXPRT& listener) {
  // The bypass rests on how these versions encode READ and decode WRITE.
  if constexpr (NTIRPC_VERSION_MAJOR != 4 && NTIRPC_VERSION_MAJOR != 6) {
    return "the fast route knows only versions 4 and 6";
  }
  XDR stream{};
  svc_req* request = parameters.alloc_cb(&listener, &stream);
  const bool fits = request->rq_xprt == &listener && request->rq_xdrs == &stream &&
                    layout().fits_request(request);
  parameters.free_cb(request, XPRT_IDLE);
  return fits ? nullptr : "Ganesha lays out a request in a way that the module does not know";
}

bool SocketBypass::install(std::unique_ptr<Share> share, SVCXPRT& transport, int socket,
                           relay::Waker relay) {
  SocketBypass& bypass = *share->bypass;
  bypass.socket_ = socket;
  bypass.relay_ = relay;
  bypass.transport_ = bypass.work_.rq_xprt = &transport;
  share->original = transport.xp_ops;
  static_cast<Operations&>(*share) = *transport.xp_ops;
  share->xp_decode = Hooks::decode;
  share->xp_reply = Hooks::reply;
  share->xp_unlink = Hooks::unlink;
  share->xp_free_user_data = Hooks::free_user_data;
  transport.xp_ops = share.release();
  return send_keep_alive(socket);
}

void SocketBypass::start() {
  std::unique_lock lock(mutex_);
  has_started_ = true;
  submit_work(std::move(lock));
}

void SocketBypass::detach() {
  const std::scoped_lock lock(mutex_, relay_mutex_);
  may_skip_ = true;
  is_detached_ = true;
  calls_.clear();
  relay_ = {};
}

void SocketBypass::spare_batched() {
  const std::lock_guard lock(mutex_);
  spares_batched_ = true;
}

bool SocketBypass::is_running_calls() noexcept {
  may_skip_ = true;
  return running_ != 0;
}

void SocketBypass::end_call() {
  if (--running_ == 0 && may_skip_) {
    wake_relay();
  }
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
  if (has_started_ && !is_work_submitted_ && !calls_.empty() && transport_ != nullptr) {
    is_work_submitted_ = true;
    layout().ref(transport_);
    lock.unlock();
    layout().resume(&work_, Hooks::start_call);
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
    return is_detached_ && !spares_batched_;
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
