#include "report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>

namespace rpcrdma::rpcping {
namespace {

using Json = nlohmann::ordered_json;

double microseconds(Duration duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

double per_second(std::uint64_t count, Duration elapsed) {
  return count == 0 ? 0
                    : static_cast<double>(count) / std::chrono::duration<double>(elapsed).count();
}

double cpu_per_call(const Report& report) {
  return report.calls == 0 ? 0 : microseconds(report.cpu) / static_cast<double>(report.calls);
}

void print(const Json& json) {
  fmt::print("{}\n", json.dump(-1, ' ', true, Json::error_handler_t::replace));
}

Json to_json(const Report& report) {
  const auto latency = [&report](double quantile) {
    return report.latencies.count() == 0 ? Json()
                                         : Json(report.latencies.microseconds_at(quantile));
  };
  const auto text = [](const std::string& value) { return value.empty() ? Json() : Json(value); };
  return {
      {"fabric", text(report.fabric)},
      {"device", text(report.device)},
      {"calls", report.calls},
      {"errors", report.errors},
      {"error", text(report.error)},
      {"seconds", std::chrono::duration<double>(report.elapsed).count()},
      {"calls_per_second", per_second(report.latencies.count(), report.elapsed)},
      {"bytes_per_second", per_second(report.bytes, report.elapsed)},
      {"cpu_us_per_call", cpu_per_call(report)},
      {"latency_us",
       {{"min", latency(0)}, {"p50", latency(0.5)}, {"p99", latency(0.99)}, {"max", latency(1)}}},
      {"counters", report.counters},
  };
}

}  // namespace

void Histogram::add(Duration latency) {
  const auto value = static_cast<std::uint64_t>(latency.count());
  const int shift = std::max(0, static_cast<int>(std::bit_width(value)) - precision_bits);
  ++buckets_[(static_cast<std::size_t>(shift) << precision_bits) + (value >> shift)];
  ++count_;
  min_ = std::min(min_, latency);
  max_ = std::max(max_, latency);
}

double Histogram::microseconds_at(double quantile) const {
  const auto rank = static_cast<std::uint64_t>(std::ceil(quantile * static_cast<double>(count_)));
  if (rank <= 1 || rank >= count_) {
    return microseconds(rank <= 1 ? min_ : max_);
  }
  std::size_t bucket = 0;
  for (std::uint64_t seen = buckets_[0]; seen < rank; seen += buckets_[bucket]) {
    ++bucket;
  }
  const std::size_t leading = bucket % (1U << precision_bits);
  const Duration middle(((2 * leading + 1) << (bucket >> precision_bits)) / 2);
  return microseconds(std::clamp(middle, min_, max_));
}

void print_summary(const Settings& settings, const Report& report) {
  if (!report.error.empty()) {
    fmt::print(stderr, "rdma_rpcping: {}\n", report.error);
  }
  if (settings.json) {
    print(to_json(report));
    return;
  }
  if (report.calls == 0) {
    return;
  }
  const Histogram& latencies = report.latencies;
  fmt::print("{} calls on {}, {} failed; {:.0f} calls/s", report.calls, report.fabric,
             report.errors, per_second(latencies.count(), report.elapsed));
  if (report.bytes != 0) {
    fmt::print(", {:.1f} MB/s", per_second(report.bytes, report.elapsed) / 1e6);
  }
  fmt::print(", {:.1f} us of CPU each\n", cpu_per_call(report));
  if (latencies.count() != 0) {
    fmt::print("latency min/p50/p99/max = {:.1f}/{:.1f}/{:.1f}/{:.1f} us\n",
               latencies.microseconds_at(0), latencies.microseconds_at(0.5),
               latencies.microseconds_at(0.99), latencies.microseconds_at(1));
  }
}

void print_listening(const Settings& settings, std::string_view fabric, std::uint16_t port) {
  if (settings.json) {
    print({{"fabric", fabric}, {"port", port}});
  } else if (!settings.quiet) {
    fmt::print("listening on {}, port {}\n", fabric, port);
  }
}

}  // namespace rpcrdma::rpcping
