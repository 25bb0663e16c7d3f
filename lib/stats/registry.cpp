#include "stats/registry.hpp"

#include <pthread.h>

#include <bit>

#include "base/clock.hpp"
#include "base/uncancellable.hpp"
#include "stats/procedure_table.hpp"

namespace rpcrdma::stats {

/// It is never destroyed, since other threads may go on calling while the process exits.
Registry& Registry::of_process() {
  alignas(Registry) static constinit std::array<std::byte, sizeof(Registry)> storage{};
  static Registry& registry = *new (storage.data()) Registry;
  return registry;
}

const int Registry::fork_handlers_ =
    ::pthread_atfork([] { of_process().mutex_.lock(); }, [] { of_process().mutex_.unlock(); },
                     [] {
                       const Uncancellable uncancellable;
                       of_process().pages_.leave_to_parent();
                       of_process().mutex_.unlock();
                     });

/// Null if the caller has to make one.
void* Registry::Spares::take() {
  if (idle.empty()) {
    idle.reserve(std::bit_ceil(made + 1));
    ++made;
    return nullptr;
  }
  void* spare = idle.back();
  idle.pop_back();
  return spare;
}

void* Registry::make_record() {
  if (unused_.empty()) {
    unused_ = pages_.grow();
  }
  return std::exchange(unused_, unused_.subspan(record_size)).data();
}

void* Registry::take(Kind kind) {
  const std::lock_guard lock(mutex_);
  if (process_ == nullptr) {
    process_ = static_cast<ProcessRecord*>(make_record());
  }
  void* record = records_[raw(kind)].take();
  record = record != nullptr ? record : make_record();
  share_under_lock();
  return record;
}

void Registry::put(Kind kind, void* record) noexcept {
  const std::lock_guard lock(mutex_);
  records_[raw(kind)].idle.push_back(record);
}

ProcedureTable& Registry::take_table() {
  std::unique_lock lock(mutex_);
  void* spare = tables_.take();
  lock.unlock();
  return *(spare != nullptr ? static_cast<ProcedureTable*>(spare)
                            : std::make_unique<ProcedureTable>(*this).release());
}

void Registry::put_table(ProcedureTable& table) noexcept {
  const std::lock_guard lock(mutex_);
  tables_.idle.push_back(&table);
}

void Registry::share() noexcept {
  const std::lock_guard lock(mutex_);
  share_under_lock();
}

void Registry::share_under_lock() noexcept {
  const Uncancellable uncancellable;
  ProcessRecord& process = *process_;
  if (process.head.kind == Kind::blank) {
    revise(process, [&process] {
      process.magic = magic;
      process.format_version = format_version;
      process.pid = ::getpid();
      process.since = read_clock();
    });
  }
  pages_.share();
  process.wanted_size = pages_.size();
}

void Registry::turn_away(Refusal why) noexcept {
  const std::lock_guard lock(mutex_);
  if (process_ != nullptr) {
    ++process_->turned_away[raw(why)];
  }
}

void Registry::note_relay() noexcept {
  const std::lock_guard lock(mutex_);
  process_->is_relay = 1;
}

void Registry::remember(const SocketAddress& peer, const LastError& error) noexcept {
  const std::lock_guard lock(mutex_);
  if (process_->head.kind != Kind::blank && error.time > process_->last_error.time) {
    revise(*process_, [&] {
      process_->last_error_peer = peer;
      process_->last_error = error;
    });
  }
}

}  // namespace rpcrdma::stats
