#include <fmt/format.h>

#include "names.hpp"
#include "output.hpp"

namespace rpcrdma::stat_tool {
namespace {

std::string label(std::string_view name, std::string_view value) {
  std::string out = fmt::format("{}=\"", name);
  for (const char c : printable(value)) {
    out.append(c == '"' || c == '\\' ? 1 : 0, '\\') += c;
  }
  return out + '"';
}

/// The format wants all samples of a metric together, whichever process they are of.
class Metrics {
 public:
  void begin(const Process& process) {
    process_ = fmt::format("pid=\"{}\",{}", process.pid, label("command", process.command));
  }

  /// A name that ends in _total is that of a counter. Each of `labels` follows a comma.
  void add(const std::string& name, std::string_view help, auto value,
           std::string_view labels = "") {
    std::string& lines = by_name_[name];
    if (lines.empty()) {
      lines = fmt::format("# HELP rpcrdma_{0} {1}\n# TYPE rpcrdma_{0} {2}\n", name, help,
                          name.ends_with("_total") ? "counter" : "gauge");
    }
    lines += fmt::format("rpcrdma_{}{{{}{}}} {}\n", name, process_, labels, value);
  }

  [[nodiscard]] std::string text() const {
    std::string out;
    for (const auto& [name, lines] : by_name_) {
      out += lines;
    }
    return out;
  }

 private:
  std::string process_;
  std::map<std::string, std::string> by_name_;
};

void add_memory(Metrics& metrics, const std::string& kind, const Memory& memory) {
  metrics.add(kind + "_memory_bytes", fmt::format("The process's {} memory.", kind), memory.bytes);
  if (memory.limit) {
    metrics.add(kind + "_memory_limit_bytes",
                fmt::format("The limit on {} memory; absent if there is none.", kind),
                *memory.limit);
  }
}

void add_endpoints(Metrics& metrics, const Process& process) {
  const auto labels_of = [](const Listener& each) {
    return fmt::format(",{},state=\"{}\"", label("fabric", each.fabric), name_of(each.state));
  };
  std::map<std::string, std::size_t> listeners;
  for (const Listener& each : process.listeners) {
    ++listeners[labels_of(each)];
  }
  for (const auto& [labels, count] : listeners) {
    metrics.add("listeners", "Listeners.", count, labels);
  }
  std::map<std::string, std::size_t> connections;
  std::uint64_t in_use = 0;
  std::uint64_t granted = 0;
  for (const Connection& each : process.connections) {
    ++connections[fmt::format("{},role=\"{}\"", labels_of(each), name_of(each.role))];
    in_use += each.credits_in_use;
    granted += each.credits_granted;
  }
  for (const auto& [labels, count] : connections) {
    metrics.add("connections", "Connections.", count, labels);
  }
  metrics.add("credits_in_use", "Calls in progress, on all connections.", in_use);
  metrics.add("credits_granted", "Credits granted, on all connections.", granted);
}

void add_procedure(Metrics& metrics, const Procedure& procedure,
                   const stats::ProcedureFigures& figures) {
  const std::string labels =
      fmt::format(R"(,side="{}",program="{}",version="{}",procedure="{}")", name_of(procedure.side),
                  procedure.program, procedure.version, procedure.name);
  const auto add = [&](const char* what, std::string_view help, auto value) {
    metrics.add(fmt::format("procedure_{}_total", what), help, value, labels);
  };
  add("calls", "Calls that have ended.", figures.calls);
  add("errors", "Calls that failed, or whose reply was an error of RPC or NFS.", figures.errors);
  add("call_bytes", "Bytes of RPC calls.", figures.call_bytes);
  add("reply_bytes", "Bytes of RPC replies.", figures.reply_bytes);
  add("timed_calls", "Calls that the sums of seconds stand for.", figures.timed_calls);
  add("seconds", "Round trips of calls sent, or the time taken to answer calls served.",
      static_cast<double>(figures.answer_ns) / 1e9);
  if (procedure.side == stats::Side::sent) {
    add("wait_seconds", "Time that calls waited for a credit, memory or a connection.",
        static_cast<double>(figures.wait_ns) / 1e9);
  }
}

}  // namespace

std::string as_prometheus(std::span<const Report> reports) {
  Metrics metrics;
  for (const auto& [process, activity, hints] : reports) {
    metrics.begin(process);
    metrics.add("process_stopped", "1 while the process is stopped.", process.is_stopped ? 1 : 0);
    for (const auto& [name, counter] : counter_names) {
      metrics.add(std::string(name) + (is_level(counter) ? "" : "_total"),
                  fmt::format("{} of counters.md in the manual, for all connections.", name),
                  process.counters.*counter);
    }
    for (std::size_t i = 0; i < process.turned_away.size(); ++i) {
      metrics.add("peers_turned_away_total", "Peers that got no connection.",
                  process.turned_away[i], "," + label("cause", stats::refusal_names[i]));
    }
    add_memory(metrics, "locked", process.locked);
    add_memory(metrics, "bulk", process.bulk);
    add_endpoints(metrics, process);
    for (const auto& [procedure, figures] : process.procedures) {
      add_procedure(metrics, procedure, figures);
    }
    for (const Hint& hint : hints) {
      metrics.add("hint", "1 while rpcrdma-stat points to this cause.", 1,
                  "," + label("cause", hint.cause));
    }
  }
  return metrics.text();
}

}  // namespace rpcrdma::stat_tool
