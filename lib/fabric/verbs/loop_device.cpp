#include "fabric/verbs/loop_device.hpp"

#include "fabric/verbs/event_channel.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

ibv_device_attr query(ibv_context& context) {
  ibv_device_attr attributes{};
  if (::ibv_query_device(&context, &attributes) != 0) {
    throw Failure(Errc::no_device, "the RDMA device does not answer queries");
  }
  return attributes;
}

/// Null on most providers: in rdma-core 44, only mlx5 has them.
ThreadDomain try_thread_domain(ibv_context& context) {
  const auto no_fork = hold_off_fork();
  ibv_td_init_attr attributes{};
  return ThreadDomain(::ibv_alloc_td(&context, &attributes));
}

/// Null for an event that is not about a queue pair, or does not end it.
const char* cause_in_queue_pair(ibv_event_type type) {
  switch (type) {
    case IBV_EVENT_QP_FATAL:
      return "the RDMA device reported a fatal error on the connection";
    case IBV_EVENT_QP_REQ_ERR:
      return "the peer sent a request that the RDMA device found invalid";
    case IBV_EVENT_QP_ACCESS_ERR:
      return "the peer tried to reach memory that it had no access to";
    default:
      return nullptr;
  }
}

}  // namespace

LoopDevice::Member::Member(std::shared_ptr<LoopDevice> device, std::uint8_t port,
                           std::size_t entries)
    : device_(std::move(device)), entries_(entries), port_(port) {
  device_->poll();  // the queue may be resized, which is quickest while it is empty
  do {
    serial_ = ++device_->last_serial_;
  } while (!device_->members_.try_emplace(serial_, this).second);
  try {
    queue_ = &device_->queues_.reserve(entries);
  } catch (...) {
    device_->members_.erase(serial_);
    throw;
  }
  device_->expect_completions();  // a new queue is not armed
}

LoopDevice::Member::~Member() {
  device_->members_.erase(serial_);
  device_->poll();  // rxe and siw leave the completions of a destroyed queue pair in the queue
  device_->queues_.release(*queue_, entries_);
}

LoopDevice::LoopDevice(LoopDevices& loop, ibv_context& theirs, unsigned vector)
    : loop_(loop),
      is_borrowed_(is_confined()),
      context_(is_borrowed_ ? std::shared_ptr<ibv_context>(std::shared_ptr<void>(), &theirs)
                            : own<DeviceContext>(without_fork<ibv_open_device>(theirs.device),
                                                 "cannot open the RDMA device")),
      attributes_(query(*context_)),
      thread_domain_(try_thread_domain(*context_)),
      queues_(*context_, static_cast<std::size_t>(attributes_.max_cqe), vector) {
  if (!is_borrowed_) {
    set_nonblocking(context_->async_fd);
  }
}

Descriptors LoopDevice::descriptors() const {
  return is_borrowed_ ? Descriptors{queues_.descriptor()}
                      : Descriptors{queues_.descriptor(), context_->async_fd};
}

LoopDevice::~LoopDevice() {  // NOLINT(*-exception-escape): the descriptors always fit
  std::erase(loop_.devices_, this);
  const Descriptors own = descriptors();
  loop_.driver_.stop_watching({own.data(), own.size()});
}

bool LoopDevice::serves(const ibv_device& device) {
  if (context_->device != &device || opener_ != ::getpid()) {
    return false;
  }
  take_events();  // those that are older than the new connection must not end it
  return !has_failed_;
}

ProtectionDomain LoopDevice::single_threaded(ibv_pd& pd) const {
  ibv_parent_domain_init_attr attributes{};
  attributes.pd = &pd;
  attributes.td = thread_domain_.get();
  return ProtectionDomain(thread_domain_ ? ::ibv_alloc_parent_domain(context_.get(), &attributes)
                                         : nullptr);
}

bool LoopDevice::poll() {
  const bool found = queues_.drain([this](const ibv_wc& completion) {
    const auto member = members_.find(static_cast<std::uint32_t>(completion.wr_id >> 32));
    if (member != members_.end()) {
      member->second->complete(completion);
    }
  });
  report_failed_queues();
  return found;
}

void LoopDevice::signalled(int descriptor) {
  if (descriptor == queues_.descriptor()) {
    queues_.take_events();
  } else if (descriptor == context_->async_fd) {
    take_events();
  }
}

void LoopDevice::take_events() {
  // Destroying a queue waits until its events have been acknowledged, so none is kept.
  for (ibv_async_event event{};
       !is_borrowed_ && ::ibv_get_async_event(context_.get(), &event) == 0;) {
    handle(event);
    ::ibv_ack_async_event(&event);
  }
}

void LoopDevice::handle(const ibv_async_event& event) {
  if (const char* cause = cause_in_queue_pair(event.event_type)) {
    const auto serial = reinterpret_cast<std::uintptr_t>(event.element.qp->qp_context);
    fail_members(cause, [serial](const Member& each) { return each.serial_ == serial; });
  } else if (event.event_type == IBV_EVENT_PORT_ERR) {
    fail_members("the port of the RDMA device went down",
                 [&event](const Member& each) { return each.port_ == event.element.port_num; });
  } else if (event.event_type == IBV_EVENT_PORT_ACTIVE) {
    loop_.look_at_ended();
  } else if (event.event_type == IBV_EVENT_CQ_ERR) {
    queues_.on_error(event.element.cq);
    report_failed_queues();
  } else if (event.event_type == IBV_EVENT_DEVICE_FATAL) {
    has_failed_ = true;
    loop_.look_at_ended();
    fail_members("the RDMA device has failed, or is being reset or removed",
                 [](const Member&) { return true; });
  }
}

template <typename Condition>
void LoopDevice::fail_members(const char* cause, Condition is_concerned) {
  for (const auto& [serial, member] : members_) {
    if (is_concerned(*member)) {
      member->fail(cause);
    }
  }
}

void LoopDevice::report_failed_queues() {
  if (queues_.take_failure()) [[unlikely]] {
    fail_members("the completion queue of the RDMA device has failed",
                 [](const Member& each) { return each.queue_->has_failed; });
  }
}

}  // namespace rpcrdma::fabric::verbs
