#include "memory/registrar.hpp"

#include <fmt/core.h>

namespace rpcrdma::memory {

using fabric::Use;

void Registrar::attach(fabric::Endpoint& endpoint) {
  endpoint_ = &endpoint;
  registers_ = endpoint.properties().registers;
}

void Registrar::detach() {
  if (registers_) {
    budget_.shed(this);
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
  Charge charge(sum, bytes.size());
  Errc why{};
  if (auto region = endpoint_->register_memory(bytes, use, why)) {
    out = {std::move(charge), std::move(region)};
    ++counters_.registrations;
  }
  return why;
}

Errc Registrar::register_lasting(MutableBytes bytes, Registration& out) {
  if (!registers_) {
    return {};
  }
  return within_budget(bytes.size(),
                       [&] { return add(bytes, Use::general, budget_.lasting, out); });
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
          fmt::format("cannot lock {} KiB beside the {} KiB in use: RLIMIT_MEMLOCK is {} KiB; "
                      "raise it with `ulimit -l` or systemd's LimitMEMLOCK=",
                      round_up(size, kib) / kib, (budget_.lasting + budget_.passing) / kib,
                      budget_.limit / kib)};
}

bool Registrar::shed() {
  budget_.shed(nullptr);
  return budget_.passing == 0;
}

}  // namespace rpcrdma::memory
