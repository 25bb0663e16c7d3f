#include "interop/adapter.hpp"

#include <fcntl.h>
#include <rdma/ib_user_verbs.h>

#include <algorithm>
#include <array>
#include <memory>

#include "interop/interposition.hpp"

namespace rpcrdma::test {
namespace {

Adapter* adapter = nullptr;

void add_thread_domains(verbs_context& context) {
  context.alloc_td = [](ibv_context* owner, ibv_td_init_attr*) {
    ++adapter->thread_domains;
    return std::make_unique<ibv_td>(ibv_td{owner}).release();
  };
  context.dealloc_td = [](ibv_td* td) {
    if (std::ranges::any_of(adapter->parent_domains,
                            [td](const auto& each) { return each.second == td; })) {
      return EBUSY;
    }
    --adapter->thread_domains;
    const std::unique_ptr<ibv_td> owner(td);
    return 0;
  };
  // To the kernel, a parent domain is its protection domain.
  context.alloc_parent_domain = [](ibv_context*, ibv_parent_domain_init_attr* attributes) {
    ibv_pd* parent = std::make_unique<ibv_pd>(*attributes->pd).release();
    adapter->parent_domains[parent] = attributes->td;
    return parent;
  };
}

/// libibverbs then reads our events as it would the kernel's.
void replace_events(ibv_context& context) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) == 0) {
    adapter->event_files[&context] = {Descriptor(std::exchange(context.async_fd, ends[0])),
                                      Descriptor(ends[1])};
  }
}

/// Creating a queue tells the kernel which file its events go to.
template <typename Create>
auto with_kernels_events(ibv_context& context, Create create) {
  const int ours = std::exchange(context.async_fd, adapter->event_files.at(&context).kernels.get());
  const auto result = create();
  context.async_fd = ours;
  return result;
}

}  // namespace

Adapter::Adapter() {
  adapter = this;
}

Adapter::~Adapter() {
  adapter = nullptr;
}

void Adapter::raise(ibv_context* context, ibv_event_type type, std::uintptr_t element) {
  const ib_uverbs_async_event_desc event{.element = element, .event_type = type, .reserved = 0};
  if (::write(event_files.at(context).pipe.get(), &event, sizeof event) == sizeof event) {
    ++unacknowledged_events;
  }
}

extern "C" {

ibv_context* ibv_open_device(ibv_device* device) {
  ibv_context* context = theirs<ibv_open_device>("ibv_open_device", "IBVERBS_1.1")(device);
  if (context != nullptr) {
    replace_events(*context);
    if (adapter->has_thread_domains) {
      add_thread_domains(*verbs_get_ctx(context));
    }
  }
  return context;
}

/// The kernel has not counted our events, so libibverbs must not count their acknowledgements.
void ibv_ack_async_event(ibv_async_event* /*event*/) {
  --adapter->unacknowledged_events;
}

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int comp_vector) {
  ibv_cq* cq = with_kernels_events(*context, [&] {
    return theirs<ibv_create_cq>("ibv_create_cq", "IBVERBS_1.1")(context, cqe, cq_context, channel,
                                                                 comp_vector);
  });
  if (cq != nullptr) {
    adapter->queues[cq] = {comp_vector, static_cast<std::size_t>(cqe)};
  }
  return cq;
}

int ibv_resize_cq(ibv_cq* cq, int cqe) {
  const int result = adapter->resizes_queues
                         ? theirs<ibv_resize_cq>("ibv_resize_cq", "IBVERBS_1.1")(cq, cqe)
                         : EOPNOTSUPP;
  if (result == 0) {
    adapter->queues.at(cq).entries = static_cast<std::size_t>(cqe);
  }
  return result;
}

int ibv_destroy_cq(ibv_cq* cq) {
  const int result = theirs<ibv_destroy_cq>("ibv_destroy_cq", "IBVERBS_1.1")(cq);
  if (result == 0) {
    adapter->queues.erase(cq);
  }
  return result;
}

int ibv_dealloc_pd(ibv_pd* pd) {
  if (!adapter->parent_domains.contains(pd)) {
    return theirs<ibv_dealloc_pd>("ibv_dealloc_pd", "IBVERBS_1.1")(pd);
  }
  if (std::ranges::any_of(adapter->pairs, [pd](const auto& each) { return each.qp->pd == pd; })) {
    return EBUSY;
  }
  adapter->parent_domains.erase(pd);
  const std::unique_ptr<ibv_pd> owner(pd);
  return 0;
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova,
                         unsigned access) {
  const bool is_relaxed = (access & IBV_ACCESS_RELAXED_ORDERING) != 0;
  if (is_relaxed && !adapter->relaxes_ordering) {
    errno = EOPNOTSUPP;
    return nullptr;
  }
  ibv_mr* mr =
      theirs<ibv_reg_mr_iova2>("ibv_reg_mr_iova2", "IBVERBS_1.8")(pd, addr, length, iova, access);
  (is_relaxed ? adapter->relaxed_regions : adapter->strict_regions) += mr != nullptr ? 1 : 0;
  return mr;
}

int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  const std::size_t entries = qp_init_attr->cap.max_send_wr + qp_init_attr->cap.max_recv_wr;
  const int result = with_kernels_events(*id->verbs, [&] {
    return theirs<rdma_create_qp>("rdma_create_qp", "RDMACM_1.0")(id, pd, qp_init_attr);
  });
  if (result == 0) {
    const auto parent = adapter->parent_domains.find(pd);
    adapter->pairs.push_back(
        {id->qp, entries, parent != adapter->parent_domains.end() ? parent->second : nullptr});
  }
  return result;
}

void rdma_destroy_qp(rdma_cm_id* id) {
  std::erase_if(adapter->pairs, [id](const auto& each) { return each.qp == id->qp; });
  theirs<rdma_destroy_qp>("rdma_destroy_qp", "RDMACM_1.0")(id);
}

}  // extern "C"

}  // namespace rpcrdma::test
