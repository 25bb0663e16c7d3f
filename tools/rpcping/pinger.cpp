#include <fmt/core.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <deque>
#include <random>
#include <rpcrdma/rpcrdma.hpp>

#include "base/address.hpp"
#include "program.hpp"
#include "report.hpp"

namespace rpcrdma::rpcping {
namespace {

namespace asio = boost::asio;
using Clock = std::chrono::steady_clock;

Duration cpu_time() {
  timespec time{};
  static_cast<void>(::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time));
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

/// Why the server did not run a call (RFC 5531, section 9).
std::string refusal_in(const Reply& reply, const Settings& settings) {
  std::array<std::byte, 512> start{};
  asio::buffer_copy(asio::buffer(start), reply.message());
  const std::size_t verifier = load<std::uint32_t>(start, 16);
  if (load<std::uint32_t>(start, 8) != 0 || verifier > 400) {
    return "the server denied the call; it may want other credentials than AUTH_NONE";
  }
  const Bytes body = Bytes(start).subspan(20 + padded(verifier));
  switch (AcceptStat{load<std::uint32_t>(body)}) {
    case AcceptStat::prog_mismatch:
      return fmt::format("version {} of program {} is not served; try {} to {}", settings.version,
                         settings.program, load<std::uint32_t>(body, 4),
                         load<std::uint32_t>(body, 8));
    case AcceptStat::prog_unavail:
    case AcceptStat::proc_unavail:
      return fmt::format(
          "program {} is not served there{}", settings.program,
          settings.op == Op::null ? "" : "; --op needs `rdma_rpcping --listen` at the other end");
    default:
      return "the server could not run the call; is --size over its `max_message`?";
  }
}

class Pinger {
 public:
  Pinger(asio::io_context& io, const Settings& settings)
      : settings_(settings),
        pattern_(settings.size),
        results_(reads() ? settings.size * settings.depth : 0),
        context_(io.get_executor()),
        client_(context_),
        signals_(io, SIGINT, SIGTERM) {
    context_.describe(own_description());
    context_.register_memory(pattern_.memory());
    for (std::size_t i = 0; i < settings.depth; ++i) {
      Slot& slot = slots_.emplace_back(io);
      if (!results_.empty()) {
        slot.result = std::span(results_).subspan(i * settings.size, settings.size);
        context_.register_memory(slot.result);
      }
    }
    signals_.async_wait([this](std::error_code error, int) {
      if (!error) {
        finish();
      }
    });
    client_.async_connect(settings.address, settings.options,
                          [this](std::error_code error) { on_connect(error); });
  }

  [[nodiscard]] const Report& report() const { return report_; }

 private:
  /// One call at a time.
  struct Slot {
    explicit Slot(asio::io_context& io) : pause(io) {}

    asio::steady_timer pause;
    std::array<std::byte, 40 + request_size> head{};
    MutableBytes result;
    std::uint32_t number = 0;
    Time started;
  };

  [[nodiscard]] bool reads() const { return settings_.op == Op::read || settings_.op == Op::echo; }
  [[nodiscard]] bool writes() const {
    return settings_.op == Op::write || settings_.op == Op::echo;
  }
  [[nodiscard]] bool talks() const { return !settings_.quiet && !settings_.json; }
  [[nodiscard]] Bytes data_for(const Slot& slot) const {
    return pattern_.of(settings_.verify ? slot.number : 0, settings_.size);
  }

  void on_connect(std::error_code error) {
    const rpcrdma_info info = client_.info();
    report_.fabric = info.fabric;
    report_.device = info.device;
    if (error) {
      const std::string text = client_.last_error();
      fail(text.empty() ? error.message() : text);
      finish();
      return;
    }
    if (talks()) {
      fmt::print("{} on {}{}{}: inline {}/{}, remote invalidation {}{}\n",
                 Address(info.peer).to_string(), info.fabric, report_.device.empty() ? "" : " ",
                 info.device, info.send_threshold, info.receive_threshold,
                 info.remote_invalidation != 0 ? "on" : "off", info.crc != 0 ? ", CRC" : "");
    }
    began_ = Clock::now();
    cpu_before_ = cpu_time();
    active_ = slots_.size();
    for (Slot& slot : slots_) {
      call(slot, began_);
    }
  }

  [[nodiscard]] bool has_more(Time at) const {
    // At full speed, a fault would otherwise be reported thousands of times.
    const bool broken = report_.errors != 0 && settings_.interval == Duration{};
    return !finished_ && !broken && issued_ < settings_.count.value_or(UINT64_MAX) &&
           at - began_ < settings_.duration.value_or(Duration::max());
  }

