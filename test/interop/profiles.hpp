// The limits and quirks of real adapters, as read in rdma-core 44 to 65 and Linux 6.12. Values that
// firmware supplies are typical ones. A number in a name is the first rdma-core that behaves so.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace rpcrdma::test {

/// What a provider does about the inline size that a queue pair asks for.
enum class Inline : std::uint8_t {
  refuses_more,
  trims,
  always_gives,
  /// Reports what was asked for, and refuses longer Sends when they are posted.
  overstates,
  /// Reports what was asked for, and ignores the flag.
  ignores,
};

enum class Windows : std::uint8_t {
  none,
  work,
  bind_is_refused,
  invalidation_is_refused,
  /// The provider posts it, and the hardware fails.
  invalidation_fails,
};

enum class Connections : std::uint8_t { reliable, no_queue_pair, no_completion_queue, no_address };

/// Where a server learns how many Reads its client takes.
enum class ReadLimit : std::uint8_t { in_request, when_established, never };

struct Profile {
  std::string_view name;
  std::uint32_t vendor = 0;
  bool is_iwarp = false;
  Inline inlining = Inline::refuses_more;
  std::uint32_t inline_size = 0;
  int send_entries = 1;
  int receive_entries = 1;
  int read_entries = 1;
  int reads_in = 128;
  int reads_out = 128;
  Windows windows = Windows::none;
  bool sends_invalidate = true;
  bool negates_errors = false;
  ReadLimit read_limit = ReadLimit::in_request;
  bool listens_on_ipv6 = true;
  Connections connections = Connections::reliable;
};

inline constexpr bool roce = false;
inline constexpr bool iwarp = true;

// clang-format off
inline constexpr auto profiles = std::to_array<Profile>({
    {"mlx5", 0x02c9, roce, Inline::always_gives, 316, 30, 32, 30, 16, 16, Windows::work},
    {"mlx4", 0x02c9, roce, Inline::refuses_more, 1024, 32, 32, 30, 16, 128, Windows::work},
    {"mlx4-without-windows", 0x02c9, roce, Inline::refuses_more, 1024, 32, 32, 30, 16, 128},
    {"e810-roce", 0x8086, roce, Inline::refuses_more, 101, 13, 13, 13, 127, 255},
    {"e810-roce-64", 0x8086, roce, Inline::refuses_more, 101, 13, 13, 13, 127, 255, Windows::work},
    {"e810-iwarp", 0x8086, iwarp, Inline::refuses_more, 101, 13, 13, 13, 127, 255, Windows::none,
     true, false, ReadLimit::when_established},
    {"e810-iwarp-64", 0x8086, iwarp, Inline::refuses_more, 101, 13, 13, 13, 127, 255, Windows::work,
     true, false, ReadLimit::when_established},
    {"x722", 0x8086, iwarp, Inline::refuses_more, 48, 3, 3, 1, 63, 127, Windows::none,
     true, false, ReadLimit::when_established},
    {"bnxt_re-44", 0x14e4, roce, Inline::refuses_more, 96, 6, 6, 6, 126, 126, Windows::none, false},
    {"bnxt_re-newer", 0x14e4, roce, Inline::refuses_more, 208, 13, 13, 13, 126, 126},
    {"cxgb4", 0x1425, iwarp, Inline::always_gives, 280, 17, 4, 1, 32, 32, Windows::none, true, true},
    {"qedr-roce", 0x1077, roce, Inline::refuses_more, 256, 4, 4, 4, 32, 32},
    {"qedr-iwarp", 0x1077, iwarp, Inline::refuses_more, 128, 4, 4, 4, 32, 32},
    {"erdma", 0x1ded, iwarp, Inline::refuses_more, 96, 6, 1, 1, 128, 128, Windows::none,
     false, true, ReadLimit::never, false},
    {"hns-44", 0x19e5, roce, Inline::overstates, 32, 32, 32, 32, 128, 128,
     Windows::invalidation_fails},
    {"hns-46", 0x19e5, roce, Inline::trims, 32, 32, 32, 32, 128, 128,
     Windows::invalidation_is_refused},
    {"hns-59", 0x19e5, roce, Inline::trims, 1024, 32, 32, 32, 128, 128},
    {"mana-44", 0x1414, roce, Inline::ignores, 0, 2, 2, 2, 16, 16, Windows::none,
     false, false, ReadLimit::in_request, true, Connections::no_completion_queue},
    {"mana-45", 0x1414, roce, Inline::ignores, 0, 2, 2, 2, 16, 16, Windows::none,
     false, false, ReadLimit::in_request, true, Connections::no_queue_pair},
    {"mana-53", 0x1414, roce, Inline::ignores, 0, 2, 2, 2, 16, 16, Windows::none, false},
    {"mana-63", 0x1414, roce, Inline::ignores, 0, 2, 2, 2, 16, 16, Windows::bind_is_refused, false},
    {"hfi1", 0x1175, roce, Inline::always_gives, 0, 96, 96, 96, 16, 255},
    {"efa", 0x1d0f, roce, Inline::refuses_more, 32, 2, 3, 1, 0, 0, Windows::none,
     false, false, ReadLimit::in_request, true, Connections::no_address},
});
// clang-format on

}  // namespace rpcrdma::test
