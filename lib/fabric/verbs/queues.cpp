#include "fabric/verbs/queues.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "fabric/verbs/credentials.hpp"
#include "fabric/verbs/memory.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

/// A failed completion has no valid opcode, so the lower half of its id tells the kinds apart. For
/// Work, that is this flag and the low bits of its number, which counts from 1.
constexpr std::uint32_t work_flag = 1U << 31;
constexpr std::uint32_t receive_id = 0;

/// A bind, a Send and an invalidation for each of 64 calls, and room for the unsignalled.
constexpr std::size_t preferred_send_depth = 224;
/// Well within min_send_depth, so that a queue too full for a call has a completion coming.
constexpr unsigned signal_interval = 16;
/// siw lends TCP the pages of an unsignalled request of this size, and completes later ones while
/// TCP still has them. What we then wrote into the buffer would be sent instead.
constexpr std::size_t min_lent_by_siw = 4 * kib;
/// Room for inline data doubles the size of an adapter's send queue: mlx5 then locks 128 KiB.
/// Below this RLIMIT_MEMLOCK, the buffers need that memory more.
constexpr std::size_t min_lock_limit_for_inline = 2 * mib;
/// A nudge is not Work, but it too has a completion if it is flushed.
constexpr std::size_t max_nudges = 4;

/// rxe passes on the kernel's value of this flag, which means something else on other devices.
constexpr unsigned kernel_with_invalidate = 0x4;

ibv_sge sge_for(Bytes bytes, const Region& region) {
  return {address_of(bytes), static_cast<std::uint32_t>(bytes.size()), raw(region.key())};
}

template <typename Request>
void link(std::vector<Request>& requests) {
  for (std::size_t i = 1; i < requests.size(); ++i) {
    requests[i - 1].next = &requests[i];
  }
}

ibv_qp_init_attr attributes_for(ibv_cq& cq, std::size_t send_depth, std::size_t receive_depth,
                                std::uint32_t inline_size) {
  ibv_qp_init_attr attributes{};
  attributes.send_cq = attributes.recv_cq = &cq;
  attributes.qp_type = IBV_QPT_RC;
  attributes.cap = {.max_send_wr = static_cast<std::uint32_t>(send_depth),
                    .max_recv_wr = static_cast<std::uint32_t>(receive_depth),
                    .max_send_sge = 1,
                    .max_recv_sge = 1,
                    .max_inline_data = inline_size};
  return attributes;
}

/// Lowers the depths to what the device gives, and returns how many completions they can cause.
std::size_t fit_depths(const ibv_device_attr& device, Properties& properties) {
  const auto deepest = static_cast<std::size_t>(
      std::min(device.max_qp_wr, std::max(device.max_cqe - int{max_nudges}, 0) / 2));
  if (deepest < min_send_depth) {
    throw Failure(Errc::no_device,
                  fmt::format("{} has queues of only {} entries, and {} are needed",
                              properties.device, deepest, min_send_depth));
  }
  properties.send_depth = std::min(preferred_send_depth, deepest);
  properties.receive_depth = std::min(properties.receive_depth, deepest);
  return properties.send_depth + properties.receive_depth + max_nudges;
}

}  // namespace

bool can_lock_connection(ibv_device& device, std::size_t receive_depth, MutableBytes pools) {
  const auto no_fork = hold_off_fork();
  const auto is_other_fault = [] { return errno != ENOMEM && errno != EPERM; };
  const DeviceContext context(::ibv_open_device(&device));
  const ProtectionDomain pd(context ? ::ibv_alloc_pd(context.get()) : nullptr);
  const auto entries = static_cast<int>(preferred_send_depth + receive_depth);
  const Cq cq(pd ? ::ibv_create_cq(context.get(), entries, nullptr, nullptr, 0) : nullptr);
  if (!cq) {
    return is_other_fault();
  }
  ibv_qp_init_attr attributes = attributes_for(*cq, preferred_send_depth, receive_depth, 0);
  const Qp qp(::ibv_create_qp(pd.get(), &attributes));
  const Mr mr(
      qp ? ibv_reg_mr(pd.get(), pools.data(), pools.size(), unsigned{IBV_ACCESS_LOCAL_WRITE})
         : nullptr);
  return mr || is_other_fault();
}

bool is_siw(const ibv_device_attr& device) {
  return device.vendor_id == 0x626d74;
}

bool is_rxe(const ibv_device_attr& device) {
  return device.vendor_id == 0xffffff;
}

