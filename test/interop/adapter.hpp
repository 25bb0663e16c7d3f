// Stands between the library and rdma-core, and makes rxe or siw do what only adapters do. It is
// linked into a test, whose definitions of rdma-core's functions come before rdma-core's own.
#pragma once

#include <rdma/rdma_cma.h>

#include <map>
#include <vector>

#include "base/descriptor.hpp"
#include "base/types.hpp"

namespace rpcrdma::test {

/// While one exists, it applies to all that is opened. It is for one thread.
struct Adapter : Immovable {
  struct Queue {
    int vector = 0;
    std::size_t entries = 0;
  };

  struct Pair {
    ibv_qp* qp = nullptr;
    /// How many completions it can cause.
    std::size_t entries = 0;
    ibv_td* thread_domain = nullptr;
  };

  struct EventFiles {
    Descriptor kernels;
    /// Where raise() writes.
    Descriptor pipe;
  };

  Adapter();
  ~Adapter();

  /// Has `context` report an asynchronous event. `element` is a port's number or a queue's address.
  void raise(ibv_context* context, ibv_event_type type, std::uintptr_t element);

  bool resizes_queues = true;
  bool has_thread_domains = false;
  bool relaxes_ordering = true;

  // What exists now. Pairs are in the order of their creation.
  std::map<ibv_cq*, Queue> queues;
  std::vector<Pair> pairs;
  std::map<ibv_pd*, ibv_td*> parent_domains;
  std::size_t thread_domains = 0;

  std::size_t relaxed_regions = 0;
  std::size_t strict_regions = 0;
  std::size_t unacknowledged_events = 0;
  std::map<ibv_context*, EventFiles> event_files;
};

}  // namespace rpcrdma::test
