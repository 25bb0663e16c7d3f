#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <stdexcept>
#include <vector>

#include "base/types.hpp"

namespace rpcrdma::bench {

using Clock = std::chrono::steady_clock;

inline void require(bool condition, std::string_view what) {
  if (!condition) {
    throw std::runtime_error(std::string(what));
  }
}

/// Times the calls of one round. It warms up first, for a fifth of that time.
class Meter {
 public:
  explicit Meter(Duration length) : start_(Clock::now() + length / 5), end_(start_ + length) {
    latencies_.reserve(1 << 22);
  }

  /// False once the round is over.
  bool record(Time began, Time now, std::size_t calls = 1) {
    if (now >= start_ && first_ == never) {
      first_ = now;
      cpu_before_ = std::clock();
    } else if (now >= start_) {
      latencies_.push_back(static_cast<float>((now - began).count()) / 1000);
      calls_ += calls;
      last_ = now;
    }
    all_calls_ += calls;
    return now < end_ || calls_ == 0;
  }

  /// The server's processor time covers them too.
  void add_untimed(std::size_t calls) { all_calls_ += calls; }

  /// Of another thread, which ran meanwhile.
  void merge(const Meter& other) {
    latencies_.insert(latencies_.end(), other.latencies_.begin(), other.latencies_.end());
    calls_ += other.calls_;
    all_calls_ += other.all_calls_;
    last_ = std::max(last_, other.last_);
    // libtirpc's lock is not fair, so a thread may make its first call near the end.
    if (other.first_ < first_) {
      first_ = other.first_;
      cpu_before_ = other.cpu_before_;
    }
  }

  /// With the keys of rdma_rpcping.
  void print() {
    const auto calls = static_cast<double>(calls_);
    const double cpu = 1e6 * static_cast<double>(std::clock() - cpu_before_) / CLOCKS_PER_SEC;
    std::ranges::sort(latencies_);
    fmt::print(R"({{"calls": {}, "calls_per_second": {}, "cpu_us_per_call": {}, )", all_calls_,
               calls / std::chrono::duration<double>(last_ - first_).count(), cpu / calls);
    fmt::print("\"latency_us\": {{\"p50\": {}, \"p99\": {}}}}}\n",
               latencies_[latencies_.size() / 2], latencies_[latencies_.size() * 99 / 100]);
  }

 private:
  Time start_;
  Time end_;
  Time first_ = never;
  Time last_;
  std::clock_t cpu_before_ = 0;
  std::uint64_t calls_ = 0;
  std::uint64_t all_calls_ = 0;
  std::vector<float> latencies_;
};

}  // namespace rpcrdma::bench
