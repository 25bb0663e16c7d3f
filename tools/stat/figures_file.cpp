#include "figures_file.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/bytes.hpp"
#include "base/clock.hpp"
#include "names.hpp"

namespace rpcrdma::stat_tool {
namespace {

using stats::Kind;
using stats::record_size;

constexpr std::size_t block_size = 256 * record_size;
constexpr std::size_t max_procedures = 65'536;

template <typename Record>
Record record_in(Bytes bytes) {
  Record record{};
  std::memcpy(static_cast<void*>(&record), bytes.first(sizeof record).data(), sizeof record);
  return record;
}

template <std::size_t size>
std::string text_of(const stats::Text<size>& text) {
  return {text.begin(), std::ranges::find(text, '\0')};
}

std::optional<Address> address_of(const stats::SocketAddress& start) {
  sockaddr_storage storage{};
  std::memcpy(&storage, &start, sizeof start);
  const bool is_known = storage.ss_family == AF_INET || storage.ss_family == AF_INET6;
  return is_known ? std::optional(Address(storage).unmapped()) : std::nullopt;
}

void add_to(stats::ProcedureFigures& sum, const stats::ProcedureFigures& more) {
  for (const auto field : figure_fields) {
    sum.*field += more.*field;
  }
}

std::size_t size_of(const Descriptor& file) {
  struct ::stat status{};
  ::fstat(file.get(), &status);
  return static_cast<std::size_t>(status.st_size);
}

/// Some records, read between two looks at their revisions.
class Block {
 public:
  /// False at the end of the file.
  bool read(const Descriptor& file, std::size_t offset) {
    // A process that has been stopped in the middle of a change never finishes it.
    for (int tries = 0; tries < 3; ++tries) {
      size_ = block_size;
      for (std::vector<std::byte>& copy : copies_) {
        const ssize_t got = ::pread(file.get(), copy.data(), size_, static_cast<off_t>(offset));
        size_ = static_cast<std::size_t>(std::max<ssize_t>(got, 0));
      }
      if (is_settled()) {
        break;
      }
    }
    return count() != 0;
  }

  [[nodiscard]] std::size_t count() const { return size_ / record_size; }
  [[nodiscard]] Bytes record(std::size_t index) const { return record_of(copies_[1], index); }
  /// Otherwise only the record's numbers can be used.
  [[nodiscard]] bool is_settled(std::size_t index) const {
    const std::uint32_t before = record_in<stats::Head>(record_of(copies_[0], index)).revision;
    return before % 2 == 0 &&
           before == record_in<stats::Head>(record_of(copies_[2], index)).revision;
  }

 private:
  static Bytes record_of(Bytes copy, std::size_t index) {
    return copy.subspan(index * record_size, record_size);
  }
  [[nodiscard]] bool is_settled() const {
    std::size_t index = 0;
    while (index < count() && is_settled(index)) {
      ++index;
    }
    return index == count();
  }

  std::vector<std::vector<std::byte>> copies_{3, std::vector<std::byte>(block_size)};
  std::size_t size_ = 0;
};

/// Turns records into a Process. add() returns false for one that is damaged.
class Decoder {
 public:
  explicit Decoder(Process& process) : process_(process) {}

  void add(const stats::ProcessRecord& record, bool is_settled) {
    process_.since = record.since;
    process_.is_relay = record.is_relay != 0;
    process_.turned_away = record.turned_away;
    if (is_settled) {
      process_.last_error = decode(record.last_error);
      process_.last_error_peer = address_of(record.last_error_peer);
    }
  }

  bool add(Bytes record, bool is_settled) {
    switch (record_in<stats::Head>(record).kind) {
      case Kind::blank:
        return true;
      case Kind::listener:
        return !is_settled || add(record_in<stats::ListenerRecord>(record));
      case Kind::connection:
        return add(record_in<stats::ConnectionRecord>(record), is_settled);
      case Kind::procedures:
        return add(record_in<stats::ProceduresRecord>(record));
      default:
        return false;
    }
  }

  void finish() {
    process_.bulk.bytes = process_.counters.pool_bytes;
    for (const auto& [key, figures] : rows_) {
      add_to(process_.procedures[name_procedure(key)], figures);
    }
  }

