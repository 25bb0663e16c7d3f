#include "ganesha/shortcut.hpp"

#include "ganesha/encoded_reply.hpp"
#include "ganesha/ntirpc.hpp"

namespace rpcrdma::ganesha {
namespace {

/// A shorter call passes the socket in one piece, for less than a loan costs.
constexpr std::size_t min_lent = 16 * kib;
static_assert(min_lent >= LentCall::min_size);

/// A note is a loan's number and this, where a message has its type.
constexpr std::uint32_t note_type = UINT32_MAX;
using Note = std::array<std::byte, 2 * word_size>;

/// RPCSEC_GSS works on libntirpc's own buffers.
bool is_plain_nfs(std::uint32_t program, std::uint32_t flavor) {
  constexpr std::uint32_t nfs = 100003;
  return program == nfs && (flavor == AUTH_NONE || flavor == AUTH_SYS);
}

bool may_hold_read_data(const svc_req& request) {
  constexpr std::uint32_t nfs3_read = 6;
  constexpr std::uint32_t compound = 1;
  const rpc_msg& message = request.rq_msg;
  return is_plain_nfs(message.cb_prog, message.cb_cred.oa_flavor) &&
         message.cb_proc == (message.cb_vers == 3 ? nfs3_read : compound) &&
         message.rm_reply.rp_stat == MSG_ACCEPTED && message.RPCM_ack.ar_stat == SUCCESS &&
         request.rq_auth != nullptr;
}

}  // namespace

class Shortcut::Loan final : public relay::Loan {
 public:
  Loan(std::shared_ptr<Shortcut> shortcut, Bytes call)
      : shortcut_(std::move(shortcut)), call_(std::make_shared<LentCall>(call)) {
    store(note_, 0, ++shortcut_->last_loan_);
    store(note_, word_size, note_type);
    const std::lock_guard lock(shortcut_->mutex_);
    shortcut_->unclaimed_.emplace(shortcut_->last_loan_, call_);
  }

  ~Loan() override {
    shortcut_->claim(load<std::uint32_t>(note_));
    call_->withdraw();
  }

  [[nodiscard]] Bytes note() const override { return note_; }

 private:
  std::shared_ptr<Shortcut> shortcut_;
  std::shared_ptr<LentCall> call_;
  Note note_{};
};

/// They run on Ganesha's threads. Its version 4 leaves `xp_u1` unused.
struct Shortcut::Hooks {
  using Operations = struct SVCXPRT::xp_ops;

  static Share* share_of(const SVCXPRT* transport) { return static_cast<Share*>(transport->xp_u1); }

  static Bytes head_of(XDR* stream) {
    return std::as_bytes(std::span(stream->x_data, ::xdr_tail_inline(stream)));
  }

  static bool has_type(Bytes record, std::uint32_t type) {
    return record.size() >= sizeof(Note) && load<std::uint32_t>(record, word_size) == type;
  }

  /// A note whose loan is over is no RPC message, so libntirpc ends the connection.
  static xprt_stat decode(svc_req* request) {
    XDR*& stream = request->rq_xdrs;
    Shortcut& shortcut = **share_of(request->rq_xprt);
    try {
      if (const Bytes record = head_of(stream); has_type(record, note_type)) {
        auto call = shortcut.claim(load<std::uint32_t>(record));
        if (XDR* lent = call ? open_for_decoding(std::move(call)) : nullptr) {
          XDR_DESTROY(stream);
          stream = lent;
        }
      }
      if (const Bytes record = head_of(stream);
          has_type(record, CALL) && shortcut.skips(Xid{load<std::uint32_t>(record)})) {
        return XPRT_IDLE;
      }
    } catch (const std::bad_alloc&) {
      SVC_DESTROY(request->rq_xprt);
      return XPRT_DIED;
    }
    return original->xp_decode(request);
  }

  static xprt_stat reply(svc_req* request) {
    if (!may_hold_read_data(*request)) {
      return original->xp_reply(request);
    }
    try {
      if (auto parcel = encode_reply(*request)) {
        (*share_of(request->rq_xprt))->hand_over(std::move(parcel));
        return XPRT_IDLE;
      }
    } catch (const std::bad_alloc&) {  // NOLINT(*-empty-catch): Ganesha hangs up
    }
    return XPRT_DIED;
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
      table.xp_free_user_data = free_user_data;
      return table;
    }();
    return &ours;
  }

  static inline const Operations* original = nullptr;
};

void Shortcut::install(std::unique_ptr<Share> share, svc_xprt& transport, relay::Waker relay) {
  (*share)->relay_ = relay;
  transport.xp_u1 = share.release();
  transport.xp_ops = Hooks::in_place_of(transport.xp_ops);
}

void Shortcut::detach() {
  const std::lock_guard lock(mutex_);
  may_skip_ = true;
  is_detached_ = true;
  relay_ = {};
}

void Shortcut::skip_call(Xid xid) noexcept {
  const std::lock_guard lock(mutex_);
  may_skip_ = true;
  try {
    to_skip_.insert(xid);
  } catch (const std::bad_alloc&) {  // NOLINT(*-empty-catch): its XID stays locked while it runs
  }
}

void Shortcut::admit_call(Xid xid) noexcept {
  const std::lock_guard lock(mutex_);
  to_skip_.erase(xid);
}

bool Shortcut::skips(Xid xid) {
  if (!may_skip_) {
    return false;
  }
  const std::lock_guard lock(mutex_);
  if (!to_skip_.contains(xid)) {
    return is_detached_;
  }
  skipped_.push_back(xid);
  relay_.wake();
  return true;
}

std::optional<Xid> Shortcut::take_skipped() {
  const std::lock_guard lock(mutex_);
  if (skipped_.empty()) {
    return std::nullopt;
  }
  const Xid xid = skipped_.back();
  skipped_.pop_back();
  return xid;
}

std::unique_ptr<relay::Loan> Shortcut::lend(Bytes call) {
  if (call.size() < min_lent || !is_plain_nfs(load<std::uint32_t>(call, 3 * word_size),
                                              load<std::uint32_t>(call, 6 * word_size))) {
    return nullptr;
  }
  return std::make_unique<Loan>(shared_from_this(), call);
}

std::shared_ptr<LentCall> Shortcut::claim(std::uint32_t number) {
  const std::lock_guard lock(mutex_);
  const auto entry = unclaimed_.extract(number);
  return entry ? entry.mapped() : nullptr;
}

void Shortcut::hand_over(std::unique_ptr<relay::Parcel> reply) {
  const std::lock_guard lock(mutex_);
  replies_.push_back(std::move(reply));
  if (replies_.size() == 1) {
    relay_.wake();
  }
}

std::unique_ptr<relay::Parcel> Shortcut::take_reply() {
  const std::lock_guard lock(mutex_);
  if (replies_.empty()) {
    return nullptr;
  }
  auto reply = std::move(replies_.front());
  replies_.pop_front();
  return reply;
}

}  // namespace rpcrdma::ganesha
