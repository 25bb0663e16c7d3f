#include "fabric/verbs/device_endpoint.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "fabric/verbs/memory.hpp"
#include "fabric/verbs/siw_socket.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

constexpr int resolve_timeout_ms = 5000;

/// The fields for it have 8 bits, and their highest value means "the device's limit".
std::uint8_t read_depth(int device_limit) {
  return static_cast<std::uint8_t>(std::clamp(device_limit, 0, 128));
}

Error error_of_call(int number) {
  const bool no_device = number == ENODEV || number == EADDRNOTAVAIL;
  return Error(no_device ? Errc::no_device : static_cast<Errc>(number));
}

Error error_of(const rdma_cm_event& event) {
  // InfiniBand's reason when nobody listens; iWARP reports an errno value.
  constexpr int invalid_service_id = 8;
  switch (event.event) {
    case RDMA_CM_EVENT_DISCONNECTED:
      return {Errc::connection_lost, "the peer closed the connection"};
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
      return {Errc::connection_lost, "the RDMA device was removed"};
    case RDMA_CM_EVENT_ADDR_CHANGE:
      return {Errc::connection_lost, "the hardware address of the RDMA device changed"};
    case RDMA_CM_EVENT_REJECTED:
      return Error(event.status == invalid_service_id || event.status == -ECONNREFUSED
                       ? Errc::refused
                       : Errc::rejected);
    default:
      break;
  }
  if (event.status == -ENODEV || event.status == -ECONNREFUSED || event.status == -EADDRINUSE) {
    return error_of_call(-event.status);
  }
  const Error cause =
      system_error(::rdma_event_str(event.event), event.status < 0 ? -event.status : EHOSTUNREACH);
  return {static_cast<Errc>(EHOSTUNREACH),
          cause.text + "; check that both hosts have an active RDMA device on this network"};
}

}  // namespace

std::vector<std::byte> private_data_of(const rdma_cm_event& event) {
  const rdma_conn_param& parameters = event.param.conn;
  if (parameters.private_data == nullptr) {
    return {};
  }
  const Bytes bytes(static_cast<const std::byte*>(parameters.private_data),
                    parameters.private_data_len);
  return {bytes.begin(), bytes.end()};
}

DeviceEndpoint::DeviceEndpoint(const Address& server, const std::optional<Address>& source,
                               const Config& config)
    : domain_(std::make_shared<Domain>()), role_(Role::client), state_(State::resolving) {
  properties_.fabric = "verbs";
  properties_.peer = server;
  properties_.receive_depth = config.receive_depth;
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
    : domain_(std::make_shared<Domain>(id)), role_(Role::server), state_(State::routed) {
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
  properties_.max_reads =
      std::min<std::size_t>(properties_.max_reads, read_depth(device.max_qp_init_rd_atom));
  properties_.max_transfer = port.max_msg_sz != 0 ? port.max_msg_sz : properties_.max_transfer;
  // Capability flags speak for the kernel's driver, not for its provider, so we try.
  properties_.windows = role_ == Role::client && create_window() != nullptr;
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
  queues_.emplace(shared, *domain_, properties_, rouse_);
}

void DeviceEndpoint::start(Bytes private_data) {
  rdma_conn_param parameters{};
  parameters.private_data = private_data.data();
  parameters.private_data_len = static_cast<std::uint8_t>(private_data.size());
  parameters.responder_resources = responder_resources_;
  parameters.initiator_depth = static_cast<std::uint8_t>(properties_.max_reads);
  parameters.retry_count = 6;
  parameters.rnr_retry_count = 0;  // credits see to it that a Receive is there
  domain_->follow_credentials();
  rdma_cm_id* id = domain_->id.get();
  if ((role_ == Role::client ? ::rdma_connect(id, &parameters) : ::rdma_accept(id, &parameters)) !=
      0) {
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
      if (role_ == Role::client) {
        properties_.peer_private_data = private_data_of(event);
      }
      peer_is_ready_ = true;
      break;
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
    case RDMA_CM_EVENT_CONNECT_ERROR:
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_REJECTED:
    case RDMA_CM_EVENT_DISCONNECTED:
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
    case RDMA_CM_EVENT_ADDR_CHANGE:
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