 private:
  static bool is_sound(const stats::Description& description) {
    return raw(description.state) < stats::state_names.size() && description.role <= Role::server;
  }

  [[nodiscard]] Duration age_of(Time time) const {
    return process_.read_at - std::clamp(time, Time(), process_.read_at);
  }

  [[nodiscard]] std::optional<LastError> decode(const stats::LastError& error) const {
    const std::string text = text_of(error.text);
    return text.empty() ? std::nullopt : std::optional(LastError{age_of(error.time), text});
  }

  Listener decode(const stats::Description& description) {
    process_.bulk.limit = std::max(process_.bulk.limit.value_or(0), description.bulk_limit);
    return {description.state, text_of(description.fabric), age_of(description.since),
            address_of(description.local)};
  }

  bool add(const stats::ListenerRecord& record) {
    if (is_sound(record.description) && record.description.state != stats::State::unused) {
      process_.listeners.push_back(decode(record.description));
    }
    return is_sound(record.description);
  }

  bool add(const stats::ConnectionRecord& record, bool is_settled) {
    const stats::Description& description = record.description;
    if (!is_sound(description)) {
      return false;
    }
    for (const auto& [name, counter] : counter_names) {
      process_.counters.*counter += record.counters.*counter;
    }
    if (!is_settled || description.state == stats::State::unused) {
      return true;
    }
    Connection& connection = process_.connections.emplace_back();
    static_cast<Listener&>(connection) = decode(description);
    connection.role = description.role;
    connection.peer = address_of(description.peer);
    connection.device = text_of(description.device);
    connection.counters = stats::own_counters(record);
    connection.last_error = decode(record.last_error);
    if (description.state == stats::State::established ||
        description.state == stats::State::draining) {
      connection.credits_granted = record.credits.granted;
      connection.credits_in_use = stats::credits_in_use(record);
      connection.waits_for_memory = record.is_short_of_memory != 0;
    }
    return true;
  }

  bool add(const stats::ProceduresRecord& record) {
    for (const auto& [key, figures] : record.rows) {
      if (key.side > stats::Side::served || rows_.size() == max_procedures) {
        return false;
      }
      // A row gets its key before its first call, and keeps it.
      if (key.side != stats::Side::unused && figures.calls != 0) {
        add_to(rows_[key], figures);
      }
    }
    return true;
  }

  Process& process_;
  std::map<stats::ProcedureKey, stats::ProcedureFigures> rows_;
};

void check(const stats::ProcessRecord& first, std::size_t file_size) {
  if (first.magic != stats::magic || first.head.kind != Kind::process ||
      file_size > stats::max_file_size) {
    throw Failure(Errc::invalid_argument, "its figures are damaged");
  }
  if (first.format_version != stats::format_version) {
    throw Failure(Errc::invalid_argument,
                  "it uses another version of the library; use that version's rpcrdma-stat, or "
                  "restart the process");
  }
}

}  // namespace

bool read_figures(const Descriptor& file, int own_pid, Process& process) {
  Block block;
  process.read_at = read_clock();
  if (!block.read(file, 0)) {
    return false;
  }
  const auto first = record_in<stats::ProcessRecord>(block.record(0));
  const std::size_t size = size_of(file);
  check(first, size);
  if (first.pid != own_pid) {
    return false;
  }
  Decoder decoder(process);
  decoder.add(first, block.is_settled(0));
  std::size_t damaged = 0;
  std::size_t offset = 0;
  do {
    for (std::size_t index = offset == 0 ? 1 : 0; index < block.count(); ++index) {
      damaged += decoder.add(block.record(index), block.is_settled(index)) ? 0 : 1;
    }
    offset += block_size;
  } while (offset < size && block.read(file, offset));

  decoder.finish();
  if (damaged != 0) {
    process.flaw = fmt::format("{} of its records are damaged, and are left out", damaged);
  } else if (first.wanted_size > size) {
    process.flaw = fmt::format(
        "some of its figures are left out; they need RLIMIT_FSIZE (`ulimit -f`) to be {} KiB",
        first.wanted_size / kib);
  }
  return true;
}

}  // namespace rpcrdma::stat_tool
