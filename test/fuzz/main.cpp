#include <fmt/format.h>

#include <map>

#include "binding/nfs.hpp"
#include "fuzz/fuzz.hpp"

namespace rpcrdma::fuzz {
namespace {

using Target = void (*)(Bytes);

Target chosen_target() {
  using binding::nfs_program;
  const std::map<std::string, Target> targets{
      {"header", header},
      {"private-data", private_data},
      {"options", options},
      {"records", records},
      {"iwarp", iwarp},
      {"requester", requester},
      {"responder", responder},
      {"nfs2", [](Bytes input) { walk(nfs_program, 2, input); }},
      {"nfs3", [](Bytes input) { walk(nfs_program, 3, input); }},
      {"nfs4", [](Bytes input) { walk(nfs_program, 4, input); }},
      {"nfsacl",
       [](Bytes input) { walk(binding::nfsacl_program, 2 + input.size() / word_size % 2, input); }},
  };
  const auto target = targets.find(test::setting("FUZZ", ""));
  insist(target != targets.end(), "RPCRDMA_TEST_FUZZ names no target; use test/fuzz/run");
  return target->second;
}

}  // namespace

void insist(bool condition, const char* what) {
  if (!condition) {
    fmt::print(stderr, "broken: {}\n", what);
    std::abort();
  }
}

}  // namespace rpcrdma::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const auto target = rpcrdma::fuzz::chosen_target();
  target(std::as_bytes(std::span(data, size)));
  return 0;
}
