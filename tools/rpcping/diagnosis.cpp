#include "diagnosis.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "target.hpp"

namespace rpcrdma::rpcping {
namespace {

constexpr std::string_view soft_roce = "`rdma link add rxe0 type rxe netdev INTERFACE`";

bool has_usable_device() {
  return std::ranges::any_of(devices(), [](const auto& each) { return each.obstacle.empty(); });
}

std::string route_advice(const Address& server, const Settings& settings) {
  const auto source = source_for(server, settings.options);
  if (!source) {
    return fmt::format("This host has no route to {}; see `ip route`.", server.host());
  }
  if (has_usable_device() && !is_on_device(*source)) {
    return fmt::format(
        "The route to {} leaves from {}, which is on no RDMA device. Use the server's address on "
        "the RDMA network; `rdma_rpcping --devices` lists this host's.",
        server.host(), source->host());
  }
  return fmt::format("Check that `ping {}` gets through.", server.host());
}

/// Why the built-in fabric was tried, and what it cannot reach.
std::string built_in_advice(const Address& server, const Settings& settings) {
  const std::string_view cause =
      "The server may speak only RoCE or InfiniBand, which the built-in iWARP fabric cannot reach.";
  if (!has_usable_device()) {
    return fmt::format(
        "{} This host has no RDMA device that works (see `rdma_rpcping --devices`); {} adds one "
        "for RoCE.",
        cause, soft_roce);
  }
  return fmt::format("{} {}", cause,
                     settings.options.fabric == FabricChoice::iwarp
                         ? "Try without fabric=iwarp."
                         : route_advice(server, settings));
}

std::string refused_advice(const Address& server, std::string_view fabric,
                           const Settings& settings) {
  std::string advice = fabric == "iwarp"
                           ? built_in_advice(server, settings)
                           : "If the server has no device, it is on the built-in fabric; try "
                             "-o fabric=iwarp.";
  if (settings.program == nfs_program) {
    advice += fmt::format(
        "\nLinux's NFS server listens on RDMA only after `echo rdma {} >/proc/fs/nfsd/portlist`.",
        server.port());
  }
  return advice;
}

}  // namespace

Refusal Refusal::in(const Start& reply) {
  const std::size_t verifier = load<std::uint32_t>(reply, 16);
  if (load<std::uint32_t>(reply, 8) != 0 || verifier > 400) {
    return {};
  }
  const Bytes body = Bytes(reply).subspan(20 + padded(verifier));
  return {AcceptStat{load<std::uint32_t>(body)}, load<std::uint32_t>(body, 4),
          load<std::uint32_t>(body, 8)};
}

Fault connection_fault(const Error& why, const Address& server, std::string_view fabric,
                       const Settings& settings) {
  if (why.code == Errc::no_device && !has_usable_device()) {
    // No address binds to an EFA, so the connection manager finds no device at all.
    const auto unfit = std::ranges::find(devices(), false, &Device::has_reliable_connections);
    if (unfit != devices().end()) {
      return {"device", unfit->obstacle};
    }
    return {"device", why.text,
            fmt::format("`rdma_rpcping --devices` shows what this host has; {} adds a device.",
                        soft_roce)};
  }
  if (why.code == Errc::no_device || raw(why.code) == ENETUNREACH ||
      raw(why.code) == EHOSTUNREACH) {
    return {"route", why.text, route_advice(server, settings)};
  }
  switch (why.code) {
    case Errc::refused:
      return {"connect", why.text, refused_advice(server, fabric, settings)};
    case Errc::timed_out:
      return {"connect", why.text,
              fmt::format("-W sets how long to wait. A firewall has to pass TCP port {} for iWARP, "
                          "and UDP port 4791 for RoCE.",
                          server.port())};
    case Errc::rejected:
    case Errc::protocol_violation:
      return {"handshake", why.text,
              server.port() == 2049 ? "2049 is NFS's port on TCP; on RDMA it is 20049." : ""};
    case Errc::locked_memory:
      return {"memory", why.text};
    default:
      return {"connect", why.text};
  }
}

Fault call_fault(const Error& why) {
  switch (why.code) {
    case Errc::locked_memory:
      return {"memory", why.text, "Or ask for less, with --size or -o credits=N."};
    case Errc::err_vers:
      return {"call", why.text, "Enable version 1 on the server, or reach it over TCP."};
    case Errc::timed_out:
      return {"call", why.text,
              "The server took the connection; see its log, or wait longer with -W."};
    default:
      return {"call", why.text};
  }
}

bool may_be_mtu(Errc code, bool is_on_device) {
  // A device ends the connection over such a packet. TCP only stalls.
  return code == Errc::timed_out || (code == Errc::connection_lost && is_on_device);
}

std::string mtu_advice(const Address& server) {
  return fmt::format(
      "Small calls pass and large ones do not, so the likely cause is the MTU. Give both hosts the "
      "same one (`ip link`), and every switch between them at least that. `ping -M do -s 8972 {}` "
      "tries an MTU of 9000.",
      server.host());
}

Fault refusal_fault(const Refusal& refusal, std::uint32_t version, const Settings& settings) {
  if (!refusal.stat) {
    return {"program", "the server denied the call, whose credentials were AUTH_NONE"};
  }
  switch (*refusal.stat) {
    case AcceptStat::prog_mismatch:
      return {"program",
              fmt::format("version {} of program {} is not served; try {} to {}", version,
                          settings.program, refusal.lowest_version, refusal.highest_version)};
    case AcceptStat::prog_unavail:
    case AcceptStat::proc_unavail:
      return {"program",
              fmt::format("program {} is not served there; {}", settings.program,
                          settings.op == Op::null
                              ? "check PROGRAM and the port, or see `rpcinfo HOST`"
                              : "--op and --sweep need `rdma_rpcping --listen` at the other end")};
    default:
      return {"program",
              fmt::format("the server answered {}; see its log",
                          *refusal.stat == AcceptStat::garbage_args ? "GARBAGE_ARGS"
                          : *refusal.stat == AcceptStat::system_err ? "SYSTEM_ERR"
                                                                    : "with an unknown status")};
  }
}

Fault data_fault() {
  return {"data", "the data did not arrive as it was sent",
          "Suspect the device or its driver, and keep no files on this path."};
}

}  // namespace rpcrdma::rpcping
