#include "memory/buffer_pool.hpp"

#include <algorithm>

namespace rpcrdma::memory {

std::size_t BufferPool::slab_size_for(std::size_t buffer_size) {
  return std::max<std::size_t>(2, 64 * kib / buffer_size) * buffer_size;
}

[[gnu::noinline]] Errc BufferPool::grow(Need need) {
  if (need == Need::optional && !registrar_.can_spare(slab_size())) {
    return Registrar::try_later;
  }
  std::list<Slab> fresh;
  Slab& slab = fresh.emplace_back(slab_size());
  if (const Errc why = registrar_.register_lasting(slab.pages.bytes(), slab.registration);
      why != Errc{}) {
    return why;
  }
  slab.slots.reserve(slab_size() / buffer_size_);
  for (std::size_t at = 0; at < slab_size(); at += buffer_size_) {
    slab.slots.push_back({slab.pages.bytes().subspan(at, buffer_size_), &slab, this});
    idle_.push_front(slab.slots.back());
  }
  slabs_.splice(slabs_.end(), fresh);
  return {};
}

void BufferPool::trim() {
  if (std::exchange(gets_at_trim_, gets_) != gets_) {
    return;
  }
  gets_when_shrunk_ = gets_;
  for (auto slab = slabs_.begin(); slab != slabs_.end() && slabs_.size() > 1;) {
    const auto is_its = [&slab](const Slot& slot) { return slot.slab == &*slab; };
    // Some buffer has to stay idle: those that are out may wait for a later Send to complete.
    if (std::count_if(idle_.begin(), idle_.end(), is_its) == std::ssize(slab->slots) &&
        idle_.size() > slab->slots.size()) {
      idle_.remove_if(is_its);
      slab = slabs_.erase(slab);
    } else {
      ++slab;
    }
  }
}

Errc BufferPool::attach(std::size_t buffer_size) {
  buffer_size_ = buffer_size;
  for (Slab& slab : slabs_) {
    if (const Errc why = registrar_.register_lasting(slab.pages.bytes(), slab.registration);
        why != Errc{}) {
      return why;
    }
  }
  return reserve(Need::vital);
}

void BufferPool::detach() {
  if (gets_ == puts_) {
    idle_.clear();
    slabs_.clear();
  }
  for (Slab& slab : slabs_) {
    slab.registration = {};
  }
}

}  // namespace rpcrdma::memory
