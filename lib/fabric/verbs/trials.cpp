#include "fabric/verbs/trials.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>

#include "base/bytes.hpp"
#include "fabric/verbs/objects.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

/// Empty if the trial could not be made.
using Verdict = std::optional<bool>;

/// After a call has failed.
Verdict verdict_of_errno() {
  const bool is_refusal = errno == EOPNOTSUPP || errno == EINVAL || errno == ENOSYS;
  return is_refusal ? Verdict(false) : std::nullopt;
}

struct Verdicts {
  Verdict reliable_connections;
  Verdict windows;
};

/// Runs `action` on the verdicts about `device`, on one thread at a time.
void with_verdicts(ibv_device& device, const std::function<void(Verdicts&)>& action) {
  using ByDevice = std::map<std::pair<std::string, std::uint64_t>, Verdicts>;
  static constinit std::mutex mutex;
  const auto no_fork = hold_off_fork();
  const std::lock_guard lock(mutex);
  // Never destroyed: other threads may go on connecting while the process exits.
  static ByDevice& all = *std::make_unique<ByDevice>().release();
  action(all[{::ibv_get_device_name(&device), ::ibv_get_device_guid(&device)}]);
}

/// Runs `trial` unless there is such a verdict already.
template <typename Trial>
Verdict remembered(ibv_device& device, Verdict Verdicts::* which, Trial trial) {
  Verdict verdict;
  with_verdicts(device, [&](Verdicts& known) {
    verdict = known.*which = (known.*which).has_value() ? known.*which : trial();
  });
  return verdict;
}

/// The smallest reliable queue pair, and what it needs.
struct TrialQueues {
  /// Leaves `qp` null, with errno set, on failure.
  explicit TrialQueues(ibv_context& context)
      : pd(::ibv_alloc_pd(&context)),
        cq(pd ? ::ibv_create_cq(&context, 4, nullptr, nullptr, 0) : nullptr) {
    ibv_qp_init_attr attributes{};
    attributes.send_cq = attributes.recv_cq = cq.get();
    attributes.qp_type = IBV_QPT_RC;
    attributes.cap.max_send_wr = attributes.cap.max_recv_wr = 2;
    attributes.cap.max_send_sge = attributes.cap.max_recv_sge = 1;
    qp.reset(cq ? ::ibv_create_qp(pd.get(), &attributes) : nullptr);
  }

  /// Whether the provider takes `request`, and the device ends it with `expected`.
  [[nodiscard]] bool runs(ibv_send_wr request, ibv_wc_status expected) const {
    // An adapter takes microseconds. rxe has to wait for a thread of the kernel.
    constexpr int max_pauses = 20'000;
    constexpr useconds_t pause_us = 100;
    request.send_flags = IBV_SEND_SIGNALED;
    if (ibv_send_wr* bad = nullptr; ::ibv_post_send(qp.get(), &request, &bad) != 0) {
      return false;
    }
    for (int pauses = 0; pauses < max_pauses; ++pauses) {
      ibv_wc completion{};
      if (const int count = ::ibv_poll_cq(cq.get(), 1, &completion); count != 0) {
        return count == 1 && completion.status == expected;
      }
      ::usleep(pause_us);
    }
    return false;
  }

  ProtectionDomain pd;
  Cq cq;
  Qp qp;
};

/// The way from the port of `id` to that port itself.
std::optional<ibv_ah_attr> path_to_itself(ibv_context& context, const rdma_cm_id& id) {
  ibv_port_attr port{};
  if (ibv_query_port(&context, id.port_num, &port) != 0) {
    return std::nullopt;
  }
  ibv_ah_attr path{};
  path.port_num = id.port_num;
  path.dlid = port.lid;
  path.is_global = 1;
  path.grh.hop_limit = 1;
  const ibv_gid& own = id.route.addr.addr.ibaddr.sgid;
  for (int index = 0; index < std::min(port.gid_tbl_len, UINT8_MAX + 1); ++index) {
    if (::ibv_query_gid(&context, id.port_num, index, &path.grh.dgid) == 0 &&
        std::memcmp(&path.grh.dgid.raw, &own.raw, sizeof own.raw) == 0) {
      path.grh.sgid_index = static_cast<std::uint8_t>(index);
      return path;
    }
  }
  return std::nullopt;
}

