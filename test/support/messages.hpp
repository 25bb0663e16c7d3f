// Messages for tests, built without the code under test.
#pragma once

#include <rpcrdma/binding.h>

#include <initializer_list>
#include <string>
#include <vector>

#include "base/bytes.hpp"

namespace rpcrdma::test {

using Buffer = std::vector<std::byte>;

Buffer words(std::initializer_list<std::uint32_t> values);
Buffer hex(std::string_view digits);
Buffer join(std::initializer_list<Bytes> parts);
Buffer noise(std::size_t size, std::uint32_t seed = 1);
/// With its length before it and its padding after.
Buffer opaque(Bytes data);

/// The echo programs answer with their arguments, less the first word.
inline constexpr std::uint32_t described_program = 400000;
inline constexpr std::uint32_t unbound_program = 400001;
/// (count, bulk) -> (bulk), and may be resent.
inline constexpr std::uint32_t echo_one = 1;
/// (count, status, bulk, word, bulk, word) -> (status, bulk, word, bulk, word)
inline constexpr std::uint32_t echo_two = 2;
/// (count, opaque) -> (opaque of 8 KiB at most): nothing is eligible.
inline constexpr std::uint32_t echo_plain = 3;
const rpcrdma_program& echo_description();

inline constexpr std::size_t call_header_size = 40;
inline constexpr std::size_t reply_header_size = 24;

Buffer rpc_call(std::uint32_t xid, std::uint32_t program, std::uint32_t version,
                std::uint32_t procedure, Bytes arguments = {});
Buffer rpc_reply(std::uint32_t xid, Bytes results = {});
Buffer null_call(std::uint32_t xid);
Buffer echo_call(std::uint32_t xid, Bytes data, std::uint32_t program = described_program,
                 std::uint32_t procedure = echo_one);
/// What the echo programs answer to `call`.
Buffer echo_of(Bytes call);

/// The value of RPCRDMA_TEST_`name`, or `otherwise`.
std::string setting(std::string_view name, std::string_view otherwise);
/// Whether RPCRDMA_TEST_HOST is the lab's siw, where the bulk data of a call is always copied.
bool is_on_siw();

}  // namespace rpcrdma::test
