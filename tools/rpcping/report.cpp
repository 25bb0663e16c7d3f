#include "report.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace rpcrdma::rpcping {
namespace {

double per_second(std::uint64_t count, Duration elapsed) {
  return count == 0 ? 0
                    : static_cast<double>(count) / std::chrono::duration<double>(elapsed).count();
}

}  // namespace

double microseconds(Duration duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

void Histogram::add(Duration latency) {
  const auto value = static_cast<std::uint64_t>(latency.count());
  const int shift = std::max(0, static_cast<int>(std::bit_width(value)) - precision_bits);
  ++buckets_[(static_cast<std::size_t>(shift) << precision_bits) + (value >> shift)];
  ++count_;
  min_ = std::min(min_, latency);
  max_ = std::max(max_, latency);
}

Duration Histogram::middle_of(std::size_t bucket) const {
  const std::size_t leading = bucket % (1U << precision_bits);
  return std::clamp(Duration(((2 * leading + 1) << (bucket >> precision_bits)) / 2), min_, max_);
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
  return microseconds(middle_of(bucket));
}

std::map<std::uint64_t, std::uint64_t> Histogram::octaves() const {
  std::map<std::uint64_t, std::uint64_t> counts;
  for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    if (buckets_[bucket] != 0) {
      const auto whole = static_cast<std::uint64_t>(microseconds(middle_of(bucket)));
      counts[std::bit_ceil(whole + 1)] += buckets_[bucket];
    }
  }
  return counts;
}

void Report::add(Fault failure) {
  if (errors++ == 0) {
    fault = std::move(failure);
  }
}

double Report::calls_per_second() const {
  return per_second(latencies.count(), elapsed);
}

double Report::bytes_per_second() const {
  return per_second(bytes, elapsed);
}

double Report::cpu_us_per_call() const {
  return calls == 0 ? 0 : microseconds(cpu) / static_cast<double>(calls);
}

std::string_view Report::path() const {
  if (counters.at("long_call_bytes") + counters.at("long_reply_bytes") != 0) {
    return "long";
  }
  return counters.at("read_chunk_bytes") + counters.at("write_chunk_bytes") != 0 ? "chunk"
                                                                                 : "inline";
}

}  // namespace rpcrdma::rpcping
