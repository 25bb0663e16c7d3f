#pragma once

#include <rpcrdma/transport.h>

#include <list>

#include "base/options.hpp"
#include "memory/pages.hpp"
#include "memory/registrar.hpp"

namespace rpcrdma::memory {

/// Stands for the credentials of a call.
enum class Caller : std::size_t { none = 0 };

/// Memory for chunks. Each connection has its own, so no peer is ever shown another's bytes.
class BulkPool : Immovable {
 public:
  class Memory : public rpcrdma_buffer {
   public:
    Memory(BulkPool& pool, std::size_t capacity, HugePages* huge);

    [[nodiscard]] MutableBytes bytes() const { return area_.bytes(); }
    Area& area() { return area_; }
    /// It is freed when it comes back, and never written to again.
    void retire() { is_retired_ = true; }

   private:
    friend class BulkPool;

    BulkPool& pool_;
    Pages pages_;
    Area area_;
    std::list<Memory>::iterator place_;
    /// Its slack while it is in use, and all of it while it is idle.
    Charge unclaimed_;
    Caller caller_ = Caller::none;
    bool is_retired_ = false;
    bool used_lately_ = true;
  };

  struct Return {
    void operator()(Memory* memory) const { memory->pool_.put(*memory); }
  };
  using Block = std::unique_ptr<Memory, Return>;

  BulkPool(Budget& budget, const Options& options) : budget_(budget), options_(options) {}

  /// At least `size` bytes. For a `caller`, they are zeroes or what it has left there itself.
  /// Throws std::bad_alloc.
  Block get(std::size_t size, Caller caller = Caller::none);

  /// Whether a block of that size can wait here for the next call.
  [[nodiscard]] bool could_keep(std::size_t size) const;

  /// Frees what has been idle since the last call.
  void trim();
  [[nodiscard]] bool owns(const rpcrdma_buffer* buffer) const {
    return buffer != nullptr && &static_cast<const Memory*>(buffer)->pool_ == this;
  }
  [[nodiscard]] bool keeps_any() const { return !idle_.empty(); }
  [[nodiscard]] std::size_t in_use() const { return busy_.size(); }
  [[nodiscard]] std::size_t busy_bytes() const { return busy_bytes_; }
  [[nodiscard]] std::size_t idle_bytes() const { return idle_bytes_; }

 private:
  /// The caller's own block, or else the oldest that another caller has had.
  std::list<Memory>::iterator find_idle(std::size_t least, std::size_t most, Caller caller);
  void put(Memory& memory) noexcept;

  void free_oldest();
  /// Where a new block comes from; null for small pages.
  HugePages* huge_pages_for(std::size_t capacity);
  void release_huge_pages();

  Budget& budget_;
  const Options& options_;
  std::size_t busy_bytes_ = 0;
  std::size_t idle_bytes_ = 0;
  HugePages huge_;
  /// For the part of a huge page that no block has yet.
  Charge huge_slack_;
  std::list<Memory> busy_;
  /// The most recently used first.
  std::list<Memory> idle_;
};

using Block = BulkPool::Block;

}  // namespace rpcrdma::memory