  // NOLINTBEGIN(misc-no-recursion): each goes through the executor
  void call(Slot& slot, Time now) {
    if (!has_more(now)) {
      if (--active_ == 0) {
        finish();
      }
      return;
    }
    slot.number = static_cast<std::uint32_t>(++issued_);
    slot.started = now;
    const Bytes data = writes() ? data_for(slot) : Bytes();
    const MutableBytes arguments = copy(call_header(first_xid_ + slot.number, settings_.program,
                                                    settings_.version, raw(settings_.op)),
                                        slot.head);
    copy(xdr_words(settings_.size, settings_.verify ? slot.number : 0, settings_.verify,
                   data.size()),
         arguments);
    const Bytes pad = padding_for(data.size());
    const std::array<asio::const_buffer, 3> message{
        asio::buffer(slot.head, slot.head.size() - (settings_.op == Op::null ? request_size : 0)),
        asio::buffer(data.data(), data.size()), asio::buffer(pad.data(), pad.size())};
    client_.async_call(
        message, {.timeout = settings_.timeout, .result = slot.result},
        [this, &slot](std::error_code error, const Reply& reply) { on_reply(slot, error, reply); });
  }

  void on_reply(Slot& slot, std::error_code error, const Reply& reply) {
    if (finished_) {
      return;
    }
    const Time now = Clock::now();
    record(slot, now - slot.started, fault_in(slot, error, reply));
    const Time next = slot.started + settings_.interval;
    if (next <= now || !has_more(next)) {
      call(slot, settings_.verify || talks() ? std::max(next, Clock::now()) : std::max(next, now));
      return;
    }
    slot.pause.expires_at(next);
    slot.pause.async_wait([this, &slot](std::error_code stopped) {
      if (!stopped) {
        call(slot, Clock::now());
      }
    });
  }
  // NOLINTEND(misc-no-recursion)

  [[nodiscard]] std::string fault_in(const Slot& slot, std::error_code error,
                                     const Reply& reply) const {
    if (error) {
      return reply.error_text().empty() ? error.message() : std::string(reply.error_text());
    }
    if (!reply.succeeded()) {
      return refusal_in(reply, settings_);
    }
    bool intact = true;
    if (reads()) {
      intact = reply.bulk().size() == settings_.size &&
               (!settings_.verify || same(reply.bulk(), data_for(slot)));
    } else if (writes()) {
      std::array<std::byte, word_size> verdict{};
      asio::buffer_copy(asio::buffer(verdict), reply.results());
      intact = load<std::uint32_t>(verdict) == 1;
    }
    return intact ? "" : "the data did not arrive as it was sent";
  }

  void record(const Slot& slot, Duration latency, const std::string& fault) {
    ++report_.calls;
    if (fault.empty()) {
      report_.latencies.add(latency);
      report_.bytes += (reads() ? settings_.size : 0) + (writes() ? settings_.size : 0);
    } else {
      fail(fault);
    }
    if (talks()) {
      fmt::print(
          "call {}: {}\n", slot.number,
          fault.empty()
              ? fmt::format("{:.1f} us", std::chrono::duration<double, std::micro>(latency).count())
              : fault);
    }
  }

  void fail(const std::string& text) {
    if (report_.errors++ == 0) {
      report_.error = text;
    }
  }

  void finish() {
    if (std::exchange(finished_, true)) {
      return;
    }
    if (issued_ != 0) {
      report_.elapsed = Clock::now() - began_;
      report_.cpu = cpu_time() - cpu_before_;
    }
    if (issued_ != 0 && report_.calls == 0) {
      fail("interrupted before any reply came");
    }
    report_.counters = client_.counters();
    signals_.cancel();
    for (Slot& slot : slots_) {
      slot.pause.cancel();
    }
    client_.close();
  }

  const Settings& settings_;
  Pattern pattern_;
  std::vector<std::byte> results_;
  std::deque<Slot> slots_;
  Context context_;
  Client client_;
  asio::signal_set signals_;
  Report report_;
  std::uint32_t first_xid_ = std::random_device()();
  std::uint64_t issued_ = 0;
  std::size_t active_ = 0;
  Time began_;
  Duration cpu_before_{};
  bool finished_ = false;
};

}  // namespace

Exit ping(const Settings& settings) {
  asio::io_context io(1);
  Pinger pinger(io, settings);  // NOLINT(misc-const-correctness): its handlers change it
  io.run();
  print_summary(settings, pinger.report());
  return pinger.report().errors == 0 ? Exit::answered : Exit::unanswered;
}

}  // namespace rpcrdma::rpcping
