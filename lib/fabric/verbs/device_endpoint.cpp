#include "fabric/verbs/device_endpoint.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/page_size.hpp"
#include "fabric/verbs/cm_events.hpp"
#include "fabric/verbs/event_channel.hpp"
#include "fabric/verbs/memory.hpp"
#include "fabric/verbs/siw_socket.hpp"
#include "fabric/verbs/trials.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

constexpr int resolve_timeout_ms = 5000;

/// The fields for it have 8 bits, and their highest value means "the device's limit".
std::uint8_t read_depth(int device_limit) {
  return static_cast<std::uint8_t>(std::clamp(device_limit, 0, 128));
}

bool is_intels_iwarp(const ibv_device& device, const ibv_device_attr& attributes) {
  return device.transport_type == IBV_TRANSPORT_IWARP && attributes.vendor_id == 0x8086;
}

/// In a connect request, irdma and erdma give their own limit on Reads in place of the peer's.
bool hides_peers_read_limit(const ibv_device& device, const ibv_device_attr& attributes) {
  constexpr std::uint32_t alibaba = 0x1ded;
  return is_intels_iwarp(device, attributes) || attributes.vendor_id == alibaba;
}

bool is_out_of_memory(const Error& error) {
  // EPERM is how the kernel refuses when RLIMIT_MEMLOCK is 0.
  return raw(error.code) == ENOMEM || raw(error.code) == EPERM;
}

/// Whether the client has given up its connect request. No event tells that before it is accepted.
bool is_withdrawn(rdma_cm_id& id) {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_INIT;
  int mask = 0;
  return ::rdma_init_qp_attr(&id, &attributes, &mask) != 0 && errno == EINVAL;
}

/// Does what rdma_accept() would do to the queue pair, but with another traffic class.
bool make_ready(rdma_cm_id& id, const rdma_conn_param& parameters, std::uint8_t traffic_class) {
  return std::ranges::all_of(std::array{IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}, [&](auto state) {
    ibv_qp_attr attributes{};
    attributes.qp_state = state;
    int mask = 0;
    if (::rdma_init_qp_attr(&id, &attributes, &mask) != 0) {
      return false;
    }
    attributes.ah_attr.grh.traffic_class = traffic_class;
    attributes.max_dest_rd_atomic = parameters.responder_resources;
    attributes.max_rd_atomic = parameters.initiator_depth;
    errno = ::ibv_modify_qp(id.qp, &attributes, mask);
    return errno == 0;
  });
}

}  // namespace

DeviceEndpoint::DeviceEndpoint(const Address& server, const std::optional<Address>& source,
                               const Config& config)
    : domain_(std::make_shared<Domain>()),
      role_(Role::client),
      state_(State::resolving),
      locked_memory_(config.locked_memory) {
  properties_.fabric = "verbs";
  properties_.peer = server;
  properties_.receive_depth = config.receive_depth;
  domain_->set_traffic_class(config.traffic_class);
  sockaddr_storage from = source.value_or(Address()).storage();
  sockaddr_storage to = server.storage();
  if (without_fork<rdma_resolve_addr>(domain_->id.get(),
                                      source ? reinterpret_cast<sockaddr*>(&from) : nullptr,
                                      reinterpret_cast<sockaddr*>(&to), resolve_timeout_ms) != 0) {
    throw Failure(error_of_call(errno));
  }
}

DeviceEndpoint::DeviceEndpoint(CmId& id, std::vector<std::byte> private_data, std::size_t reads,
                               const Config& config)
    : domain_(std::make_shared<Domain>(id)),
      role_(Role::server),
      state_(State::routed),
      locked_memory_(config.locked_memory),
      traffic_class_(config.traffic_class) {
  properties_.fabric = "verbs";
  properties_.peer = Address(::rdma_get_peer_addr(domain_->id.get())).unmapped();
  properties_.peer_private_data = std::move(private_data);
  properties_.receive_depth = config.receive_depth;
  properties_.max_reads = reads;
}

DeviceEndpoint::~DeviceEndpoint() {
  stop();
  if (owes_disconnect_) {
    loop_->disconnect_later(queues_->device(), domain_);
  }
}

