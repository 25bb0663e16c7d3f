#include "output.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/resource.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace rpcrdma::rpcping {
namespace {

using Json = nlohmann::ordered_json;

void print(const Json& json) {
  fmt::print("{}\n", json.dump(-1, ' ', true, Json::error_handler_t::replace));
}

Json text_or_null(std::string_view text) {
  return text.empty() ? Json() : Json(text);
}

template <typename Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

Json speed_of(const Report& report) {
  const auto latency = [&report](double quantile) {
    return report.latencies.count() == 0 ? Json()
                                         : Json(report.latencies.microseconds_at(quantile));
  };
  return {
      {"calls", report.calls},
      {"seconds", std::chrono::duration<double>(report.elapsed).count()},
      {"calls_per_second", report.calls_per_second()},
      {"bytes_per_second", report.bytes_per_second()},
      {"latency_us",
       {{"min", latency(0)}, {"p50", latency(0.5)}, {"p99", latency(0.99)}, {"max", latency(1)}}},
  };
}

Json to_json(const Terms& terms) {
  return {
      {"server", terms.server.to_string()},
      {"send_threshold", terms.send_threshold},
      {"receive_threshold", terms.receive_threshold},
      {"credits", terms.credits},
      {"remote_invalidation", terms.remote_invalidation},
      {"crc", or_null(terms.crc)},
  };
}

Json to_json(const Report& report, const std::vector<Row>* rows) {
  const Fault fault = report.fault.value_or(Fault{});
  Json json{
      {"fabric", text_or_null(report.fabric)},
      {"device", text_or_null(report.device)},
      {"connection", report.terms ? to_json(*report.terms) : Json()},
      {"errors", report.errors},
      {"stage", text_or_null(fault.stage)},
      {"error", text_or_null(fault.text)},
      {"advice", text_or_null(fault.advice)},
  };
  if (rows == nullptr) {
    json.update({{"version", or_null(report.version)}, {"versions", report.versions}});
    json.update(speed_of(report));
    json.update({{"cpu_us_per_call", report.cpu_us_per_call()}, {"counters", report.counters}});
    return json;
  }
  json["sweep"] = Json::array();
  for (const Row& row : *rows) {
    Json& line = json["sweep"].emplace_back(Json{{"size", row.size}, {"path", row.rdma.path()}});
    line.update(speed_of(row.rdma));
    line["tcp"] = row.tcp ? speed_of(*row.tcp) : Json();
  }
  return json;
}

void print_histogram(const Histogram& latencies) {
  constexpr std::uint64_t width = 40;
  auto counts = latencies.octaves();
  const std::uint64_t most =
      std::ranges::max_element(counts, {}, &decltype(counts)::value_type::second)->second;
  for (std::uint64_t bound = counts.begin()->first; bound <= counts.rbegin()->first; bound *= 2) {
    const std::uint64_t count = counts[bound];
    fmt::print("{:>8} to {:>8} us {:>10}{}{}\n", bound / 2, bound, count, count == 0 ? "" : " ",
               std::string((count * width + most - 1) / most, '#'));
  }
}

void print_speed(const Settings& settings, const Report& report) {
  const Histogram& latencies = report.latencies;
  fmt::print("{} call{} on {}, {} failed; {:.0f} calls/s", report.calls,
             report.calls == 1 ? "" : "s", report.fabric, report.errors, report.calls_per_second());
  if (report.bytes != 0) {
    fmt::print(", {:.1f} MB/s", report.bytes_per_second() / 1e6);
  }
  fmt::print(", {:.1f} us of CPU each\n", report.cpu_us_per_call());
  if (latencies.count() != 0) {
    fmt::print("latency min/p50/p99/max = {:.1f}/{:.1f}/{:.1f}/{:.1f} us\n",
               latencies.microseconds_at(0), latencies.microseconds_at(0.5),
               latencies.microseconds_at(0.99), latencies.microseconds_at(1));
  }
  if (latencies.count() > few_calls && !settings.quiet) {
    print_histogram(latencies);
  }
}

std::vector<std::string> hosts_of(const Device& device) {
  std::vector<std::string> hosts(device.addresses.size());
  std::ranges::transform(device.addresses, hosts.begin(), &Address::host);
  return hosts;
}

std::optional<std::uint64_t> locked_memory_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur == RLIM_INFINITY ? std::nullopt : std::optional(limit.rlim_cur);
}

}  // namespace

void print_terms(const Settings& settings, const Report& report) {
  const Terms& terms = report.terms.value();
  const auto on_or_off = [](bool on) { return on ? "on" : "off"; };
  fmt::print("{} on {}{}{}: inline {}/{}, credits {}, remote invalidation {}, CRC {}\n",
             terms.server.to_string(), report.fabric, report.device.empty() ? "" : " ",
             report.device, terms.send_threshold, terms.receive_threshold, terms.credits,
             terms.remote_invalidation ? "offered" : "off",
             terms.crc ? on_or_off(*terms.crc) : "by the device");
  if (!settings.version && report.version) {
    const std::vector<std::uint32_t>& all = report.versions;
    fmt::print(
        "{} is served in {}; calling version {}\n",
        settings.program == nfs_program ? "NFS" : fmt::format("program {}", settings.program),
        all.empty() ? "any version"
                    : fmt::format("version{} {}", all.size() == 1 ? "" : "s", fmt::join(all, ", ")),
        *report.version);
  }
}

