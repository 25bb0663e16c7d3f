#pragma once

#include <list>
#include <vector>

#include "base/list.hpp"
#include "memory/pages.hpp"
#include "memory/registrar.hpp"

namespace rpcrdma::memory {

/// Equal buffers for Sends or Receives. It grows by slabs, each registered once per connection.
class BufferPool : Immovable {
  struct Slab;

 public:
  struct Slot {
    MutableBytes bytes;
    Slab* slab;
    BufferPool* pool;
    FifoHook hook{};
    /// For the queue that has it.
    std::uint64_t position = 0;

    [[nodiscard]] const fabric::Region* region() const { return slab->registration.region.get(); }
  };

  struct Return {
    void operator()(Slot* slot) const { slot->pool->put(*slot); }
  };
  /// Goes back to its pool by itself, and may outlive the fabric's connection.
  using Buffer = std::unique_ptr<Slot, Return>;
  /// Buffers that the fabric has, oldest first. Each has to be put() back.
  using Queue = Fifo<Slot, &Slot::hook>;

  explicit BufferPool(Registrar& registrar) : registrar_(registrar) {}

  /// Whether work would stop without another buffer, or only have to wait for one.
  enum class Need : bool { optional, vital };

  /// Sees to it that get() has a buffer.
  Errc reserve(Need need) { return idle_.empty() ? grow(need) : Errc{}; }
  Slot& get() {
    ++gets_;
    Slot& slot = idle_.front();
    idle_.pop_front();
    return slot;
  }
  void put(Slot& slot) noexcept {
    idle_.push_front(slot);
    ++puts_;
  }
  void put(Queue& queue) noexcept {
    queue.clear_and_dispose([this](Slot* slot) { put(*slot); });
  }
  [[nodiscard]] bool exhausted() const { return idle_.empty(); }
  static std::size_t slab_size_for(std::size_t buffer_size);
  [[nodiscard]] std::size_t slab_size() const { return slab_size_for(buffer_size_); }
  [[nodiscard]] std::uint64_t gets() const { return gets_; }
  [[nodiscard]] std::uint64_t puts() const { return puts_; }

  /// If no buffer has been asked for since the last call, frees the slabs that have none out,
  /// down to one.
  void trim();
  [[nodiscard]] bool has_grown() const { return slabs_.size() > 1; }
  [[nodiscard]] bool may_shrink() const { return has_grown() && gets_ != gets_when_shrunk_; }

  /// The fabric's connection has begun, or ended. The size is the same each time.
  Errc attach(std::size_t buffer_size);
  void detach();

 private:
  struct Slab {
    explicit Slab(std::size_t size) : pages(size) {}

    Pages pages;
    Registration registration;
    std::vector<Slot> slots;
  };

  Errc grow(Need need);

  Registrar& registrar_;
  std::size_t buffer_size_ = kib;
  std::list<Slab> slabs_;
  boost::intrusive::slist<Slot, boost::intrusive::member_hook<Slot, FifoHook, &Slot::hook>,
                          boost::intrusive::constant_time_size<false>,
                          boost::intrusive::linear<true>>
      idle_;
  std::uint64_t gets_ = 0;
  std::uint64_t puts_ = 0;
  std::uint64_t gets_at_trim_ = 0;
  std::uint64_t gets_when_shrunk_ = 0;
};

}  // namespace rpcrdma::memory