bool move(ibv_qp& qp, ibv_qp_state state, ibv_qp_attr attributes = {}, int mask = 0) {
  attributes.qp_state = state;
  return ::ibv_modify_qp(&qp, &attributes, IBV_QP_STATE | mask) == 0;
}

bool initialize(ibv_qp& qp, std::uint8_t port) {
  ibv_qp_attr attributes{};
  attributes.port_num = port;
  return move(qp, IBV_QPS_INIT, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

/// A queue pair runs work only once it is connected. On iWARP that takes a peer.
bool connect_to_itself(ibv_qp& qp, const rdma_cm_id& id) {
  const bool is_iwarp = qp.context->device->transport_type == IBV_TRANSPORT_IWARP;
  const auto path = is_iwarp ? std::nullopt : path_to_itself(*qp.context, id);
  if (!path) {
    return false;
  }
  ibv_qp_attr attributes{};
  attributes.ah_attr = *path;
  attributes.path_mtu = IBV_MTU_256;
  attributes.dest_qp_num = qp.qp_num;
  return move(qp, IBV_QPS_RTR, attributes,
              IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) &&
         move(qp, IBV_QPS_RTS, attributes,
              IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                  IBV_QP_MAX_QP_RD_ATOMIC);
}

Verdict try_windows(ibv_context& context, const rdma_cm_id& id) {
  std::array<std::byte, 8> bytes{};
  const TrialQueues queues(context);
  const Mr mr(queues.qp ? ibv_reg_mr(queues.pd.get(), bytes.data(), bytes.size(),
                                     unsigned{IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND})
                        : nullptr);
  const Mw mw(mr ? ::ibv_alloc_mw(queues.pd.get(), IBV_MW_TYPE_2) : nullptr);
  if (!mw) {
    return verdict_of_errno();
  }
  if (!initialize(*queues.qp, id.port_num)) {
    return std::nullopt;
  }
  // In the error state the device flushes all work, but the provider still judges it.
  const bool is_connected = connect_to_itself(*queues.qp, id);
  if (!is_connected && !move(*queues.qp, IBV_QPS_ERR)) {
    return std::nullopt;
  }
  ibv_send_wr bind{};
  bind.opcode = IBV_WR_BIND_MW;
  bind.bind_mw = {.mw = mw.get(),
                  .rkey = ::ibv_inc_rkey(mw->rkey),
                  .bind_info = {mr.get(), address_of(bytes), bytes.size(), IBV_ACCESS_REMOTE_READ}};
  ibv_send_wr invalidate{};
  invalidate.opcode = IBV_WR_LOCAL_INV;
  invalidate.invalidate_rkey = bind.bind_mw.rkey;
  const ibv_wc_status expected = is_connected ? IBV_WC_SUCCESS : IBV_WC_WR_FLUSH_ERR;
  return queues.runs(bind, expected) && queues.runs(invalidate, expected);
}

}  // namespace

bool has_reliable_connections(ibv_device& device) {
  const auto trial = [&device]() -> Verdict {
    const DeviceContext context(::ibv_open_device(&device));
    if (!context) {
      return std::nullopt;
    }
    const TrialQueues queues(*context);
    return queues.qp ? true : verdict_of_errno();
  };
  return remembered(device, &Verdicts::reliable_connections, trial).value_or(true);
}

Error no_reliable_connections(std::string_view device) {
  return {Errc::no_device,
          fmt::format("the RDMA device {} has no reliable connections (RC), which RPC-over-RDMA "
                      "needs; only the built-in fabric (fabric=iwarp) works on its network",
                      device)};
}

bool has_working_windows(ibv_context& context, const rdma_cm_id& id) {
  const auto trial = [&] { return try_windows(context, id); };
  return remembered(*context.device, &Verdicts::windows, trial).value_or(false);
}

void give_up_windows(ibv_device& device) {
  with_verdicts(device, [](Verdicts& known) { known.windows = false; });
}

}  // namespace rpcrdma::fabric::verbs
