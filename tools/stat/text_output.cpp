#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "names.hpp"
#include "output.hpp"

namespace rpcrdma::stat_tool {
namespace {

/// Columns that are as wide as their widest cell.
class Table {
 public:
  /// Columns from `first_number` on are aligned to the right.
  Table(std::vector<std::string> headings, std::size_t first_number)
      : first_number_(first_number), widths_(headings.size()) {
    add(std::move(headings));
  }

  /// `remark` gets a line of its own below the row.
  void add(std::vector<std::string> cells, std::string remark = {}) {
    for (std::size_t i = 0; i < cells.size(); ++i) {
      widths_[i] = std::max(widths_[i], cells[i].size());
    }
    rows_.emplace_back(std::move(cells), std::move(remark));
  }

  [[nodiscard]] bool is_empty() const { return rows_.size() == 1; }

  void append_to(std::string& out) const {
    for (const auto& [cells, remark] : rows_) {
      for (std::size_t i = 0; i < cells.size(); ++i) {
        const std::size_t padding = widths_[i] - cells[i].size();
        out.append(2 + (i < first_number_ ? 0 : padding), ' ').append(cells[i]);
        out.append(i < first_number_ ? padding : 0, ' ');
      }
      out += remark.empty() ? "\n" : "\n    " + remark + "\n";
    }
  }

 private:
  std::size_t first_number_;
  std::vector<std::size_t> widths_;
  std::vector<std::pair<std::vector<std::string>, std::string>> rows_;
};

std::string size_text(std::uint64_t bytes) {
  constexpr std::string_view units = "KMGTPE";
  if (bytes < 1024) {
    return std::to_string(bytes);
  }
  const std::size_t unit = (std::bit_width(bytes) - 1) / 10;
  const double amount = static_cast<double>(bytes) / static_cast<double>(1ULL << 10 * unit);
  return fmt::format("{:.1f}{}", amount, units[unit - 1]);
}

std::string age_text(Duration age) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(age).count();
  const auto minutes = seconds / 60;
  const auto hours = minutes / 60;
  if (hours == 0) {
    return minutes == 0 ? fmt::format("{}s", seconds)
                        : fmt::format("{}m{:02}s", minutes, seconds % 60);
  }
  return hours < 24 ? fmt::format("{}h{:02}m", hours, minutes % 60)
                    : fmt::format("{}d{:02}h", hours / 24, hours % 24);
}

std::string cell(const std::optional<Address>& address) {
  return address ? printable(address->to_string()) : "-";
}

std::string cell(const std::string& text) {
  return text.empty() ? "-" : printable(text);
}

std::string memory_text(const Memory& memory) {
  return size_text(memory.bytes) +
         (memory.limit ? " of " + size_text(*memory.limit) : ", no limit");
}

std::string error_text(const LastError& error) {
  return fmt::format("{} ago: {}", age_text(error.age), printable(error.text));
}

void append_connections(std::string& out, const Process& process) {
  Table table(
      {"STATE", "ROLE", "LOCAL", "PEER", "FABRIC", "DEVICE", "AGE", "CREDITS", "CALLS", "BYTES"},
      6);
  for (const Listener& each : process.listeners) {
    table.add({name_of(each.state), "server", cell(each.local), "-", cell(each.fabric), "-",
               age_text(each.age)});
  }
  for (const Connection& each : process.connections) {
    const Counters& counters = each.counters;
    table.add({name_of(each.state), name_of(each.role), cell(each.local), cell(each.peer),
               cell(each.fabric), cell(each.device), age_text(each.age),
               fmt::format("{}/{}", each.credits_in_use, each.credits_granted),
               std::to_string(counters.calls_sent + counters.calls_received),
               size_text(counters.bytes())},
              each.last_error ? "last error, " + error_text(*each.last_error) : "");
  }
  if (!table.is_empty()) {
    table.append_to(out);
  }
}

void append_state(std::string& out, const Process& process) {
  const Counters& counters = process.counters;
  out += fmt::format("  calls: {} received, {} sent; bytes: {}\n", counters.calls_received,
                     counters.calls_sent, size_text(counters.bytes()));
  out += fmt::format("  locked memory: {}; bulk memory: {}\n", memory_text(process.locked),
                     process.bulk.limit ? memory_text(process.bulk) : "0");
  std::vector<std::string> refusals;
  for (std::size_t i = 0; i < process.turned_away.size(); ++i) {
    if (process.turned_away[i] != 0) {
      refusals.push_back(fmt::format("{} ({})", process.turned_away[i], stats::refusal_names[i]));
    }
  }
  if (!refusals.empty()) {
    out += fmt::format("  peers turned away: {}\n", fmt::join(refusals, ", "));
  }
  if (process.last_error) {
    out += fmt::format("  last error of an ended connection, {}, {}\n",
                       cell(process.last_error_peer), error_text(*process.last_error));
  }
  append_connections(out, process);
}

void append_rates(std::string& out, const Activity& activity) {
  for (const stats::Side side : {stats::Side::served, stats::Side::sent}) {
    const bool is_sent = side == stats::Side::sent;
    std::vector<std::string> headings{
        is_sent ? "SENT" : "SERVED",    "PROCEDURE", "CALLS/s", "CALL kB/s", "REPLY kB/s", "ERRORS",
        is_sent ? "RTT ms" : "TIME ms", "WAIT ms"};
    const std::size_t columns = headings.size() - (is_sent ? 0 : 1);
    headings.resize(columns);
    Table table(std::move(headings), 2);
    for (const auto& [procedure, figures] : activity.procedures) {
      const auto rate = [&activity](std::uint64_t count, double unit) {
        return fmt::format("{:.1f}", per_second(count, activity) / unit);
      };
      const auto mean = [timed = figures.timed_calls](std::uint64_t sum) {
        const auto seconds = mean_seconds(sum, timed);
        return seconds ? fmt::format("{:.3f}", *seconds * 1e3) : "-";
      };
      std::vector<std::string> cells{
          procedure.program +
              (procedure.version != 0 ? fmt::format(" v{}", procedure.version) : ""),
          procedure.name,
          rate(figures.calls, 1),
          rate(figures.call_bytes, 1024),
          rate(figures.reply_bytes, 1024),
          std::to_string(figures.errors),
          mean(figures.answer_ns),
          mean(figures.wait_ns)};
      cells.resize(columns);
      if (procedure.side == side) {
        table.add(std::move(cells));
      }
    }
    if (!table.is_empty()) {
      table.append_to(out);
    }
  }
  if (activity.procedures.empty()) {
    out += "  no call has ended\n";
  }
}

}  // namespace

std::string as_text(std::span<const Report> reports) {
  std::string out;
  for (const auto& [process, activity, hints] : reports) {
    out += fmt::format("{}{}, process {}{}\n", out.empty() ? "" : "\n", printable(process.command),
                       process.pid, process.is_stopped ? ", stopped" : "");
    if (activity) {
      append_rates(out, *activity);
    } else {
      append_state(out, process);
    }
    for (const Hint& hint : hints) {
      out += fmt::format("  hint: {}\n", printable(hint.text));
    }
  }
  return out;
}

}  // namespace rpcrdma::stat_tool
