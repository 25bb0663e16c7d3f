// Values as people type them. The parsers return nothing for what they cannot be sure of.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.hpp"

namespace rpcrdma {

std::string_view trimmed(std::string_view text);
std::string lowered(std::string_view text);
/// The parts between separators, trimmed, without the empty ones.
std::vector<std::string_view> split(std::string_view text, char separator);
/// The same at `+`, but not within brackets, which hold the alternative addresses of one host.
std::vector<std::string_view> split_hosts(std::string_view text);

std::optional<std::uint64_t> parse_number(std::string_view text);
/// "4096", "4k", "4KiB", "1.5M". Units are powers of 1024; "4KB" could be either, and is refused.
std::optional<std::uint64_t> parse_size(std::string_view text);
/// "0.2" and "5s" in seconds, or "200ms", "50us", "2min", "1h".
std::optional<Duration> parse_duration(std::string_view text);
std::optional<bool> parse_switch(std::string_view text);

/// An RPC program: "100003", "0x20000001", or a name from /etc/rpc such as "nfs".
std::optional<std::uint32_t> parse_program(std::string_view text);
/// The shortest exact form that parse_size() takes.
std::string format_size(std::uint64_t size);

}  // namespace rpcrdma
