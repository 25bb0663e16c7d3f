// Decides whether a chunk's bytes move in place or through the pool.
#pragma once

#include <boost/container/small_vector.hpp>

#include "base/gather.hpp"
#include "base/options.hpp"
#include "memory/bulk_pool.hpp"

namespace rpcrdma::memory {

/// Every NFS server takes this many segments in a chunk (RFC 8267, section 6.4.2).
inline constexpr std::size_t max_segments = 16;

/// Contiguous bytes that the fabric will move.
struct Run {
  MutableBytes bytes;
  /// The pool block that holds them; null if they are the caller's.
  BulkPool::Memory* block = nullptr;
};

/// The memory behind one chunk, in at most `max_segments` runs.
struct Payload {
  boost::container::small_vector<Run, 2> runs;
  Block bounce;

  void clear() {
    runs.clear();
    bounce.reset();
  }
};

/// Pool blocks that the pieces of a message may lie in already.
struct Homes {
  /// Filled by a caller who had no memory of its own to send from.
  BulkPool::Memory* staged = nullptr;
  /// Holds the request that is being answered.
  BulkPool::Memory* request = nullptr;
};

/// Whether an earlier attempt found that the caller's memory cannot be registered.
enum class Registrable : bool { no, presumably };

class Bouncer {
 public:
  Bouncer(Policy policy, BulkPool& pool, Registrar& registrar, Counters& counters)
      : policy_(policy), pool_(pool), registrar_(registrar), counters_(counters) {}

  void attach(const fabric::Properties& fabric);

  /// Makes `bytes` ready to be moved, copying what has to be.
  void stage(const Gather& bytes, Homes homes, Registrable registrable, Payload& out);

  /// Finds one run of `size` bytes for the peer to fill: `wanted` if it can be, else pool memory.
  /// Returns the counter for what then arrives there, or null if that is no bounce.
  Counter place(MutableBytes wanted, std::size_t size, Registrable registrable, Caller caller,
                Payload& out);

  BulkPool& pool() { return pool_; }
  /// The area whose registration `run` can share, if any.
  Area* home_of(const Run& run);

 private:
  /// The one decision: why to copy this piece of a caller's memory, or null not to.
  Counter reason_to_bounce(Bytes piece, bool scattered, Registrable registrable);
  bool may_hide_from_fork(Bytes piece);

  Policy policy_;
  BulkPool& pool_;
  Registrar& registrar_;
  Counters& counters_;
  std::size_t worth_moving_in_place_ = 0;
  /// A copy through the pool saves a registration.
  bool pool_stays_registered_ = false;
  bool hides_from_fork_ = false;
};

}  // namespace rpcrdma::memory
