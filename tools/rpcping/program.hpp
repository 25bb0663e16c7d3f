// The program that `rdma_rpcping --listen` serves beside procedure 0:
//
//   struct request { unsigned size; unsigned seed; bool verify; opaque data<>; };
//   opaque<>  READ(request)     = 1;   `size` bytes of the pattern for `seed`
//   bool      WRITE(request)    = 2;   whether `data` is that pattern; TRUE without `verify`
//   opaque<>  ECHO(request)     = 3;   `data`, of which `size` is the length
//   unsigned  TCP_PORT(request) = 4;   where the same is served on plain TCP, or 0
#pragma once

#include <rpcrdma/binding.h>

#include <functional>
#include <map>
#include <vector>

#include "base/bytes.hpp"
#include "payload_memory.hpp"
#include "settings.hpp"

namespace rpcrdma::rpcping {

inline constexpr std::uint32_t own_program = 0x20049001;
inline constexpr std::uint32_t own_version = 1;
/// The same procedures without a description, so that what does not fit inline is a long message.
inline constexpr std::uint32_t long_version = 2;

inline constexpr std::size_t call_header_size = 10 * word_size;
inline constexpr std::size_t reply_header_size = 6 * word_size;
/// Up to and including the length of `data`.
inline constexpr std::size_t request_size = 4 * word_size;

const rpcrdma_program& own_description();

/// Bytes that do not repeat, so that one in the wrong place shows.
class Pattern {
 public:
  explicit Pattern(std::size_t capacity);

  [[nodiscard]] Bytes of(std::uint32_t seed, std::size_t size) const {
    return memory().subspan(seed % seeds, size);
  }
  [[nodiscard]] MutableBytes memory() const { return memory_.bytes(); }

 private:
  static constexpr std::size_t seeds = 251;

  PayloadMemory memory_;
};

/// A call or a reply: its first words, and the data that follows them.
struct Message {
  [[nodiscard]] std::array<Bytes, 3> pieces() const {
    return {Bytes(head).first(head_size), data, padding_for(data.size())};
  }

  std::array<std::byte, call_header_size + request_size> head{};
  std::size_t head_size = 0;
  Bytes data;
};

/// `data` is what the call writes, or expects to read.
Message make_call(const Settings& settings, std::uint32_t xid, std::uint32_t version,
                  std::uint32_t seed, Bytes data);

/// Whether the results, all in one piece, are what the call for `data` should get.
bool are_sound(const Settings& settings, Bytes results, Bytes data);

class Service {
 public:
  struct Call {
    std::uint32_t xid, program, version, procedure;
    Bytes arguments;
  };

  /// `announce` hears of the memory that replies will come from.
  Service(Options options, std::uint16_t tcp_port, std::function<void(MutableBytes)> announce)
      : options_(std::move(options)), tcp_port_(tcp_port), announce_(std::move(announce)) {}

  /// The reply's data may lie in the arguments.
  Message answer(const Call& call);

 private:
  Message run(const Call& call);
  const Pattern& pattern(std::size_t size);

  Options options_;
  std::uint16_t tcp_port_;
  std::function<void(MutableBytes)> announce_;
  std::map<std::size_t, Pattern> patterns_;
};

}  // namespace rpcrdma::rpcping
