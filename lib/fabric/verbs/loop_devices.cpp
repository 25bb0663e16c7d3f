#include <unistd.h>

#include <atomic>

#include "fabric/verbs/device_endpoint.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

/// The loops of a process take the vectors in turn, and processes begin at different ones.
unsigned next_vector() {
  static constinit std::atomic<unsigned> loops{0};
  return static_cast<unsigned>(::getpid()) + loops++;
}

bool hears_of_removal(Domain& domain) {
  while (const CmEvent event = domain.next_event()) {
    if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
      return true;
    }
  }
  return false;
}

}  // namespace

LoopDevices::~LoopDevices() {
  for (const Ended& each : ended_) {
    each.domain->on_renewal = nullptr;
  }
}

bool LoopDevices::adopt(Endpoint& endpoint, Hooks hooks) {
  auto* ours = dynamic_cast<DeviceEndpoint*>(&endpoint);
  if (ours != nullptr) {
    ours->join(*this, std::move(hooks));
  }
  return ours != nullptr;
}

std::shared_ptr<LoopDevice> LoopDevices::open(ibv_context& theirs) {
  for (LoopDevice* each : devices_) {
    if (each->serves(*theirs.device)) {
      return each->shared_from_this();
    }
  }
  vector_ = vector_ ? *vector_ : next_vector();
  auto opened = std::make_shared<LoopDevice>(*this, theirs, *vector_);
  devices_.push_back(opened.get());
  const Descriptors descriptors = opened->descriptors();
  driver_.start_watching({descriptors.data(), descriptors.size()});
  return opened;
}

void LoopDevices::disconnect_later(std::shared_ptr<LoopDevice> device,
                                   std::shared_ptr<Domain> domain) noexcept {
  try {
    const std::array descriptors{domain->channel->fd};
    ended_.push_back({std::move(domain), std::move(device)});
    look_at_ended();  // the port may be up already
    driver_.start_watching(descriptors);
    ended_.back().domain->on_renewal = [this, descriptors] {
      driver_.stop_watching(descriptors);
      driver_.start_watching(descriptors);
    };
  } catch (const std::exception&) {  // NOLINT(*-empty-catch): destroying the id disconnects too
  }
}

void LoopDevices::look_at_ended() {
  has_news_for_ended_ = true;
  driver_.poll_soon();
}

void LoopDevices::disconnect_ended() {
  has_news_for_ended_ = false;
  std::erase_if(ended_, [this](const Ended& each) {
    if (!hears_of_removal(*each.domain) && each.domain->waits_for_port()) {
      return false;
    }
    each.domain->on_renewal = nullptr;
    ::rdma_disconnect(each.domain->id.get());
    driver_.stop_watching(std::array{each.domain->channel->fd});
    return true;
  });
}

bool LoopDevices::poll() {
  if (has_news_for_ended_) [[unlikely]] {
    disconnect_ended();
  }
  bool found = false;
  for (LoopDevice* device : devices_) {
    found |= device->poll();
  }
  return found;
}

bool LoopDevices::arm() {
  bool were_armed = !has_news_for_ended_;
  for (LoopDevice* device : devices_) {
    were_armed &= device->arm();
  }
  return were_armed;
}

void LoopDevices::signalled(int descriptor) {
  for (LoopDevice* device : devices_) {
    device->signalled(descriptor);
  }
  has_news_for_ended_ |= std::ranges::any_of(
      ended_, [descriptor](const Ended& each) { return each.domain->channel->fd == descriptor; });
}

}  // namespace rpcrdma::fabric::verbs
