#include "pinger.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <deque>
#include <random>
#include <rpcrdma/rpcrdma.hpp>

#include "buffers.hpp"
#include "interrupt.hpp"
#include "output.hpp"
#include "versions.hpp"

namespace rpcrdma::rpcping {
namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// With its headers, this much data fits the packets of any usual network.
constexpr std::size_t always_fits = 512;

Duration cpu_time() {
  timespec time{};
  static_cast<void>(::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time));
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

Error error_of(std::error_code code, std::string_view text) {
  return {static_cast<Errc>(code.value()), text.empty() ? code.message() : std::string(text)};
}

Refusal refusal_in(const Reply& reply) {
  Refusal::Start start{};
  asio::buffer_copy(asio::buffer(start), reply.message());
  return Refusal::in(start);
}

class Pinger {
 public:
  Pinger(asio::io_context& io, const Settings& settings, const Address& server)
      : settings_(settings),
        server_(server),
        pattern_(settings.size),
        results_(has_bulk_results() ? settings.size * settings.depth : 0),
        context_(io.get_executor()),
        client_(context_),
        interrupt_(io, ::dup(interrupt_descriptor())),
        progress_(io) {
    context_.describe(own_description());
    context_.register_memory(pattern_.memory());
    for (std::size_t i = 0; i < settings.depth; ++i) {
      Slot& slot = slots_.emplace_back(io);
      slot.options = {.timeout = settings.timeout, .max_reply = max_reply()};
      if (!results_.bytes().empty()) {
        slot.options.result = results_.bytes().subspan(i * settings.size, settings.size);
        context_.register_memory(slot.options.result);
      }
    }
    interrupt_.async_wait(asio::posix::descriptor_base::wait_read,
                          [this](std::error_code) { finish(); });
    client_.async_connect(server.to_string(), settings.option_text,
                          [this](std::error_code error) { on_connect(error); });
  }

  [[nodiscard]] const Report& report() const { return report_; }

 private:
  /// One call at a time.
  struct Slot {
    explicit Slot(asio::io_context& io) : pause(io) {}

    asio::steady_timer pause;
    Message message;
    CallOptions options;
    std::uint32_t number = 0;
    Time started;
  };

  [[nodiscard]] bool is_described() const { return settings_.version != long_version; }
  [[nodiscard]] bool has_bulk_results() const { return settings_.reads() && is_described(); }
  [[nodiscard]] std::size_t max_reply() const {
    return is_described() || settings_.op == Op::null
               ? 0
               : reply_header_size + word_size + (settings_.reads() ? padded(settings_.size) : 0);
  }
  [[nodiscard]] std::uint32_t seed_for(const Slot& slot) const {
    return settings_.verify ? slot.number : 0;
  }

  void on_connect(std::error_code error) {
    if (finished_) {
      return;
    }
    const rpcrdma_info info = client_.info();
    report_.fabric = info.fabric;
    report_.device = info.device;
    if (error) {
      give_up(connection_fault(error_of(error, client_.last_error()), server_, report_.fabric,
                               settings_));
    } else if (settings_.version) {
      begin(*settings_.version);
    } else {
      ask_for_version();
    }
  }

  /// Only a reply tells the credits, so this waits for the first.
  [[gnu::noinline]] void note_terms() {
    const rpcrdma_info info = client_.info();
    if (report_.terms || info.generation == 0) {
      return;
    }
    report_.terms = {server_,
                     info.send_threshold,
                     info.receive_threshold,
                     info.credits,
                     info.remote_invalidation != 0,
                     report_.device.empty() ? std::optional(info.crc != 0) : std::nullopt};
    if (settings_.talks()) {
      print_terms(settings_, report_);
    }
  }

  // NOLINTBEGIN(misc-no-recursion): each goes through the executor
  void ask_for_version() {
    Message& message = slots_.front().message;
    message = make_call(settings_, ++xid_, search_.question(), 0, {});
    client_.async_call(buffers_of(message), {.timeout = settings_.timeout},
                       [this](std::error_code error, const Reply& reply) {
                         if (!finished_) {
                           on_version(error, reply);
                         }
                       });
  }

