#include "memory/registrar.hpp"

#include <fmt/format.h>

namespace rpcrdma::memory {

using fabric::Use;

void Registrar::attach(fabric::Endpoint& endpoint) {
  endpoint_ = &endpoint;
  registers_ = endpoint.properties().registers;
  if (registers_) {
    budget_.measure();
  }
}

void Registrar::detach() {
  waiter.leave();
  if (registers_) {
    budget_.shed(this);
    budget_.measure();
    budget_.wake_waiters();
  }
  endpoint_ = nullptr;
}

Area* Registrar::announced_area(Bytes bytes) {
  const MutableBytes range = announced_.holding(bytes);
  return range.empty() ? nullptr : &areas_.try_emplace(address_of(range), range).first->second;
}

bool Registrar::forget(std::uintptr_t announced) {
  const auto area = areas_.find(announced);
  if (area != areas_.end() && area->second.is_held()) {
    return false;
  }
  areas_.erase(announced);
  return true;
}

Errc Registrar::add(MutableBytes bytes, Use use, std::atomic<std::size_t>& sum, Registration& out) {
  const std::size_t page = endpoint_->properties().page_size;
  Charge charge(sum, round_up(address_of(bytes) % page + bytes.size(), page));
  Errc why{};
  if (auto region = endpoint_->register_memory(bytes, use, why)) {
    out = {std::move(charge), std::move(region)};
    ++counters_.registrations;
  }
  return why;
}

Error Registrar::refuse_connection(std::size_t size) const {
  const std::size_t in_use = budget_.lasting + budget_.uncounted;
  if (!registers_ || budget_.exempt || budget_.lasting == 0 ||
      in_use + size + budget_.chunk_reserve() <= budget_.limit) {
    return {};
  }
  return {Errc::locked_memory,
          fmt::format("turned away: connections lock {} KiB, and {} KiB are kept for their chunks; "
                      "RLIMIT_MEMLOCK is {} KiB; {}",
                      in_use / kib, budget_.chunk_reserve() / kib, budget_.limit / kib,
                      how_to_raise_memlock)};
}

void Registrar::on_locked(std::size_t size) {
  waiter.leave();
  if (role_ == Role::server && size > budget_.largest_chunks) {
    budget_.largest_chunks = size;
  }
}

Errc Registrar::register_lasting(MutableBytes bytes, Registration& out) {
  if (!registers_) {
    return {};
  }
  return shedding(bytes.size(), [&] { return add(bytes, Use::general, budget_.lasting, out); });
}

Errc Registrar::lease(MutableBytes bytes, Area* home, Use use, Lease& out) {
  if (!registers_) {
    return {};
  }
  if (home != nullptr && (use == Use::source || use == Use::general)) {
    if (home->hold()) {
      out.area_.reset(home);
      return {};
    }
    if (Registration whole; add(home->bytes(), Use::general, budget_.passing, whole) == Errc{}) {
      budget_.keep(*home, std::move(whole), this);
      out.area_.reset(home);
      return {};
    }
  }
  // Also for an area that is too big or read-only: these bytes alone may still do.
  return add(bytes, use, budget_.passing, out.own_);
}

Error Registrar::failure(Errc code, std::size_t size) const {
  if (code != Errc::locked_memory && code != try_later) {
    return system_error(fmt::format("cannot register {} bytes", size), raw(code));
  }
  return {Errc::locked_memory,
          fmt::format("cannot lock {} KiB beside the {} KiB in use: RLIMIT_MEMLOCK is {} KiB; {}",
                      round_up(size, kib) / kib,
                      (budget_.lasting + budget_.passing + budget_.uncounted) / kib,
                      budget_.limit / kib, how_to_raise_memlock)};
}

bool Registrar::shed() {
  budget_.shed(nullptr);
  return budget_.passing == 0;
}

}  // namespace rpcrdma::memory
