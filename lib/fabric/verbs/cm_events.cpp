#include "fabric/verbs/cm_events.hpp"

#include <fmt/format.h>

#include "base/bytes.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

/// `status` is a reason of InfiniBand's connection manager, or on iWARP a negative errno value.
Error error_of_rejection(int status) {
  constexpr int invalid_service_id = 8;
  constexpr int stale_connection = 10;
  constexpr int consumer_defined = 28;
  if (status == invalid_service_id || status == -ECONNREFUSED) {
    return Error(Errc::refused);
  }
  if (status == stale_connection) {
    return {Errc{ESTALE},
            "the server's host still had a connection from this queue pair number, as after a "
            "crash of this host; if that goes on, check whether two adapters have the same GUID"};
  }
  if (status <= 0 || status == consumer_defined) {
    return Error(Errc::rejected);
  }
  return {Errc::rejected,
          fmt::format("the peer's kernel rejected the connection, with reason {} of "
                      "InfiniBand's connection manager",
                      status)};
}

}  // namespace

Error error_of_call(int number) {
  const bool no_device = number == ENODEV || number == EADDRNOTAVAIL;
  return Error(no_device ? Errc::no_device : static_cast<Errc>(number));
}

Error error_of(const rdma_cm_event& event) {
  switch (event.event) {
    case RDMA_CM_EVENT_DISCONNECTED:
      return {Errc::connection_lost, "the peer closed the connection"};
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
      return {Errc::connection_lost, "the RDMA device was removed"};
    case RDMA_CM_EVENT_ADDR_CHANGE:
      return {Errc::connection_lost, "the hardware address of the RDMA device changed"};
    case RDMA_CM_EVENT_REJECTED:
      return error_of_rejection(event.status);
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

std::vector<std::byte> private_data_of(const rdma_cm_event& event) {
  const rdma_conn_param& parameters = event.param.conn;
  if (parameters.private_data == nullptr) {
    return {};
  }
  const Bytes bytes(static_cast<const std::byte*>(parameters.private_data),
                    parameters.private_data_len);
  return {bytes.begin(), bytes.end()};
}

}  // namespace rpcrdma::fabric::verbs