[[gnu::noinline]] void print_reply(std::uint32_t number, Duration latency,
                                   const std::optional<Fault>& fault) {
  fmt::print("call {}: {}\n", number,
             fault ? fault->text : fmt::format("{:.1f} us", microseconds(latency)));
}

void print_progress(const Settings& settings, const Report& report, Duration elapsed) {
  const double done = std::max(
      static_cast<double>(report.calls) / static_cast<double>(settings.count.value_or(UINT64_MAX)),
      microseconds(elapsed) / microseconds(settings.duration.value_or(Duration::max())));
  fmt::print(stderr, "\r{}{} calls, {:.0f} calls/s\033[K",
             settings.count || settings.duration
                 ? fmt::format("{:.0f}%: ", 100 * std::min(done, 1.0))
                 : "",
             report.calls, 1e6 * static_cast<double>(report.calls) / microseconds(elapsed));
}

void erase_progress() {
  fmt::print(stderr, "\r\033[K");
}

void print_summary(const Settings& settings, const Report& report, const std::vector<Row>* rows) {
  if (const auto& fault = report.fault) {
    fmt::print(stderr, "rdma_rpcping: {}: {}\n", fault->stage, fault->text);
    for (const std::string_view line : split(fault->advice, '\n')) {
      fmt::print(stderr, "  {}\n", line);
    }
  }
  if (settings.json) {
    print(to_json(report, rows));
  } else if (rows == nullptr && report.calls != 0) {
    print_speed(settings, report);
  }
}

void print_heading(bool with_tcp) {
  fmt::print("{:>6}  {:<6}{:>10}{:>10}{:>10}", "size", "path", "calls/s", "MB/s", "p50 us");
  fmt::print("{}\n", with_tcp ? fmt::format("{:>14}{:>10}{:>10}", "TCP: calls/s", "MB/s", "p50 us")
                              : "   (for TCP beside it, give the listener --tcp PORT)");
}

void print_row(const Row& row) {
  const auto cells = [](const Report& report) {
    return fmt::format("{:>10.0f}{:>10.1f}{:>10.1f}", report.calls_per_second(),
                       report.bytes_per_second() / 1e6, report.latencies.microseconds_at(0.5));
  };
  fmt::print("{:>6}  {:<6}{}{}\n", format_size(row.size), row.rdma.path(), cells(row.rdma),
             row.tcp ? "    " + cells(*row.tcp) : "");
}

void print_listening(const Settings& settings, std::string_view fabric, std::uint16_t port,
                     std::uint16_t tcp_port) {
  if (settings.json) {
    // Destroying a Json allocates, and aborts if that fails. Once the line is out, no failed
    // allocation may end the listener.
    const std::string line = Json{{"fabric", fabric},
                                  {"port", port},
                                  {"tcp_port", tcp_port != 0 ? Json(tcp_port) : Json()}}
                                 .dump();
    fmt::print("{}\n", line);
  } else if (!settings.quiet) {
    fmt::print("listening on {}, port {}{}\n", fabric, port,
               tcp_port != 0 ? fmt::format(", and on TCP port {}", tcp_port) : "");
  }
}

void print_devices(std::span<const Device> devices, bool json) {
  const auto limit = locked_memory_limit();
  if (json) {
    Json list = Json::array();
    for (const Device& device : devices) {
      list.push_back({{"name", device.name},
                      {"network", text_or_null(device.network)},
                      {"addresses", hosts_of(device)},
                      {"windows", device.windows},
                      {"error", text_or_null(device.obstacle)}});
    }
    print({{"devices", list}, {"locked_memory_limit", or_null(limit)}});
    return;
  }
  for (const Device& device : devices) {
    fmt::print("{}{}{}\n", device.name, device.network.empty() ? "" : ": ", device.network);
    if (!device.obstacle.empty()) {
      fmt::print("  not usable: {}\n", device.obstacle);
      continue;
    }
    fmt::print("  addresses: {}\n  {}\n", fmt::join(hosts_of(device), ", "),
               device.windows ? "memory windows; a client offers remote invalidation"
                              : "no memory windows; a client registers memory for each call");
  }
  fmt::print(
      "built in: iWARP on TCP\n  any address; reaches iWARP peers, not RoCE or InfiniBand\n");
  fmt::print("{}\n", devices.empty() ? "This host has no RDMA device."
                                     : fmt::format("Locked memory (ulimit -l): {}",
                                                   limit ? format_size(*limit) : "unlimited"));
}

}  // namespace rpcrdma::rpcping
