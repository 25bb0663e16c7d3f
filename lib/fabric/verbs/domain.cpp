#include "fabric/verbs/domain.hpp"

#include "fabric/verbs/credentials.hpp"
#include "fabric/verbs/event_channel.hpp"

namespace rpcrdma::fabric::verbs {

Domain::Domain() : channel(open_channel()) {
  rdma_cm_id* created = nullptr;
  if (without_fork<rdma_create_id>(channel.get(), &created, nullptr, RDMA_PS_TCP) != 0) {
    throw Failure(system_error("cannot create a connection manager id"));
  }
  id.reset(created);
}

Domain::Domain(CmId& accepted) : channel(open_channel()) {
  if (::rdma_migrate_id(accepted.get(), channel.get()) != 0) {
    throw Failure(system_error("cannot accept a connection"));
  }
  id = std::move(accepted);
  file = DeviceFile::of(*id->verbs);
}

bool Domain::bind(const Address& address) {
  sockaddr_storage storage = address.storage();
  if (without_fork<rdma_bind_addr>(id.get(), reinterpret_cast<sockaddr*>(&storage)) != 0) {
    return false;
  }
  if (id->verbs != nullptr) {
    file = DeviceFile::of(*id->verbs);
  }
  return true;
}

void Domain::set_traffic_class(std::optional<std::uint8_t> traffic_class) const {
  if (traffic_class && ::rdma_set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS,
                                         &*traffic_class, sizeof *traffic_class) != 0) {
    throw Failure(system_error("cannot set `traffic_class`"));
  }
}

void Domain::follow_credentials() const noexcept {
  try {
    if (owner == ::getpid() && renew_channel(*id) && on_renewal) {
      on_renewal();
    }
  } catch (const std::exception&) {  // NOLINT(*-empty-catch)
  }
}

CmEvent Domain::next_event() const {
  CmEvent event = read_event(*channel);
  if (!event && errno == EACCES) {
    follow_credentials();
    event = read_event(*channel);
  }
  return event;
}

void Domain::use(std::shared_ptr<ibv_context> context) {
  file = file ? file : DeviceFile::of(*id->verbs);
  // librdmacm takes the context for a queue pair from the id.
  own_context = std::move(context);
  id->verbs = own_context.get();
}

bool Domain::waits_for_port() const {
  ibv_port_attr port{};
  return id->verbs->device->transport_type != IBV_TRANSPORT_IWARP &&
         ibv_query_port(id->verbs, id->port_num, &port) == 0 && port.state == IBV_PORT_DOWN;
}

}  // namespace rpcrdma::fabric::verbs
