#pragma once

#include <map>
#include <vector>

#include "settings.hpp"

namespace rpcrdma::rpcping {

/// Latencies, to within 1% and in constant memory.
class Histogram {
 public:
  void add(Duration latency);

  [[nodiscard]] std::uint64_t count() const { return count_; }
  /// 0 and 1 give the exact extremes.
  [[nodiscard]] double microseconds_at(double quantile) const;

 private:
  static constexpr int precision_bits = 7;

  std::vector<std::uint64_t> buckets_ = std::vector<std::uint64_t>(64U << precision_bits);
  std::uint64_t count_ = 0;
  Duration min_ = Duration::max();
  Duration max_{};
};

struct Report {
  std::string fabric;
  std::string device;
  std::uint64_t calls = 0;
  std::uint64_t errors = 0;
  std::uint64_t bytes = 0;
  /// Of the first error.
  std::string error;
  Duration elapsed{};
  Duration cpu{};
  Histogram latencies;
  std::map<std::string, std::uint64_t> counters;
};

void print_summary(const Settings& settings, const Report& report);
void print_listening(const Settings& settings, std::string_view fabric, std::uint16_t port);

}  // namespace rpcrdma::rpcping
