#include "tirpc/reply_batch.hpp"

#include <cctype>
#include <string>

#include "support/catch.hpp"

namespace rpcrdma::test {
namespace {

/// Each letter is a queued call of that procedure, and a capital one runs for long. In the result,
/// a call is followed by `.` if its reply is held, and by `!` if replies that were held leave.
std::string batched(std::string_view calls) {
  using namespace std::chrono_literals;
  const auto request_for = [](char letter) {
    rpcrdma_request request{};
    request.procedure = static_cast<std::uint32_t>(std::tolower(letter));
    return request;
  };
  tirpc::ReplyBatch batch;
  std::string story;
  for (; !calls.empty(); calls.remove_prefix(1)) {
    const bool is_last = calls.size() == 1;
    const rpcrdma_request next = request_for(calls[is_last ? 0 : 1]);
    story += calls.front();
    story += batch.begin(request_for(calls.front()), is_last ? nullptr : &next) ? "." : "";
    story += batch.end(std::isupper(calls.front()) != 0 ? 1000us : 1us) ? "!" : "";
  }
  return story;
}

TEST_CASE("a reply waits only for a procedure that has just been quick") {
  CHECK(batched("a") == "a");
  CHECK(batched("aaaa") == "aa.a.a!");
  CHECK(batched("abab") == "abab");
  CHECK(batched("aaab") == "aa.a!b");
  CHECK(batched("AAAA") == "AAAA");
  CHECK(batched("aaAaaa") == "aa.A.!aa.a!");
  CHECK(batched("aaaaaaaaaaa") == "aa.a.a.a.a.a.a.a!a.a!");
}

}  // namespace
}  // namespace rpcrdma::test
