// What a run has found.
#pragma once

#include <map>
#include <vector>

#include "diagnosis.hpp"

namespace rpcrdma::rpcping {

double microseconds(Duration duration);

/// Latencies, to within 1% and in constant memory.
class Histogram {
 public:
  void add(Duration latency);

  [[nodiscard]] std::uint64_t count() const { return count_; }
  /// 0 and 1 give the exact extremes.
  [[nodiscard]] double microseconds_at(double quantile) const;
  /// The counts under 1 us, under 2 us, under 4 us and so on, by that bound; none is zero.
  [[nodiscard]] std::map<std::uint64_t, std::uint64_t> octaves() const;

 private:
  static constexpr int precision_bits = 7;

  [[nodiscard]] Duration middle_of(std::size_t bucket) const;

  std::vector<std::uint64_t> buckets_ = std::vector<std::uint64_t>(64U << precision_bits);
  std::uint64_t count_ = 0;
  Duration min_ = Duration::max();
  Duration max_{};
};

/// What the two ends agreed on.
struct Terms {
  Address server;
  std::uint32_t send_threshold = 0;
  std::uint32_t receive_threshold = 0;
  std::uint32_t credits = 0;
  bool remote_invalidation = false;
  /// On a device, that is the device's affair.
  std::optional<bool> crc;
};

struct Report {
  void add(Fault failure);

  [[nodiscard]] Exit exit() const { return errors == 0 ? Exit::answered : Exit::unanswered; }
  [[nodiscard]] double calls_per_second() const;
  [[nodiscard]] double bytes_per_second() const;
  [[nodiscard]] double cpu_us_per_call() const;
  /// How the data travelled: "inline", "chunk" or "long".
  [[nodiscard]] std::string_view path() const;

  std::string fabric;
  std::string device;
  /// Nothing without a connection.
  std::optional<Terms> terms;
  /// The one that is called, and those that a search has found.
  std::optional<std::uint32_t> version;
  std::vector<std::uint32_t> versions;
  /// The answer to Op::tcp_port.
  std::uint16_t tcp_port = 0;
  std::uint64_t calls = 0;
  std::uint64_t errors = 0;
  std::uint64_t bytes = 0;
  /// The first.
  std::optional<Fault> fault;
  Duration elapsed{};
  Duration cpu{};
  Histogram latencies;
  std::map<std::string, std::uint64_t> counters;
};

/// One line of a sweep.
struct Row {
  std::size_t size = 0;
  Report rdma;
  std::optional<Report> tcp;
};

}  // namespace rpcrdma::rpcping
