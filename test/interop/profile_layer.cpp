// For LD_PRELOAD: gives every rxe device the limits and quirks of an adapter. Its settings are:
//
//   RPCRDMA_TEST_PROFILE   a name from profiles.hpp
//   RPCRDMA_TEST_NOTES     a file that gets a line for each connect, each new most of
//                          outstanding Reads, and each fault of the caller
//   RPCRDMA_TEST_STALE     how many connect requests are rejected as stale at first
//   RPCRDMA_TEST_SLOW_MS   how long posting to a send queue takes
//   RPCRDMA_TEST_FAILOVER  if set, each accepted connection hears that its bond has failed over,
//                          and so does the listener, in place of its second request
//   RPCRDMA_TEST_ALONE     if set, libibverbs lists no other device
//   RPCRDMA_TEST_QP_ERRNO  the error with which a connection's queue pair fails to be created
#include <fcntl.h>
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>

#include "base/address.hpp"
#include "base/descriptor.hpp"
#include "interop/interposition.hpp"
#include "interop/profiles.hpp"
#include "memory/pages.hpp"

namespace rpcrdma::test {
namespace {

const char* setting(const std::string& name) {
  return ::secure_getenv(("RPCRDMA_TEST_" + name).c_str());
}

int number_in(const std::string& name) {
  return setting(name) != nullptr ? std::stoi(setting(name)) : 0;
}

const Profile& profile() {
  static const Profile& chosen = profiles.at(static_cast<std::size_t>(
      std::ranges::find(profiles, setting("PROFILE"), &Profile::name) - profiles.begin()));
  return chosen;
}

void note(const std::string& line) {
  if (const char* path = setting("NOTES")) {
    const Descriptor file(::open(path, O_WRONLY | O_APPEND | O_CLOEXEC));
    ::dprintf(file.get(), "%s\n", line.c_str());
  }
}

bool is_imitated(ibv_device* device) {
  return std::string_view(::ibv_get_device_name(device)).starts_with("rxe");
}

template <typename T>
T* fail_with(int error) {
  errno = error;
  return nullptr;
}

/// Memory that the kernel counts against RLIMIT_MEMLOCK, in place of an adapter's queue.
class LockedQueue : Immovable {
 public:
  /// Null, with errno set, if the kernel refuses.
  static std::unique_ptr<LockedQueue> create(ibv_context* context, std::size_t size) {
    auto queue = std::make_unique<LockedQueue>(context, size);
    if (queue->mr_ == nullptr) {
      const int error = errno;
      queue.reset();
      errno = error;
    }
    return queue;
  }

  LockedQueue(ibv_context* context, std::size_t size)
      : pages_(size),
        pd_(::ibv_alloc_pd(context)),
        mr_(theirs<::ibv_reg_mr_iova2>("ibv_reg_mr_iova2", "IBVERBS_1.8")(
            pd_, pages_.bytes().data(), size, 0, IBV_ACCESS_LOCAL_WRITE)) {}
  ~LockedQueue() {
    if (mr_ != nullptr) {
      ::ibv_dereg_mr(mr_);
    }
    ::ibv_dealloc_pd(pd_);
  }

 private:
  memory::Pages pages_;
  ibv_pd* pd_;
  ibv_mr* mr_;
};

// These sizes are mlx5's.

std::size_t bytes_of_completion_queue(int entries) {
  return 64 * std::bit_ceil(static_cast<std::size_t>(entries) + 1);
}

std::size_t bytes_of_queue_pair(const ibv_qp_cap& asked) {
  const std::size_t entry = round_up(192 + round_up(4 + asked.max_inline_data, 16), 64);
  return std::bit_ceil(entry * asked.max_send_wr) +
         16 * std::bit_ceil(std::size_t{asked.max_recv_wr});
}

struct Pair {
  std::uint32_t max_inline = 0;
  int reads_allowed = INT_MAX;
  int reads = 0;
  int most_reads = 0;
};

struct State {
  std::recursive_mutex mutex;
  ibv_context_ops rxe{};
  std::map<const void*, std::unique_ptr<LockedQueue>> locked;
  /// By number.
  std::map<std::uint32_t, Pair> pairs;
  std::set<std::uint32_t> remotely_writable;
  /// What the connect request of each accepted id really said.
  std::map<const rdma_cm_id*, std::uint8_t> reads_allowed;
  int stale_left = number_in("STALE");
  unsigned requests = 0;
};

/// The state, for one thread at a time.
class Locked {
 public:
  State* operator->() const { return &state(); }