void DeviceEndpoint::join(LoopDevices& loop, LoopDevices::Hooks hooks) {
  if (loop_ == nullptr) {
    loop_ = &loop;
    rouse_ = std::move(hooks.rouse);
    domain_->on_renewal = std::move(hooks.watch_anew);
  }
}

void DeviceEndpoint::prepare() {
  domain_->follow_credentials();
  rdma_cm_id& id = *domain_->id;
  if (role_ == Role::server && is_withdrawn(id)) {
    throw Failure(Errc::connection_lost, "the peer left before the connection was set up");
  }
  if (!is_confined() && !has_reliable_connections(*id.verbs->device)) {
    throw Failure(no_reliable_connections(::ibv_get_device_name(id.verbs->device)));
  }
  const std::shared_ptr<LoopDevice> shared = loop_->open(*id.verbs);
  const ibv_device_attr& device = shared->attributes();
  domain_->use(shared->context());
  // From here on, a port that goes down raises an event.
  ibv_port_attr port{};
  if (ibv_query_port(id.verbs, id.port_num, &port) != 0) {
    throw Failure(Errc::no_device, "the RDMA device does not answer queries");
  }
  if (port.state == IBV_PORT_DOWN) {
    throw Failure(Errc{ENETDOWN}, fmt::format("the port of the RDMA device {} is down",
                                              ::ibv_get_device_name(id.verbs->device)));
  }
  domain_->pd = own<ProtectionDomain>(without_fork<ibv_alloc_pd>(id.verbs),
                                      "cannot allocate a protection domain");

  properties_.device = ::ibv_get_device_name(id.verbs->device);
  properties_.local = Address(::rdma_get_local_addr(&id)).unmapped();
  initiator_depth_ =
      read_depth(std::min(static_cast<int>(properties_.max_reads), device.max_qp_init_rd_atom));
  // One Read at a time is what any peer that offers chunks takes.
  properties_.max_reads = hides_peers_read_limit(*id.verbs->device, device)
                              ? std::min<std::size_t>(initiator_depth_, 1)
                              : initiator_depth_;
  properties_.page_size = page_size();
  properties_.max_transfer = port.max_msg_sz != 0 ? port.max_msg_sz : properties_.max_transfer;
  properties_.windows = role_ == Role::client && has_working_windows(*id.verbs, id);
  // siw places a Read Response with local access alone, so the key that its peer learns is useless.
  properties_.exposes_sinks =
      id.verbs->device->transport_type == IBV_TRANSPORT_IWARP && !is_siw(device);
  properties_.is_software = is_rxe(device) || is_siw(device);
  properties_.sends_invalidate = is_rxe(device);
  // siw lends TCP the pages of a Read Response.
  properties_.keeps_read_pages = is_siw_ = is_siw(device);
  properties_.hides_from_fork = hides_from_fork(*domain_->pd);
  // Only the server reads: callbacks have no chunks.
  responder_resources_ = role_ == Role::client ? read_depth(device.max_qp_rd_atom) : 0;
  if (id.verbs->device->transport_type == IBV_TRANSPORT_IWARP ||
      port.link_layer != IBV_LINK_LAYER_ETHERNET) {
    traffic_class_.reset();
  }
  create_queues(shared);
}

void DeviceEndpoint::create_queues(const std::shared_ptr<LoopDevice>& device) {
  const std::size_t limit = locked_memory_.limit();
  for (const bool has_freed : {false, true}) {
    try {
      queues_.emplace(device, *domain_, properties_, limit, rouse_);
      return;
    } catch (const Failure& failure) {
      if (limit == SIZE_MAX || !is_out_of_memory(failure.error())) {
        throw;
      }
      if (has_freed) {
        throw Failure(Errc::locked_memory,
                      fmt::format("cannot lock the queues of a connection on {}: RLIMIT_MEMLOCK is "
                                  "{} KiB; {}",
                                  properties_.device, limit / kib, how_to_raise_memlock));
      }
      locked_memory_.free_idle();
    }
  }
}

