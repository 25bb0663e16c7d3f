// peer JOB KEY=VALUE...
#include <unistd.h>

#include "bench/peer.hpp"

int main(int argc, char** argv) {
  using namespace rpcrdma::bench;  // NOLINT(google-build-using-namespace)
  constexpr unsigned lifetime = 1800;
  ::alarm(lifetime);
  try {
    const std::map<std::string, void (*)(const Arguments&)> jobs{
        {"serve-raw", serve_raw},   {"raw", call_raw},   {"serve-rpcgen", serve_rpcgen},
        {"rpcgen", call_rpcgen},    {"replay", replay},  {"in-step", call_in_step},
        {"serve-bare", serve_bare}, {"bare", call_bare}, {"libnfs", call_libnfs}};
    const std::span words(argv, static_cast<std::size_t>(argc));
    require(argc > 1 && jobs.contains(words[1]), "test/bench/run is what runs this");
    Arguments arguments;
    for (const std::string word : words.subspan(2)) {
      const std::size_t equals = word.find('=');
      arguments.values[word.substr(0, equals)] = word.substr(equals + 1);
    }
    jobs.at(words[1])(arguments);
    return 0;
  } catch (const std::exception& failure) {
    static_cast<void>(std::fprintf(stderr, "peer: %s\n", failure.what()));
    return 1;
  }
}
