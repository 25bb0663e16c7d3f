#define CATCH_CONFIG_RUNNER
#include "support/catch.hpp"

// NOLINTNEXTLINE(bugprone-exception-escape): only for bad flags, and terminate() shows the text
int main(int argc, char** argv) {
  return Catch::Session().run(argc, argv);
}