 private:
  static State& state() {
    static State& kept = *std::make_unique<State>().release();
    return kept;
  }

  std::unique_lock<std::recursive_mutex> lock_{state().mutex};
};

/// A fault is what the caller could have known better. A provider's whim is none.
int refuse(const char* fault = nullptr) {
  if (fault != nullptr) {
    note(std::string("fault: ") + fault);
  }
  return profile().negates_errors ? -EINVAL : EINVAL;
}

int check_read(const ibv_send_wr& request, Pair& pair) {
  const Locked state;
  const ibv_sge& sink = *request.sg_list;
  if (request.num_sge > profile().read_entries) {
    return refuse("a Read has too many entries");
  }
  if (profile().is_iwarp && sink.length != 0 && !state->remotely_writable.contains(sink.lkey)) {
    return refuse("the sink of a Read lacks remote write access");
  }
  if (pair.reads == pair.reads_allowed) {
    return refuse("more Reads than the peer takes");
  }
  if (++pair.reads > pair.most_reads) {
    note("reads " + std::to_string(pair.most_reads = pair.reads));
  }
  return 0;
}

int check_inline(ibv_send_wr& request, const Pair& pair) {
  const std::uint32_t size = request.sg_list->length;
  if (size > pair.max_inline) {
    return refuse("an inline Send is longer than was granted");
  }
  if (profile().inlining == Inline::overstates && size > profile().inline_size) {
    return refuse();
  }
  request.send_flags &= ~unsigned{IBV_SEND_INLINE};  // rxe's own room may be less
  return 0;
}

/// Returns 0 or the provider's error, and leaves in `request` what rxe is to run.
int check(ibv_send_wr& request, Pair& pair) {
  if (request.num_sge > profile().send_entries) {
    return refuse("a request has too many entries");
  }
  switch (request.opcode) {
    case IBV_WR_RDMA_READ:
      return check_read(request, pair);
    case IBV_WR_RDMA_WRITE:
      return request.sg_list->length == 0 ? refuse("an empty Write, which only siw needs") : 0;
    case IBV_WR_BIND_MW:
      return profile().windows == Windows::bind_is_refused ? refuse() : 0;
    case IBV_WR_LOCAL_INV:
      if (profile().windows == Windows::invalidation_fails) {
        request.invalidate_rkey = 0;
        return 0;
      }
      return profile().windows == Windows::work ? 0 : refuse();
    default:
      if (request.opcode == IBV_WR_SEND_WITH_INV && !profile().sends_invalidate) {
        return refuse();
      }
      return (request.send_flags & IBV_SEND_INLINE) != 0 ? check_inline(request, pair) : 0;
  }
}

int post_send(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** bad) {
  std::this_thread::sleep_for(std::chrono::milliseconds(number_in("SLOW_MS")));
  const Locked state;
  std::vector<ibv_send_wr> taken;
  int error = 0;
  for (*bad = first; *bad != nullptr; *bad = (*bad)->next) {
    ibv_send_wr request = **bad;
    error = check(request, state->pairs.at(qp->qp_num));
    if (error != 0) {
      break;
    }
    taken.push_back(request);
  }
  for (std::size_t i = 0; i < taken.size(); ++i) {
    taken[i].next = i + 1 < taken.size() ? &taken[i + 1] : nullptr;
  }
  ibv_send_wr* unused = nullptr;
  const int result = taken.empty() ? 0 : state->rxe.post_send(qp, taken.data(), &unused);
  return result != 0 ? result : error;
}

int poll_cq(ibv_cq* cq, int room, ibv_wc* completions) {
  constexpr unsigned kernel_with_invalidate = 0x4;
  const Locked state;
  const int count = state->rxe.poll_cq(cq, room, completions);
  for (ibv_wc& each : std::span(completions, static_cast<std::size_t>(std::max(count, 0)))) {
    each.wc_flags = (each.wc_flags & kernel_with_invalidate) != 0 ? IBV_WC_WITH_INV : 0;
    if (each.status == IBV_WC_SUCCESS && each.opcode == IBV_WC_RDMA_READ) {
      --state->pairs[each.qp_num].reads;
    }
  }
  return count;
}

ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) {
  return profile().windows == Windows::none ? fail_with<ibv_mw>(EOPNOTSUPP)
                                            : Locked()->rxe.alloc_mw(pd, type);
}

/// Empty if the provider refuses.
std::optional<std::uint32_t> inline_size_for(std::uint32_t asked) {
  switch (profile().inlining) {
    case Inline::refuses_more:
      return asked <= profile().inline_size ? std::optional(asked) : std::nullopt;
    case Inline::trims:
      return std::min(asked, profile().inline_size);
    case Inline::always_gives:
      return profile().inline_size;
    default:
      return asked;
  }
}

/// Charges the queue that `create` makes, for as long as it exists.
template <typename Create>
auto with_locked(ibv_context* context, std::size_t size, Create create) -> decltype(create()) {
  auto memory = LockedQueue::create(context, size);
  auto* queue = memory ? create() : nullptr;
  if (queue != nullptr) {
    Locked()->locked[queue] = std::move(memory);
  }
  return queue;
}

void rewrite(rdma_cm_event& event) {
  constexpr int stale_connection = 10;
  const Locked state;
  rdma_conn_param& parameters = event.param.conn;
  const auto accepted = state->reads_allowed.find(event.id);
  if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST && setting("FAILOVER") != nullptr &&
      ++state->requests == 2) {
    ::rdma_reject(event.id, nullptr, 0);
    event.event = RDMA_CM_EVENT_ADDR_CHANGE;
  } else if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
    state->reads_allowed[event.id] = parameters.initiator_depth;
    if (profile().read_limit != ReadLimit::in_request) {
      parameters.initiator_depth = static_cast<std::uint8_t>(profile().reads_in);
    }
  } else if (event.event == RDMA_CM_EVENT_ESTABLISHED && accepted != state->reads_allowed.end()) {
    if (profile().read_limit == ReadLimit::when_established) {
      parameters.responder_resources = accepted->second;
    }
    if (setting("FAILOVER") != nullptr) {
      event.event = RDMA_CM_EVENT_ADDR_CHANGE;  // the first Receive tells that it is established
    }
    state->reads_allowed.erase(accepted);
  } else if (event.event == RDMA_CM_EVENT_ESTABLISHED && state->stale_left != 0) {
    --state->stale_left;
    event.event = RDMA_CM_EVENT_REJECTED;
    event.status = stale_connection;
  }
}