int DeviceEndpoint::accept(rdma_conn_param& parameters) {
  rdma_cm_id& id = *domain_->id;
  if (!traffic_class_) {
    return ::rdma_accept(&id, &parameters);
  }
  // On RoCE the connection manager gives both directions the client's traffic class. librdmacm
  // leaves a queue pair alone that it knows only by its number.
  if (!make_ready(id, parameters, *traffic_class_)) {
    return -1;
  }
  ibv_qp* qp = std::exchange(id.qp, nullptr);
  parameters.qp_num = qp->qp_num;
  const int result = ::rdma_accept(&id, &parameters);
  id.qp = qp;
  return result;
}

void DeviceEndpoint::start(Bytes private_data) {
  rdma_conn_param parameters{};
  parameters.private_data = private_data.data();
  parameters.private_data_len = static_cast<std::uint8_t>(private_data.size());
  parameters.responder_resources = responder_resources_;
  parameters.initiator_depth = initiator_depth_;
  parameters.retry_count = 6;
  parameters.rnr_retry_count = 0;  // credits see to it that a Receive is there
  domain_->follow_credentials();
  if ((role_ == Role::client ? ::rdma_connect(domain_->id.get(), &parameters)
                             : accept(parameters)) != 0) {
    // An iWARP device finds only now that TCP has the port which the connection manager chose.
    end(errno == EADDRNOTAVAIL ? Error(static_cast<Errc>(EADDRINUSE)) : error_of_call(errno));
  }
  state_ = State::started;
}

void DeviceEndpoint::stop() {
  const State was = std::exchange(state_, State::stopped);
  if (was != State::stopped) {
    domain_->on_renewal = nullptr;
    domain_->follow_credentials();
  }
  if (was == State::established && domain_->waits_for_port()) {
    owes_disconnect_ = true;
  } else if (was == State::started || was == State::established) {
    ::rdma_disconnect(domain_->id.get());
  } else if (was != State::stopped && role_ == Role::server) {
    ::rdma_reject(domain_->id.get(), nullptr, 0);
  }
  // On iWARP, disconnecting only begins a graceful close.
  if (was != State::stopped && queues_) {
    queues_->enter_error_state();
  }
}

bool DeviceEndpoint::has_stopped_sending() {
  return !is_siw_ || discard_unsent(properties_.local, properties_.peer.unmapped());
}

void DeviceEndpoint::end(Error why) {
  if (!error_) {
    error_ = std::move(why);
  }
}

std::unique_ptr<Region> DeviceEndpoint::register_memory(MutableBytes bytes, Use use, Errc& why) {
  return MemoryRegion::create(domain_, bytes, use, properties_.windows, why);
}

std::unique_ptr<Window> DeviceEndpoint::create_window() {
  return MemoryWindow::create(*domain_->pd);
}

void DeviceEndpoint::post(std::span<const Receive> receives) {
  if (const int error = error_ || !queues_ ? 0 : queues_->post(receives); error != 0) {
    end({Errc::connection_lost, system_error("the device took no Receive", error).text});
  }
}

void DeviceEndpoint::post(std::span<const Work> chain) {
  if (const int error = error_ || !queues_ ? 0 : queues_->post(chain); error != 0) {
    end({Errc::connection_lost, system_error("the device took no work request", error).text});
  }
}

void DeviceEndpoint::on_established(const rdma_cm_event& event) {
  if (role_ == Role::client) {
    properties_.peer_private_data = private_data_of(event);
  } else if (queues_ &&
             is_intels_iwarp(*domain_->id->verbs->device, queues_->device()->attributes())) {
    // Only now does irdma tell the ORD that it has agreed on, and in this field.
    const std::size_t agreed = std::min(event.param.conn.responder_resources, initiator_depth_);
    properties_.max_reads = std::max(properties_.max_reads, agreed);
  }
  peer_is_ready_ = true;
}

