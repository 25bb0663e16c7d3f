#define CATCH_CONFIG_RUNNER
#include "support/catch.hpp"

// NOLINTNEXTLINE(bugprone-exception-escape): only for bad flags, and terminate() shows the text
int main(int argc, char** argv) {
  Catch::Session session;
  // The order of declaration, which Catch2 3.9 gave up. libtirpc's list of programs is global.
  session.configData().runOrder = {};
  return session.run(argc, argv);
}