bool has_no_address() {
  errno = ENODEV;
  return profile().connections == Connections::no_address;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

ibv_device** ibv_get_device_list(int* num_devices) {
  int count = 0;
  ibv_device** list = theirs<ibv_get_device_list>("ibv_get_device_list", "IBVERBS_1.1")(&count);
  const std::span all(list, static_cast<std::size_t>(count));
  for (ibv_device* each : all) {
    if (is_imitated(each) && profile().is_iwarp) {
      each->transport_type = IBV_TRANSPORT_IWARP;
    }
  }
  if (setting("ALONE") != nullptr) {
    const auto others = std::ranges::remove_if(all, std::not_fn(is_imitated));
    std::ranges::fill(others, nullptr);
    count -= static_cast<int>(others.size());
  }
  if (num_devices != nullptr) {
    *num_devices = count;
  }
  return list;
}

ibv_context* ibv_open_device(ibv_device* device) {
  ibv_context* context = theirs<ibv_open_device>("ibv_open_device", "IBVERBS_1.1")(device);
  if (context != nullptr && is_imitated(device)) {
    Locked()->rxe = context->ops;
    context->ops.post_send = post_send;
    context->ops.poll_cq = poll_cq;
    context->ops.alloc_mw = alloc_mw;
  }
  return context;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  const int result =
      theirs<ibv_query_device>("ibv_query_device", "IBVERBS_1.1")(context, device_attr);
  if (result == 0 && is_imitated(context->device)) {
    device_attr->vendor_id = profile().vendor;
    device_attr->max_sge = std::min(profile().send_entries, profile().receive_entries);
    device_attr->max_sge_rd = profile().read_entries;
    device_attr->max_qp_rd_atom = profile().reads_in;
    device_attr->max_qp_init_rd_atom = profile().reads_out;
  }
  return result;
}

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int comp_vector) {
  const auto create = [&] {
    return theirs<ibv_create_cq>("ibv_create_cq", "IBVERBS_1.1")(context, cqe, cq_context, channel,
                                                                 comp_vector);
  };
  if (!is_imitated(context->device)) {
    return create();
  }
  return profile().connections == Connections::no_completion_queue
             ? fail_with<ibv_cq>(EINVAL)
             : with_locked(context, bytes_of_completion_queue(cqe), create);
}