  void on_version(std::error_code error, const Reply& reply) {
    const std::uint32_t asked = search_.question();
    if (error) {
      give_up(call_fault(error_of(error, reply.error_text())));
      return;
    }
    if (reply.succeeded()) {
      search_.hear_success();
    } else if (const Refusal refusal = refusal_in(reply); !search_.hear(refusal)) {
      give_up(refusal_fault(refusal, asked, settings_));
      return;
    }
    if (!search_.is_over()) {
      ask_for_version();
      return;
    }
    report_.versions = search_.served();
    const std::uint32_t usual = settings_.program == nfs_program ? 3 : 1;
    begin(report_.versions.empty() ? usual : report_.versions.back());
  }

  void begin(std::uint32_t version) {
    report_.version = version;
    began_ = Clock::now();
    cpu_before_ = cpu_time();
    active_ = slots_.size();
    end_ = settings_.duration ? began_ + *settings_.duration : never;
    for (Slot& slot : slots_) {
      build_call(slot);
      call(slot, began_);
    }
    if (!lists_replies_ && !settings_.quiet && ::isatty(STDERR_FILENO) != 0) {
      show_progress_soon();
    }
  }

  void show_progress_soon() {
    progress_.expires_after(500ms);
    progress_.async_wait([this](std::error_code /*stopped*/) {
      if (!finished_) {
        note_terms();
        print_progress(settings_, report_, Clock::now() - began_);
        shows_progress_ = true;
        show_progress_soon();
      }
    });
  }

  [[nodiscard]] bool has_more(Time at) const { return issued_ < max_calls_ && at < end_; }

  /// All but its XID.
  [[gnu::noinline]] void build_call(Slot& slot) {
    slot.message = make_call(settings_, 0, *report_.version, seed_for(slot),
                             pattern_.of(seed_for(slot), settings_.size));
  }

  void end_activity() {
    if (--active_ == 0) {
      finish();
    }
  }

  void call(Slot& slot, Time now) {
    if (!has_more(now)) {
      end_activity();
      return;
    }
    slot.number = static_cast<std::uint32_t>(++issued_);
    slot.started = now;
    if (settings_.verify) {
      build_call(slot);
    }
    store(slot.message.head, 0, ++xid_);
    const auto handler = [this, &slot](const boost::system::error_code& error, const Reply& reply) {
      on_reply(slot, error, reply);
    };
    if (slot.message.data.empty()) {
      client_.async_call(head_of(slot.message), slot.options, handler);
    } else {
      client_.async_call(buffers_of(slot.message), slot.options, handler);
    }
  }

  [[gnu::flatten]] void on_reply(Slot& slot, const boost::system::error_code& error,
                                 const Reply& reply) {
    if (finished_) {
      return;
    }
    const Time now = Clock::now();
    if (report_.calls++ == 0) {
      note_terms();
    }
    if (!error && reply.succeeded() && (settings_.op == Op::null || take_results(slot, reply))) {
      record_success(slot, now - slot.started);
    } else {
      record_fault(slot, now - slot.started, error, reply);
    }
    const Time next = slot.started + settings_.interval;
    if (next <= now || !has_more(next)) {
      const bool took_time = settings_.verify || lists_replies_ || report_.calls == 1;
      call(slot, std::max(next, took_time ? Clock::now() : now));
    } else {
      call_at(slot, next);
    }
  }

  [[gnu::noinline]] void call_at(Slot& slot, Time time) {
    slot.pause.expires_at(time);
    slot.pause.async_wait([this, &slot](std::error_code stopped) {
      if (!stopped) {
        call(slot, Clock::now());
      }
    });
  }
  // NOLINTEND(misc-no-recursion)

  [[nodiscard]] Fault fault_in(std::error_code error, const Reply& reply) const {
    if (error) {
      return call_fault(error_of(error, reply.error_text()));
    }
    return reply.succeeded() ? data_fault()
                             : refusal_fault(refusal_in(reply), *report_.version, settings_);
  }

