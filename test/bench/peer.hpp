// The clients and servers that test/bench/run sets against each other, beside rdma_rpcping.
#pragma once

#include <map>

#include "base/address.hpp"
#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/text.hpp"
#include "bench/meter.hpp"

namespace rpcrdma::bench {

/// A baseline's buffer. One from malloc() starts 16 bytes into a page, and some processors copy
/// between that and the start of a socket's page at a fraction of their speed.
class MidPage {
 public:
  explicit MidPage(std::size_t size) : memory_(size + 2 * page, std::byte{1}) {
    const std::size_t start = address_of(memory_);
    bytes_ = MutableBytes(memory_).subspan(round_up(start, page) - start + page / 2, size);
  }

  [[nodiscard]] MutableBytes bytes() const { return bytes_; }

 private:
  static constexpr std::size_t page = 4 * kib;

  std::vector<std::byte> memory_;
  MutableBytes bytes_;
};

/// KEY=VALUE words from the command line.
struct Arguments {
  [[nodiscard]] std::string text(const std::string& key) const {
    const auto found = values.find(key);
    return found != values.end() ? found->second : "";
  }
  [[nodiscard]] std::size_t number(const std::string& key, std::size_t otherwise = 0) const {
    return parse_size(text(key)).value_or(otherwise);
  }
  [[nodiscard]] Address address() const {
    return resolve(text("host"), static_cast<std::uint16_t>(number("port"))).front();
  }
  [[nodiscard]] Duration length() const { return parse_duration(text("seconds")).value(); }
  /// Else `options` is for rpcrdma.
  [[nodiscard]] bool on_tcp() const { return text("options") == "tcp"; }

  std::map<std::string, std::string> values;
};

// Both without Nagle's delay.
Descriptor listen_on(const Address& address);
Descriptor connect_to(const Address& address);
void announce_port(std::uint16_t port);

// Both spin, and are false at the end of the stream.
bool send_all(int socket, Bytes bytes);
bool receive_all(int socket, MutableBytes bytes);

/// Plain TCP with no protocol: `batch` times `out` bytes one way, and `in` bytes back for each.
void serve_raw(const Arguments& arguments);
void call_raw(const Arguments& arguments);

/// The rpcgen program of the tests.
void serve_rpcgen(const Arguments& arguments);
void call_rpcgen(const Arguments& arguments);

/// Reads or writes the file `bench` of an NFSv3 `export`, by whatever way libnfs is given.
void call_libnfs(const Arguments& arguments);

/// Makes one call over and over: `head`, in hexadecimal, and then `out` bytes.
void replay(const Arguments& arguments);

/// `calls` NULL calls on the C table, `depth` at a time, and nothing else.
void serve_bare(const Arguments& arguments);
void call_bare(const Arguments& arguments);

/// NULL calls between two loops of one thread, for a profiler to count.
void call_in_step(const Arguments& arguments);

}  // namespace rpcrdma::bench
