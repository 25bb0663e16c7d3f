#include "memory/bounce.hpp"

#include "base/page_size.hpp"

namespace rpcrdma::memory {
namespace {

/// Below this, a copy costs less than a segment of its own.
constexpr std::size_t worth_a_segment = 512;

BulkPool::Memory* block_holding(Bytes piece, Homes homes) {
  for (BulkPool::Memory* block : {homes.staged, homes.request}) {
    if (block != nullptr && contains(block->bytes(), piece)) {
      return block;
    }
  }
  return nullptr;
}

}  // namespace

void Bouncer::attach(const fabric::Properties& fabric) {
  worth_moving_in_place_ = fabric.registers ? 64 * kib : 4 * kib;
  // Without windows, a client registers pool memory for each call too.
  pool_stays_registered_ =
      fabric.registers && (fabric.windows || registrar_.role() == Role::server);
  hides_from_fork_ = fabric.hides_from_fork;
}

/// Only pages that the user has announced whole: others may hold anything else of its heap.
bool Bouncer::may_hide_from_fork(Bytes piece) {
  const std::size_t page = page_size();
  const Area* area = registrar_.announced_area(piece);
  return area != nullptr && address_of(area->bytes()) % page == 0 &&
         area->bytes().size() % page == 0;
}

Counter Bouncer::reason_to_bounce(Bytes piece, bool scattered, Registrable registrable) {
  if (policy_ == Policy::on) {
    return &Counters::bounced_forced_bytes;
  }
  if (registrable == Registrable::no || (hides_from_fork_ && !may_hide_from_fork(piece))) {
    return &Counters::bounced_unregistrable_bytes;
  }
  if (scattered) {
    return &Counters::bounced_scattered_bytes;
  }
  if (policy_ == Policy::off ||
      (piece.size() >= worth_a_segment && registrar_.announced_area(piece) != nullptr)) {
    return nullptr;
  }
  if (piece.size() < worth_moving_in_place_) {
    return &Counters::bounced_small_bytes;
  }
  return pool_stays_registered_ && pool_.could_keep(piece.size())
             ? &Counters::bounced_unannounced_bytes
             : nullptr;
}

void Bouncer::stage(const Gather& bytes, Homes homes, Registrable registrable, Payload& out) {
  bool scattered = false;
  const auto reason_for = [&](Bytes piece) -> Counter {
    const bool pooled = !scattered && block_holding(piece, homes) != nullptr;
    return pooled ? nullptr : reason_to_bounce(piece, scattered, registrable);
  };

  // Neighbours that are both copied become one run.
  std::size_t runs = 0;
  std::size_t copied = 0;
  bool copying = false;
  for (const Bytes piece : bytes.pieces()) {
    const bool copy_this = reason_for(piece) != nullptr;
    runs += copy_this && copying ? 0 : 1;
    copied += copy_this ? piece.size() : 0;
    copying = copy_this;
  }
  if (runs > max_segments) {
    scattered = true;
    copied = bytes.size();
  }

  out.clear();
  MutableBytes room;
  if (copied != 0) {
    out.bounce = pool_.get(copied);
    room = out.bounce->bytes();
  }
  for (const Bytes piece : bytes.pieces()) {
    if (const Counter reason = reason_for(piece)) {
      counters_.*reason += piece.size();
      if (out.runs.empty() || out.runs.back().block != out.bounce.get()) {
        out.runs.push_back({room.first(0), out.bounce.get()});
      }
      MutableBytes& run = out.runs.back().bytes;
      run = {run.data(), run.size() + piece.size()};
      room = copy(piece, room);
    } else {
      BulkPool::Memory* block = block_holding(piece, homes);
      if (block != nullptr && block == homes.staged) {
        counters_.bounced_unannounced_bytes += piece.size();
      }
      out.runs.push_back({writable(piece), block});
    }
  }
}

Counter Bouncer::place(MutableBytes wanted, std::size_t size, Registrable registrable,
                       Caller caller, Payload& out) {
  const Counter reason = wanted.empty() ? &Counters::bounced_unannounced_bytes
                                        : reason_to_bounce(wanted.first(size), false, registrable);
  out.clear();
  if (reason != nullptr) {
    out.bounce = pool_.get(size, caller);
    wanted = out.bounce->bytes();
  }
  out.runs.push_back({wanted.first(size), out.bounce.get()});
  return reason;
}

Area* Bouncer::home_of(const Run& run) {
  return run.block != nullptr ? &run.block->area() : registrar_.announced_area(run.bytes);
}

}  // namespace rpcrdma::memory