  /// Returns whether they are sound.
  [[gnu::noinline]] bool take_results(const Slot& slot, const Reply& reply) {
    const Bytes data = pattern_.of(seed_for(slot), settings_.size);
    if (has_bulk_results()) {
      return reply.bulk().size() == data.size() && (!settings_.verify || same(reply.bulk(), data));
    }
    // With no item in a chunk of its own, a reply is in one piece.
    Bytes results;
    for (const asio::const_buffer& piece : reply.results()) {
      results = piece.size() != 0 ? Bytes(static_cast<const std::byte*>(piece.data()), piece.size())
                                  : results;
    }
    if (settings_.op == Op::tcp_port && results.size() == word_size) {
      report_.tcp_port = static_cast<std::uint16_t>(load<std::uint32_t>(results));
      return true;
    }
    return are_sound(settings_, results, data);
  }

  void record_success(const Slot& slot, Duration latency) {
    report_.latencies.add(latency);
    report_.bytes += bytes_per_call_;
    if (lists_replies_) {
      print_reply(slot.number, latency, std::nullopt);
    }
  }

  [[gnu::noinline]] void record_fault(const Slot& slot, Duration latency, std::error_code error,
                                      const Reply& reply) {
    const Fault fault = fault_in(error, reply);
    report_.add(fault);
    if (report_.errors == 1 && report_.bytes == 0 && settings_.size > always_fits &&
        may_be_mtu(static_cast<Errc>(error.value()), !report_.device.empty())) {
      try_small_call();
    }
    if (lists_replies_) {
      print_reply(slot.number, latency, fault);
    }
    // At full speed, a fault would otherwise be reported thousands of times.
    if (settings_.interval == Duration{}) {
      max_calls_ = 0;
    }
  }

  /// It is not counted among the calls.
  void try_small_call() {
    Settings small = settings_;
    small.op = Op::null;
    small_call_ = make_call(small, ++xid_, *report_.version, 0, {});
    ++active_;
    client_.async_call(head_of(small_call_), {.timeout = settings_.timeout},
                       [this](std::error_code error, const Reply& /*reply*/) {
                         if (!error && report_.bytes == 0) {
                           report_.fault.value().advice = mtu_advice(server_);
                         }
                         end_activity();
                       });
  }

  void give_up(Fault fault) {
    report_.add(std::move(fault));
    finish();
  }

  [[gnu::noinline]] void finish() {
    if (std::exchange(finished_, true)) {
      return;
    }
    max_calls_ = 0;
    if (issued_ != 0) {
      report_.elapsed = Clock::now() - began_;
      report_.cpu = cpu_time() - cpu_before_;
    }
    if (shows_progress_) {
      erase_progress();
    }
    note_terms();
    if (report_.calls == 0 && report_.errors == 0) {
      report_.add({report_.terms ? "call" : "connect", "interrupted before any reply came"});
    }
    report_.counters = client_.counters();
    interrupt_.cancel();
    progress_.cancel();
    for (Slot& slot : slots_) {
      slot.pause.cancel();
    }
    client_.close();
  }

  const Settings& settings_;
  Address server_;
  bool lists_replies_ = settings_.talks() && (settings_.interval != Duration{} ||
                                              settings_.count.value_or(UINT64_MAX) <= few_calls);
  std::size_t bytes_per_call_ = settings_.bytes_per_call();
  std::uint64_t max_calls_ = settings_.count.value_or(UINT64_MAX);
  Pattern pattern_;
  PayloadMemory results_;
  std::deque<Slot> slots_;
  Context context_;
  Client client_;
  asio::posix::stream_descriptor interrupt_;
  asio::steady_timer progress_;
  VersionSearch search_;
  Message small_call_;
  Report report_;
  std::uint32_t xid_ = std::random_device()();
  std::uint64_t issued_ = 0;
  std::size_t active_ = 0;
  Time began_;
  Time end_;
  Duration cpu_before_{};
  bool shows_progress_ = false;
  bool finished_ = false;
};

}  // namespace

Report measure(const Settings& settings, std::span<const Address> servers) {
  Report report;
  for (const Address& server : servers) {
    asio::io_context io(1);
    Pinger pinger(io, settings, server);  // NOLINT(misc-const-correctness): its handlers change it
    io.run();
    report = pinger.report();
    if (report.terms || is_interrupted()) {
      break;
    }
  }
  return report;
}

Exit ping(const Settings& settings) {
  const Report report = measure(settings, servers_for(settings));
  print_summary(settings, report);
  return report.exit();
}

}  // namespace rpcrdma::rpcping