Queues::Queues(const std::shared_ptr<LoopDevice>& device, Domain& domain, Properties& properties,
               std::size_t lock_limit, std::function<void()> rouse)
    : Member(device, domain.id->port_num, fit_depths(device->attributes(), properties)),
      rouse_(std::move(rouse)),
      parent_domain_(device->single_threaded(*domain.pd)),
      invalidated_flags_(IBV_WC_WITH_INV |
                         (is_rxe(device->attributes()) ? kernel_with_invalidate : 0)),
      is_siw_(is_siw(device->attributes())),
      arrivals_(properties.receive_depth) {
  ibv_pd* pd = parent_domain_ ? parent_domain_.get() : domain.pd.get();
  // No attribute says how much can be sent inline; asking is the only way to find out.
  static constexpr std::array inline_sizes{256U, 96U, 64U, 32U, 0U};
  for (const std::uint32_t inline_size :
       std::span(inline_sizes)
           .last(lock_limit < min_lock_limit_for_inline ? 1 : inline_sizes.size())) {
    ibv_qp_init_attr attributes =
        attributes_for(cq(), properties.send_depth, properties.receive_depth, inline_size);
    // NOLINTNEXTLINE(*-no-int-to-ptr)
    attributes.qp_context = reinterpret_cast<void*>(std::uintptr_t{serial()});
    if (without_fork<rdma_create_qp>(domain.id.get(), pd, &attributes) == 0) {
      qp_.reset(domain.id.get());
      max_inline_ = attributes.cap.max_inline_data;
      return;
    }
  }
  throw Failure(system_error("cannot create a queue pair"));
}

int Queues::post(std::span<const Receive> receives) {
  receives_.assign(receives.size(), {});
  sges_.resize(receives.size());
  for (std::size_t i = 0; i < receives.size(); ++i) {
    sges_[i] = sge_for(receives[i].buffer, *receives[i].region);
    receives_[i] = {
        .wr_id = id_of(receive_id), .next = nullptr, .sg_list = &sges_[i], .num_sge = 1};
  }
  link(receives_);
  ibv_recv_wr* bad = nullptr;
  return std::abs(::ibv_post_recv(qp_->qp, receives_.data(), &bad));  // some providers negate it
}

void Queues::describe(const Work& work, ibv_send_wr& wr, ibv_sge& sge) {
  wr.wr_id = id_of(work_flag | static_cast<std::uint32_t>(++posted_));
  if (work.opcode == Opcode::read) {
    reads_.push_back(posted_);
  }
  const bool would_be_lent = is_siw_ && work.local.size() >= min_lent_by_siw;
  if (work.notify || work.opcode == Opcode::read || would_be_lent ||
      ++unsignalled_ == signal_interval) {
    wr.send_flags = IBV_SEND_SIGNALED;
    unsignalled_ = 0;
  }
  switch (work.opcode) {
    case Opcode::send:
    case Opcode::send_with_invalidate:
      wr.opcode = work.opcode == Opcode::send ? IBV_WR_SEND : IBV_WR_SEND_WITH_INV;
      wr.send_flags |= work.local.size() <= max_inline_ ? IBV_SEND_INLINE : 0;
      // siw looks for it in the second place.
      wr.invalidate_rkey = wr.wr.rdma.rkey = raw(work.handle);
      break;
    case Opcode::write:
    case Opcode::read:
      wr.opcode = work.opcode == Opcode::write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
      wr.wr.rdma = {.remote_addr = work.offset, .rkey = raw(work.handle)};
      break;
    case Opcode::bind_for_read:
    case Opcode::bind_for_write:
      last_bind_ = posted_;
      wr.opcode = IBV_WR_BIND_MW;
      wr.bind_mw.mw = static_cast<MemoryWindow*>(work.window)->get();
      wr.bind_mw.rkey = raw(work.handle);
      wr.bind_mw.bind_info = {.mr = static_cast<const MemoryRegion*>(work.region)->get(),
                              .addr = address_of(work.local),
                              .length = work.local.size(),
                              .mw_access_flags = work.opcode == Opcode::bind_for_read
                                                     ? IBV_ACCESS_REMOTE_READ
                                                     : IBV_ACCESS_REMOTE_WRITE};
      return;
    case Opcode::invalidate:
      wr.opcode = IBV_WR_LOCAL_INV;
      wr.invalidate_rkey = raw(work.handle);
      return;
  }
  sge = work.local.empty() ? ibv_sge{} : sge_for(work.local, *work.region);
  wr.sg_list = &sge;
  wr.num_sge = 1;
}

int Queues::post_send(ibv_send_wr& first) {
  ibv_send_wr* bad = nullptr;
  const int result = std::abs(::ibv_post_send(qp_->qp, &first, &bad));
  // rxe and siw have queued all of it, and failed only to tell the kernel.
  if (result != 0 && bad == nullptr && errno == EACCES) [[unlikely]] {
    return ring_by_ioctl(*qp_->qp, is_siw_ ? RDMA_DRIVER_SIW : RDMA_DRIVER_RXE);
  }
  if (result == EINVAL && bad != nullptr) [[unlikely]] {
    return post_as_plain_sends(*bad);
  }
  return result;
}