void DeviceEndpoint::handle(const rdma_cm_event& event) {
  switch (event.event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      try {
        domain_->file = DeviceFile::of(*domain_->id->verbs);
      } catch (const std::exception&) {
        end(current_error());
      }
      if (::rdma_resolve_route(domain_->id.get(), resolve_timeout_ms) != 0) {
        end(error_of_call(errno));
      }
      break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      state_ = State::routed;
      break;
    case RDMA_CM_EVENT_ESTABLISHED:
      on_established(event);
      break;
    case RDMA_CM_EVENT_ADDR_CHANGE:
      // A bond has failed over. As in Linux, a client finds its way anew, and a server goes on for
      // as long as the connection works.
      if (role_ == Role::client) {
        end(error_of(event));
      }
      break;
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
    case RDMA_CM_EVENT_CONNECT_ERROR:
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_REJECTED:
    case RDMA_CM_EVENT_DISCONNECTED:
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
      end(error_of(event));
      break;
    default:
      break;
  }
}

void DeviceEndpoint::take_cm_events() {
  while (const CmEvent event = domain_->next_event()) {
    handle(*event);
  }
}

void DeviceEndpoint::catch_up() {
  has_cm_events_ = false;
  take_cm_events();
  if (queues_) {
    queues_->catch_up();
  }
}

std::size_t DeviceEndpoint::poll_queues(std::span<Completion> out) {
  if (state_ == State::established) {
    return queues_->poll(out);
  }
  // A server's first Receive can complete before it hears that the connection is established.
  const std::size_t count = queues_->poll(out.subspan(1));
  if (count == 0 && !peer_is_ready_) {
    return 0;
  }
  state_ = State::established;
  out.front() = {Event::established};
  return count + 1;
}

bool DeviceEndpoint::have_queues_failed() const {
  return queues_ && (queues_->cause() != nullptr ||
                     (queues_->failure() != IBV_WC_SUCCESS && reports_completions()));
}

void DeviceEndpoint::explain_failure() {
  const char* cause = queues_->cause();
  if (const ibv_wc_status status = queues_->failure();
      status != IBV_WC_SUCCESS && status != IBV_WC_WR_FLUSH_ERR) {
    error_ = {Errc::connection_lost,
              fmt::format("{}: {}", cause != nullptr ? cause : "the connection failed",
                          ::ibv_wc_status_str(status))};
  } else if (cause != nullptr) {
    error_ = {Errc::connection_lost, cause};
  } else if (!error_ && queues_->has_lost_bind() && is_rxe(queues_->device()->attributes())) {
    // When rxe resends, it also repeats the binds that follow the lost packet. They fail the second
    // time, and all work is flushed.
    give_up_windows(*domain_->id->verbs->device);
    error_ = {Errc::connection_lost,
              "a packet was lost, which Soft-RoCE does not survive with memory windows; this "
              "process does without them from now on"};
  }
  end({Errc::connection_lost, "the connection was lost"});
}

std::size_t DeviceEndpoint::poll(std::span<Completion> out) {
  if (state_ == State::stopped) {
    return 0;
  }
  // After a failure, the other reports may know why; and what completed before it still counts.
  if (has_cm_events_ || error_ || have_queues_failed()) [[unlikely]] {
    catch_up();
  }
  if (state_ == State::routed && loop_ != nullptr && !error_) {
    try {
      prepare();
      state_ = State::prepared;
      out.front() = {Event::prepared};
      return 1;
    } catch (const Failure& failure) {
      end(failure.error());
    }
  }

  std::size_t count = 0;
  if (reports_completions()) {
    count = poll_queues(out.first(out.size() - 1));
    if (!queues_->drained()) {
      out[count++] = {Event::progress};
      return count;
    }
  }
  if (have_queues_failed()) [[unlikely]] {
    explain_failure();
  }
  if (error_) {
    stop();
    out[count++] = {Event::closed};
  }
  return count;
}

void DeviceEndpoint::nudge() {
  if (state_ == State::established && !error_) {
    queues_->nudge();
  }
}

bool DeviceEndpoint::arm() {
  return !error_ && state_ != State::routed && !have_queues_failed() &&
         (!reports_completions() || queues_->drained());
}

}  // namespace rpcrdma::fabric::verbs
