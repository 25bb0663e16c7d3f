#include "fabric/verbs/completion_queues.hpp"

namespace rpcrdma::fabric::verbs {

CompletionQueues::CompletionQueues(ibv_context& context, std::size_t max_entries, unsigned vector)
    : channel_(own<CompletionChannel>(::ibv_create_comp_channel(&context),
                                      "cannot create a completion channel")),
      max_entries_(max_entries),
      vector_(
          static_cast<int>(vector % static_cast<unsigned>(std::max(context.num_comp_vectors, 1)))) {
  set_nonblocking(channel_->fd);
}

bool CompletionQueues::grow(Queue& queue, std::size_t needed) const {
  const std::size_t entries = std::min(std::max(needed, 2 * queue.entries), max_entries_);
  if (entries < needed ||
      without_fork<ibv_resize_cq>(queue.cq.get(), static_cast<int>(entries)) != 0) {
    return false;
  }
  queue.entries = entries;
  return true;
}

CompletionQueues::Queue& CompletionQueues::reserve(std::size_t entries) {
  std::size_t total = 0;
  for (Queue& queue : queues_) {
    total += queue.reserved;
    const std::size_t needed = queue.reserved + entries;
    if (!queue.has_failed && (needed <= queue.entries || grow(queue, needed))) {
      queue.reserved = needed;
      return queue;
    }
  }
  // Doubling keeps the queues few. An adapter locks them, so it may have room only for less.
  for (const std::size_t size : {std::clamp(total, entries, max_entries_), entries}) {
    if (Cq cq{without_fork<ibv_create_cq>(channel_->context, static_cast<int>(size), nullptr,
                                          channel_.get(), vector_)}) {
      return queues_.emplace_back(Queue{.cq = std::move(cq), .entries = size, .reserved = entries});
    }
  }
  throw Failure(system_error("cannot create a completion queue"));
}

void CompletionQueues::release(Queue& queue, std::size_t entries) {
  queue.reserved -= entries;
  queues_.remove_if([](const Queue& each) { return each.reserved == 0; });
}

std::size_t CompletionQueues::poll(Queue& queue) {
  const int count = ::ibv_poll_cq(queue.cq.get(), static_cast<int>(batch_.size()), batch_.data());
  if (count < 0) [[unlikely]] {
    fail(queue);
    return 0;
  }
  return static_cast<std::size_t>(count);
}

bool CompletionQueues::arm() {
  bool were_armed = true;
  for (Queue& queue : queues_) {
    if (!std::exchange(queue.is_armed, true)) {
      were_armed = false;
      if (::ibv_req_notify_cq(queue.cq.get(), 0) != 0) {
        fail(queue);
      }
    }
  }
  return were_armed;
}

void CompletionQueues::take_events() {
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  // Each arming raises one event at most, so a lone queue takes one read.
  while (std::ranges::any_of(queues_, &Queue::is_armed) &&
         ::ibv_get_cq_event(channel_.get(), &cq, &context) == 0) {
    ::ibv_ack_cq_events(cq, 1);
    for (Queue& queue : queues_) {
      queue.is_armed &= queue.cq.get() != cq;
    }
  }
}

void CompletionQueues::on_error(const ibv_cq* cq) {
  for (Queue& queue : queues_) {
    if (queue.cq.get() == cq) {
      fail(queue);
    }
  }
}

void CompletionQueues::fail(Queue& queue) {
  has_new_failure_ |= !std::exchange(queue.has_failed, true);
}

}  // namespace rpcrdma::fabric::verbs