/// hns in rdma-core 44 and 45 reports an inline size that it then refuses, and several providers
/// refuse Send With Invalidate. A plain Send does as well as either: its buffer is registered, and
/// the peer invalidates what we have not.
[[gnu::cold, gnu::noinline]] int Queues::post_as_plain_sends(ibv_send_wr& refused) {
  if (refused.opcode == IBV_WR_SEND) {
    max_inline_ = 0;
  }
  for (ibv_send_wr* each = &refused; each != nullptr; each = each->next) {
    each->send_flags &= ~unsigned{IBV_SEND_INLINE};
    each->opcode = each->opcode == IBV_WR_SEND_WITH_INV ? IBV_WR_SEND : each->opcode;
  }
  ibv_send_wr* bad = nullptr;
  return std::abs(::ibv_post_send(qp_->qp, &refused, &bad));
}

int Queues::post(std::span<const Work> chain) {
  sends_.assign(chain.size(), {});  // rxe refuses a bind with anything stray in it
  sges_.resize(chain.size());
  for (std::size_t i = 0; i < chain.size(); ++i) {
    describe(chain[i], sends_[i], sges_[i]);
  }
  link(sends_);
  const int result = chain.empty() ? 0 : post_send(sends_.front());
  // Providers read the window's old key while they post, and leave it to us to store the new one.
  for (const ibv_send_wr& wr : sends_) {
    if (wr.opcode == IBV_WR_BIND_MW) {
      wr.bind_mw.mw->rkey = wr.bind_mw.rkey;
    }
  }
  device()->expect_completions();
  return result;
}

std::uint64_t Queues::number_of(std::uint32_t lower_half) const {
  return posted_ - (posted_ - lower_half) % work_flag;
}

void Queues::complete(const ibv_wc& completion) noexcept {
  const auto id = static_cast<std::uint32_t>(completion.wr_id);
  has_heard_ = has_heard_ || id == receive_id;
  if (completion.status != IBV_WC_SUCCESS) {
    if (failure_ == IBV_WC_SUCCESS || failure_ == IBV_WC_WR_FLUSH_ERR) {
      failure_ = completion.status;
    }
    has_lost_bind_ = has_lost_bind_ || (id != receive_id && number_of(id) == last_bind_);
  } else if (id != receive_id) {
    on_done(number_of(id));
  } else if ((completion.wc_flags & invalidated_flags_) != 0) {
    arrivals_.push_back({completion.byte_len, Handle{completion.invalidated_rkey}});
  } else {
    arrivals_.push_back({completion.byte_len, std::nullopt});
  }
  rouse_();
}

void Queues::fail(const char* cause) noexcept {
  cause_ = cause_ != nullptr ? cause_ : cause;
  rouse_();
}

std::size_t Queues::poll(std::span<Completion> out) {
  std::size_t count = 0;
  if (std::exchange(has_done_more_, false)) {
    out[count++] = {Event::done, done()};
  }
  for (; count != out.size() && !arrivals_.empty(); arrivals_.pop_front()) {
    out[count++] = {Event::received, arrivals_.front().length, arrivals_.front().invalidated};
  }
  return count;
}

void Queues::catch_up() {
  device()->take_events();
  device()->poll();
}

void Queues::nudge() {
  if (!is_siw_ || posted_ == 0 || has_heard_ || nudges_ == max_nudges) {
    return;
  }
  ++nudges_;
  // Linux's siw replies before it listens for FPDUs, and sees an early one only when more come.
  // An empty Write needs no key. It is not Work, so it has no number, and is not signalled.
  ibv_sge nothing{};
  ibv_send_wr wr{};
  wr.wr_id = id_of(receive_id);
  wr.opcode = IBV_WR_RDMA_WRITE;
  wr.wr.rdma.rkey = 1;
  wr.sg_list = &nothing;
  wr.num_sge = 1;
  post_send(wr);
}

void Queues::on_done(std::uint64_t number) {
  if (!reads_.empty() && reads_.front() == number) {
    reads_.pop_front();
  }
  highest_done_ = std::max(highest_done_, number);
  has_done_more_ = true;
}

std::uint64_t Queues::done() const {
  // A completion should vouch for all before it, but siw lets Sends and Writes overtake Reads.
  return reads_.empty() ? highest_done_ : std::min(highest_done_, reads_.front() - 1);
}

void Queues::enter_error_state() {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  ::ibv_modify_qp(qp_->qp, &attributes, IBV_QP_STATE);
}

}  // namespace rpcrdma::fabric::verbs