int ibv_resize_cq(ibv_cq* cq, int cqe) {
  const auto resize = [&] {
    errno = theirs<ibv_resize_cq>("ibv_resize_cq", "IBVERBS_1.1")(cq, cqe);
    return errno == 0 ? cq : nullptr;
  };
  const ibv_cq* resized = is_imitated(cq->context->device)
                              ? with_locked(cq->context, bytes_of_completion_queue(cqe), resize)
                              : resize();
  return resized != nullptr ? 0 : errno;
}

int ibv_destroy_cq(ibv_cq* cq) {
  Locked()->locked.erase(cq);
  return theirs<ibv_destroy_cq>("ibv_destroy_cq", "IBVERBS_1.1")(cq);
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  const auto create = [&] {
    return theirs<ibv_create_qp>("ibv_create_qp", "IBVERBS_1.1")(pd, qp_init_attr);
  };
  if (!is_imitated(pd->context->device)) {
    return create();
  }
  if (profile().connections != Connections::reliable) {
    return fail_with<ibv_qp>(EOPNOTSUPP);
  }
  if (const int error = number_in("QP_ERRNO"); error != 0 && qp_init_attr->qp_context != nullptr) {
    return fail_with<ibv_qp>(error);
  }
  ibv_qp_cap& cap = qp_init_attr->cap;
  const auto inline_size = inline_size_for(cap.max_inline_data);
  if (!inline_size || std::cmp_greater(cap.max_send_sge, profile().send_entries) ||
      std::cmp_greater(cap.max_recv_sge, profile().receive_entries)) {
    return fail_with<ibv_qp>(EINVAL);
  }
  ibv_qp* qp = with_locked(pd->context, bytes_of_queue_pair(cap), create);
  if (qp != nullptr) {
    cap.max_inline_data = *inline_size;
    Locked()->pairs[qp->qp_num] = {.max_inline = *inline_size};
  }
  return qp;
}

int ibv_destroy_qp(ibv_qp* qp) {
  Locked()->locked.erase(qp);
  return theirs<ibv_destroy_qp>("ibv_destroy_qp", "IBVERBS_1.1")(qp);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova,
                         unsigned access) {
  ibv_mr* mr =
      theirs<ibv_reg_mr_iova2>("ibv_reg_mr_iova2", "IBVERBS_1.8")(pd, addr, length, iova, access);
  if (mr != nullptr && (access & IBV_ACCESS_REMOTE_WRITE) != 0) {
    Locked()->remotely_writable.insert(mr->lkey);
  } else if (mr != nullptr) {
    Locked()->remotely_writable.erase(mr->lkey);
  }
  return mr;
}

int rdma_bind_addr(rdma_cm_id* id, sockaddr* addr) {
  if (!Address(addr).is_wildcard() && has_no_address()) {
    return -1;
  }
  return theirs<rdma_bind_addr>("rdma_bind_addr", "RDMACM_1.0")(id, addr);
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int timeout_ms) {
  if (has_no_address()) {
    return -1;
  }
  return theirs<rdma_resolve_addr>("rdma_resolve_addr", "RDMACM_1.0")(id, src_addr, dst_addr,
                                                                      timeout_ms);
}

int rdma_listen(rdma_cm_id* id, int backlog) {
  if (!profile().listens_on_ipv6 && ::rdma_get_local_addr(id)->sa_family == AF_INET6) {
    errno = EAFNOSUPPORT;
    return -1;
  }
  return theirs<rdma_listen>("rdma_listen", "RDMACM_1.0")(id, backlog);
}

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
  note("connect");
  return theirs<rdma_connect>("rdma_connect", "RDMACM_1.0")(id, conn_param);
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
  const Locked state;
  if (is_imitated(id->verbs->device)) {
    const std::uint8_t allowed = state->reads_allowed.at(id);
    state->pairs.at(id->qp != nullptr ? id->qp->qp_num : conn_param->qp_num).reads_allowed =
        allowed;
    conn_param->initiator_depth = std::min(conn_param->initiator_depth, allowed);
  }
  return theirs<rdma_accept>("rdma_accept", "RDMACM_1.0")(id, conn_param);
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  const int result = theirs<rdma_get_cm_event>("rdma_get_cm_event", "RDMACM_1.0")(channel, event);
  if (result == 0 && (*event)->id->verbs != nullptr && is_imitated((*event)->id->verbs->device)) {
    rewrite(**event);
  }
  return result;
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace rpcrdma::test
