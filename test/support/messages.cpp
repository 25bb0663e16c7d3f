#include "support/messages.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace rpcrdma::test {

Buffer words(std::initializer_list<std::uint32_t> values) {
  Buffer out;
  for (const std::uint32_t value : values) {
    for (int shift = 24; shift >= 0; shift -= 8) {
      out.push_back(static_cast<std::byte>(value >> shift));
    }
  }
  return out;
}

Buffer hex(std::string_view digits) {
  std::string clean(digits);
  std::erase(clean, ' ');
  Buffer out;
  for (std::size_t at = 0; at < clean.size(); at += 2) {
    out.push_back(static_cast<std::byte>(std::stoi(clean.substr(at, 2), nullptr, 16)));
  }
  return out;
}

Buffer join(std::initializer_list<Bytes> parts) {
  Buffer out;
  for (const Bytes part : parts) {
    out.insert(out.end(), part.begin(), part.end());
  }
  return out;
}

Buffer noise(std::size_t size, std::uint32_t seed) {
  Buffer out(round_up(size, 8));
  std::uint64_t state = 0x9e3779b97f4a7c15ULL * (seed + 1ULL);
  for (std::size_t at = 0; at < out.size(); at += 8) {
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    store(out, at, state);
  }
  out.resize(size);
  return out;
}

Buffer opaque(Bytes data) {
  return join({words({static_cast<std::uint32_t>(data.size())}), data, Buffer(-data.size() % 4)});
}

const rpcrdma_program& echo_description() {
  constexpr rpcrdma_field count{RPCRDMA_COUNT, 0};
  constexpr rpcrdma_field bulk{RPCRDMA_BULK, UINT32_MAX};
  constexpr rpcrdma_field word{RPCRDMA_FIXED, 4};
  constexpr rpcrdma_field status{RPCRDMA_STATUS, 0};
  constexpr rpcrdma_field plain{RPCRDMA_OPAQUE, 8192};
  constexpr rpcrdma_field end{RPCRDMA_END, 0};
  static constexpr std::array one{count, bulk, end};
  static constexpr std::array two_arguments{count, word, bulk, word, bulk, end};
  static constexpr std::array two_results{status, bulk, word, bulk, word, end};
  static constexpr std::array none{word, plain, end};
  static constexpr auto procedures = std::to_array<rpcrdma_procedure>({
      {echo_one, one.data(), &one[1], RPCRDMA_IDEMPOTENT},
      {echo_two, two_arguments.data(), two_results.data(), 0},
      {echo_plain, none.data(), &none[1], 0},
  });
  static constexpr rpcrdma_program program{described_program, 1, procedures.data(),
                                           procedures.size()};
  return program;
}

Buffer rpc_call(std::uint32_t xid, std::uint32_t program, std::uint32_t version,
                std::uint32_t procedure, Bytes arguments) {
  return join({words({xid, 0, 2, program, version, procedure, 0, 0, 0, 0}), arguments});
}

Buffer rpc_reply(std::uint32_t xid, Bytes results) {
  return join({words({xid, 1, 0, 0, 0, 0}), results});
}

Buffer null_call(std::uint32_t xid) {
  return rpc_call(xid, unbound_program, 1, 0);
}

Buffer echo_call(std::uint32_t xid, Bytes data, std::uint32_t program, std::uint32_t procedure) {
  return rpc_call(xid, program, 1, procedure,
                  join({words({static_cast<std::uint32_t>(data.size())}), opaque(data)}));
}

Buffer echo_of(Bytes call) {
  return rpc_reply(load<std::uint32_t>(call),
                   call.subspan(std::min(call.size(), call_header_size + 4)));
}

std::string setting(std::string_view name, std::string_view otherwise) {
  const char* value = ::secure_getenv(("RPCRDMA_TEST_" + std::string(name)).c_str());
  return std::string(value != nullptr ? value : otherwise);
}

bool is_on_siw() {
  const char* siw = ::secure_getenv("LAB_SIW");
  return siw != nullptr && setting("HOST", "") == siw;
}

}  // namespace rpcrdma::test
