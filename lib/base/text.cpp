#include "base/text.hpp"

#include <fmt/format.h>

#include <netdb.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "base/bytes.hpp"

namespace rpcrdma {
namespace {

struct Unit {
  std::string_view name;
  std::uint64_t factor;
};

/// Reads a number and the unit after it.
template <typename Number>
std::optional<std::pair<Number, std::uint64_t>> parse_with_unit(std::string_view text,
                                                                std::span<const Unit> units) {
  text = trimmed(text);
  Number number{};
  const char* const last = std::to_address(text.end());
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), last, number);
  if (error != std::errc{}) {
    return std::nullopt;
  }
  const auto unit = std::ranges::find(units, lowered(trimmed({end, last})), &Unit::name);
  if (unit == units.end()) {
    return std::nullopt;
  }
  return std::pair{number, unit->factor};
}

std::optional<std::uint64_t> parse_scaled(std::string_view text, std::span<const Unit> units) {
  const auto parsed = parse_with_unit<std::uint64_t>(text, units);
  if (!parsed || parsed->first > std::numeric_limits<std::uint64_t>::max() / parsed->second) {
    return std::nullopt;
  }
  return parsed->first * parsed->second;
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blank = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blank), text.size()));
  return text.substr(0, text.find_last_not_of(blank) + 1);
}

std::string lowered(std::string_view text) {
  std::string out(text);
  for (char& c : out) {
    if (c >= 'A' && c <= 'Z') {
      c = static_cast<char>(c - 'A' + 'a');
    }
  }
  return out;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find(separator), text.size());
    if (const auto part = trimmed(text.substr(0, end)); !part.empty()) {
      parts.push_back(part);
    }
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

std::vector<std::string_view> split_hosts(std::string_view text) {
  std::vector<std::string_view> hosts;
  for (const std::string_view part : split(text, '+')) {
    if (!hosts.empty() && hosts.back().starts_with('[') &&
        hosts.back().find(']') == std::string_view::npos) {
      hosts.back() = {hosts.back().begin(), part.end()};
    } else {
      hosts.push_back(part);
    }
  }
  return hosts;
}

std::optional<std::uint64_t> parse_number(std::string_view text) {
  static constexpr std::array<Unit, 1> none{{{"", 1}}};
  return parse_scaled(text, none);
}

std::optional<std::uint64_t> parse_size(std::string_view text) {
  static constexpr auto units = std::to_array<Unit>({
      {"", 1},
      {"b", 1},
      {"k", kib},
      {"kib", kib},
      {"m", mib},
      {"mib", mib},
      {"g", kib * mib},
      {"gib", kib * mib},
  });
  if (text.find('.') == std::string_view::npos) {
    return parse_scaled(text, units);
  }
  // "1.5M", if it comes to whole bytes; but "4.096" may be somebody's 4096.
  const auto parsed = parse_with_unit<double>(text, units);
  const double bytes = parsed ? parsed->first * static_cast<double>(parsed->second) : -1;
  constexpr double largest_exact = 0x1p53;
  return bytes >= 0 && bytes <= largest_exact && bytes == std::floor(bytes) && parsed->second != 1
             ? std::optional(static_cast<std::uint64_t>(bytes))
             : std::nullopt;
}

std::optional<Duration> parse_duration(std::string_view text) {
  constexpr std::uint64_t second = 1'000'000'000;
  static constexpr auto units = std::to_array<Unit>({
      {"us", second / 1'000'000},
      {"ms", second / 1'000},
      {"", second},
      {"s", second},
      {"sec", second},
      {"m", 60 * second},
      {"min", 60 * second},
      {"h", 3600 * second},
  });
  constexpr double longest = 1e18;  // about 30 years: can be added to any time
  const auto parsed = parse_with_unit<double>(text, units);
  if (!parsed) {
    return std::nullopt;
  }
  const double nanoseconds = parsed->first * static_cast<double>(parsed->second);
  if (nanoseconds >= 0 && nanoseconds <= longest) {
    return std::chrono::round<Duration>(std::chrono::duration<double, std::nano>(nanoseconds));
  }
  return std::nullopt;
}

std::optional<bool> parse_switch(std::string_view text) {
  const std::string word = lowered(trimmed(text));
  if (word == "on" || word == "yes" || word == "true" || word == "1") {
    return true;
  }
  if (word == "off" || word == "no" || word == "false" || word == "0") {
    return false;
  }
  return std::nullopt;
}

std::optional<std::uint32_t> parse_program(std::string_view text) {
  const std::string word = lowered(trimmed(text));
  const bool hexadecimal = word.starts_with("0x");
  const std::string_view digits = std::string_view(word).substr(hexadecimal ? 2 : 0);
  const char* const last = std::to_address(digits.end());
  std::uint32_t number = 0;
  const auto [end, error] =
      std::from_chars(std::to_address(digits.begin()), last, number, hexadecimal ? 16 : 10);
  if (error == std::errc{} && end == last) {
    return number;
  }
  rpcent entry{};
  rpcent* found = nullptr;
  std::array<char, kib> room{};
  ::getrpcbyname_r(word.c_str(), &entry, room.data(), room.size(), &found);
  return found != nullptr ? std::optional(static_cast<std::uint32_t>(found->r_number))
                          : std::nullopt;
}

std::string format_size(std::uint64_t size) {
  if (size == 0 || size % kib != 0) {
    return std::to_string(size);
  }
  return size % mib == 0 ? fmt::format("{}M", size / mib) : fmt::format("{}K", size / kib);
}

}  // namespace rpcrdma
