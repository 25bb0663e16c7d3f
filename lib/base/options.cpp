#include "base/options.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <functional>
#include <numeric>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/permanent.hpp"
#include "base/text.hpp"

namespace rpcrdma {
namespace {

/// What an option takes, in words and as a parser that says whether it took the text.
struct Values {
  std::string words;
  std::function<bool(Options&, std::string_view)> assign;
};

struct Entry {
  std::string_view key;
  std::string_view preset;
  Values values;
  std::string_view meaning;
};

template <typename Field, typename Parse>
Values values(std::string words, Field Options::* field, const Parse& parse) {
  return {std::move(words),
          [field, parse = std::decay_t<Parse>(parse)](Options& options, std::string_view text) {
            const auto value = parse(text);
            if (value) {
              options.*field = static_cast<Field>(*value);
            }
            return value.has_value();
          }};
}

template <typename Parse, typename Value>
auto within(Parse parse, Value low, Value high) {
  return [=](std::string_view text) {
    const auto value = parse(text);
    return value && *value >= low && *value <= high ? value : std::nullopt;
  };
}

template <typename Field>
Values number(Field Options::* field, std::uint64_t low, std::uint64_t high) {
  return values(fmt::format("{} to {}", low, high), field, within(parse_number, low, high));
}

/// `word` leaves the field without a value.
template <typename Value>
Values number_or(std::string_view word, std::optional<Value> Options::* field, std::uint64_t high) {
  return {fmt::format("0 to {}, or {}", high, word), [=](Options& options, std::string_view text) {
            const auto value = within(parse_number, std::uint64_t{0}, high)(text);
            if (!value && lowered(text) != word) {
              return false;
            }
            options.*field = value ? std::optional(static_cast<Value>(*value)) : std::nullopt;
            return true;
          }};
}

Values size(std::size_t Options::* field, std::uint64_t low, std::uint64_t high) {
  return values(fmt::format("{} to {}", format_size(low), format_size(high)), field,
                within(parse_size, low, high));
}

Values time(Duration Options::* field, std::chrono::milliseconds low) {
  return values(
      fmt::format("{} to 3600s", low.count() == 0 ? "0" : fmt::format("{}ms", low.count())), field,
      within(parse_duration, Duration(low), Duration(std::chrono::hours(1))));
}

Values on_or_off(bool Options::* field) {
  return values("on, off", field, parse_switch);
}

/// The names are in the order of the enumerators.
template <typename Enum>
Values one_of(Enum Options::* field, const std::vector<std::string_view>& names) {
  return values(fmt::format("{}", fmt::join(names, ", ")), field, [names](std::string_view text) {
    const auto on = parse_switch(text);
    const auto name = std::ranges::find(names, on ? (*on ? "on" : "off") : lowered(text));
    return name == names.end() ? std::nullopt : std::optional(name - names.begin());
  });
}

Values policy(Policy Options::* field) {
  return one_of(field, {"auto", "on", "off"});
}

/// RFC 8797, section 4.2, can advertise no other sizes.
std::optional<std::uint64_t> parse_threshold(std::string_view text) {
  const auto value = within(parse_size, kib, 256 * kib)(text);
  return value && *value % kib == 0 ? value : std::nullopt;
}

/// Items joined by `+`, or "any", which gives an empty list.
template <typename Item>
auto list_of(std::optional<Item> (*parse_item)(std::string_view)) {
  return [parse_item](std::string_view text) -> std::optional<std::vector<Item>> {
    std::vector<Item> items;
    if (lowered(text) == "any") {
      return items;
    }
    for (const std::string_view part : split(text, '+')) {
      const auto item = parse_item(part);
      if (!item) {
        return std::nullopt;
      }
      items.push_back(*item);
    }
    // An empty value is unlikely to mean "any".
    return items.empty() ? std::nullopt : std::optional(items);
  };
}

std::optional<std::string> parse_hosts(std::string_view text) {
  if (lowered(text) == "any") {
    return "";
  }
  std::string hosts;
  for (const std::string_view part : split_hosts(text)) {
    const HostPort parsed = HostPort::parse(part);
    if (parsed.port || parsed.host.empty()) {
      return std::nullopt;
    }
    const bool has_alternatives = parsed.host.find('+') != std::string::npos;
    hosts +=
        (hosts.empty() ? "" : "+") + (has_alternatives ? '[' + parsed.host + ']' : parsed.host);
  }
  return hosts.empty() || split_hosts(hosts).size() > max_paths ? std::nullopt
                                                                : std::optional(hosts);
}

std::optional<std::vector<HostPort>> parse_addresses(std::string_view text) {
  std::vector<HostPort> addresses;
  if (lowered(text) == "none") {
    return addresses;
  }
  for (const std::string_view part : split_hosts(text)) {
    if (addresses.emplace_back(HostPort::parse(part)).host.empty()) {
      return std::nullopt;
    }
  }
  return addresses.empty() || addresses.size() >= max_paths ? std::nullopt
                                                            : std::optional(addresses);
}

std::vector<Entry> make_table() {
  using O = Options;
  using namespace std::chrono_literals;
  return {
      {"fabric", "auto", one_of(&O::fabric, {"auto", "verbs", "iwarp", "all"}),
       "The fabric to use. auto takes verbs if the address is on an RDMA device, and otherwise the "
       "built-in iwarp. With all, a listener serves both"},
      {"port", "20049", number(&O::port, 0, UINT16_MAX),
       "The port for an address that names none. With 0, a listener picks a free port. Without "
       "this option, a client under rpcrdma-run asks the server"},
      {"bind", "any", values("hosts joined by +, or any", &O::bind, parse_hosts),
       "The local addresses that a client connects from. A listener uses them if its own address "
       "names no host"},
      {"addresses", "none",
       values("addresses joined by +, or none", &O::addresses, parse_addresses),
       "Further addresses of the same server. A client spreads its connections over them"},
      {"allow", "any", values("networks joined by +, or any", &O::allow, list_of(Network::parse)),
       "The networks whose peers a listener admits, as in 192.0.2.0/24+::1"},
      {"traffic_class", "default", number_or("default", &O::traffic_class, 255),
       "The traffic class (TOS byte) that packets are marked with, which is 4 times the DSCP. With "
       "default, the host's setting applies"},
      {"connect_timeout", "10s", time(&O::connect_timeout, 1ms),
       "How long a client or a server waits for a connection to be set up"},
      {"credits", "64", number(&O::credits, 1, 4096),
       "How many calls may be in flight on one connection. A client makes no more, apart from its "
       "probe, and a server grants no more"},
      {"callback_credits", "16", number(&O::callback_credits, 1, 256),
       "How many callbacks may be in flight on one connection. A server asks for this many, and a "
       "client grants no more"},
      {"nconnect", "1", number(&O::nconnect, 1, max_paths),
       "How many connections a client spreads its calls over. Each connection has its own "
       "`credits`"},
      {"inline", "5K", values("1K to 256K, in steps of 1K", &O::inline_size, parse_threshold),
       "The largest message that goes in one RDMA Send. The two ends use the lower of their "
       "values. 5K has room for a READ or WRITE of 4K"},
      {"private_data", "on", on_or_off(&O::private_data),
       "Negotiate the inline size and remote invalidation, as in RFC 8797. With off, a Send is 1K "
       "at most and invalidates nothing"},
      {"extensions", "on", one_of(&O::extensions, {"anonymous", "on", "off"}),
       "Use the features beyond RFC 8166 if the peer also runs this library. With anonymous, a "
       "client does not send its identity"},
      {"max_message", "256M", size(&O::max_message, kib, kib * mib),
       "The largest call or reply that this end sends or accepts"},
      {"reply_size", "1032K", size(&O::reply_size, 0, kib * mib),
       "The room that a client offers for a reply whose size it cannot predict. A server that runs "
       "this library can send a longer reply"},
      {"spin_us", "auto", number_or("auto", &O::spin_us, 1'000'000),
       "How many microseconds polling may spin before it sleeps. auto is 200, and up to 5000 on a "
       "host where waking a thread is slow"},
      {"crc", "on", on_or_off(&O::crc),
       "Ask for CRC32c checksums on the built-in fabric. They are used if either end asks"},
      {"bounce", "auto", policy(&O::bounce),
       "Copy chunks through the library's buffer pool. auto copies when that is cheaper, and off "
       "copies only when there is no other way"},
      {"invalidate", "auto", policy(&O::invalidate),
       "Use remote invalidation, by which a server ends its own access to a client's memory. With "
       "auto, a server does so only on fabrics where that is known to work"},
      {"retransmit", "auto", policy(&O::retransmit),
       "After a reconnect, resend the calls that were in flight. auto resends only the calls that "
       "can safely run twice"},
      {"log", "off", one_of(&O::log, {"off", "error", "info", "debug"}),
       "Which messages to write to standard error"},
      {"stats", "on", on_or_off(&O::stats), "Let rpcrdma-stat read this process's figures"},
      {"max_connections", "4096", number(&O::max_connections, 1, 1'000'000),
       "How many connections a listener holds. Further peers are turned away"},
      {"max_connections_per_address", "0", number(&O::max_connections_per_address, 0, 1'000'000),
       "How many connections a listener holds from one address. 0 means no limit"},
      {"max_connections_by_nofile", "0", number(&O::max_connections_by_nofile, 0, INT_MAX),
       "How many connections fit into RLIMIT_NOFILE. The gateway and the Ganesha module set this "
       "themselves. 0 means no limit"},
      {"max_chunks", "16", number(&O::max_chunks, 4, 4096),
       "How many chunks a server accepts in one call"},
      {"max_segments", "1024", number(&O::max_segments, 16, 16384),
       "How many segments a server accepts in one call, counted over all its chunks"},
      {"connection_memory", "128M", size(&O::connection_memory, 64 * kib, mib * mib),
       "How much memory one connection may use for bulk data. Further calls wait"},
      {"process_memory", "2048M", size(&O::process_memory, 64 * kib, mib * mib),
       "How much memory all connections of the process together may use for bulk data. Further "
       "calls wait"},
      {"stall_timeout", "30s", time(&O::stall_timeout, 1ms),
       "How long a peer may take to answer a probe, to supply the data of one call, or to take one "
       "reply"},
      {"reconnect_timeout", "60s", time(&O::reconnect_timeout, 0ms),
       "How long a client keeps trying to reconnect while calls are waiting"},
      {"probe_interval", "15s", time(&O::probe_interval, 0ms),
       "How long a client waits for any reply before it probes the server. Also how often a server "
       "checks on an idle client. 0 turns both off"},
      {"drain_timeout", "10s", time(&O::drain_timeout, 0ms),
       "How long a server that shuts down waits for the calls in progress"},
      {"programs", "any",
       values("names or numbers joined by +, or any", &O::programs, list_of(parse_program)),
       "The RPC programs that a libtirpc server offers on RDMA, and that rpcrdma-run moves to "
       "RDMA"},
      {"fallback", "off", on_or_off(&O::fallback),
       "Under rpcrdma-run, stay on TCP if RDMA fails, and log the cause. A libnfs mount does so "
       "unless you give off"},
      {"rpcbind", "off", on_or_off(&O::rpcbind),
       "Make a libtirpc server register with rpcbind under rdma and rdma6, and a client ask "
       "rpcbind for the port"},
      {"tcp_port", "0", number(&O::tcp_port, 0, UINT16_MAX),
       "Connect only to the server under rpcrdma-run that has this TCP port. rpcrdma-run sets this "
       "itself. 0 means any server"},
      {"reply_timeout", "120s", time(&O::reply_timeout, 1ms),
       "How long the gateway and the Ganesha module wait for a reply before they close the "
       "connection"},
      {"resvport", "off", on_or_off(&O::resvport),
       "Make clients appear to come from a port below 1024. For the gateway and the Ganesha "
       "module"},
      {"insecure", "off", on_or_off(&O::insecure),
       "Make a gateway that listens on TCP also admit clients whose source port is 1024 or above"},
      {"proxy", "off", on_or_off(&O::proxy),
       "Make the gateway tell a TCP server each client's address, with version 2 of the PROXY "
       "protocol"},
      {"required", "off", on_or_off(&O::required),
       "Make Ganesha exit if the module cannot serve RDMA"},
      {"threads", "0", number(&O::threads, 0, 256),
       "How many threads the gateway or the Ganesha module runs. 0 means one for each processor, "
       "up to 8"},
  };
}

const std::vector<Entry>& table() {
  return Permanent<make_table>::get();
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replace = diagonal + (c == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replace, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

std::string suggestion_for(std::string_view key) {
  const auto distance = [key](const Entry& entry) { return edit_distance(key, entry.key); };
  const Entry& nearest = *std::ranges::min_element(table(), {}, distance);
  if (distance(nearest) <= std::max<std::size_t>(2, nearest.key.size() / 3)) {
    return fmt::format("did you mean '{}'?", nearest.key);
  }
  return "`rdma_rpcping -o help` lists them";
}

void apply(Options& options, std::string_view text, std::string_view origin) {
  for (const std::string_view item : split(text, ',')) {
    const std::size_t equals = item.find('=');
    const std::string key = lowered(trimmed(item.substr(0, equals)));
    const auto entry = std::ranges::find(table(), key, &Entry::key);
    if (entry == table().end()) {
      throw Failure(Errc::invalid_argument, fmt::format("unknown option {}{}; {}", in_quotes(key),
                                                        origin, suggestion_for(key)));
    }
    // As with mount, a key alone turns a switch on.
    const bool bare = equals == std::string_view::npos;
    const std::string_view value = bare ? "on" : trimmed(item.substr(equals + 1));
    const bool is_switch = entry->values.words.ends_with("on, off");
    if ((bare && !is_switch) || !entry->values.assign(options, value)) {
      throw Failure(Errc::invalid_argument,
                    fmt::format("option {}{} is not valid; {} takes {}", in_quotes(item), origin,
                                key, entry->values.words));
    }
    options.given.push_back(entry->key);
  }
}

Options build(std::string_view environment, std::string_view text) {
  Options options;
  for (const Entry& entry : table()) {
    entry.values.assign(options, entry.preset);
  }
  apply(options, environment, " in RPCRDMA_OPTIONS");
  apply(options, text, "");
  options.unbounded_result = options.was_given("max_message") ? options.max_message : 16 * mib;
  return options;
}

}  // namespace

bool Options::was_given(std::string_view key) const {
  return std::ranges::count(given, key) != 0;
}

Options Options::parse(std::string_view text) {
  return build({}, text);
}

Options Options::with_environment(std::string_view text) {
  const char* environment = ::secure_getenv("RPCRDMA_OPTIONS");
  return build(environment != nullptr ? environment : "", text);
}

std::vector<OptionHelp> option_help() {
  std::vector<OptionHelp> help;
  for (const Entry& entry : table()) {
    help.push_back({entry.key, entry.values.words, entry.preset, entry.meaning});
  }
  return help;
}

}  // namespace rpcrdma
