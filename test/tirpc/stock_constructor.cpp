// A library that makes a handle while it is being loaded.
#include <rpc/rpc.h>

namespace {

[[gnu::constructor]] void call_early() {
  if (CLIENT* client = clnt_create("127.0.0.1", 0x20049013, 1, "tcp")) {
    clnt_destroy(client);
  }
}

}  // namespace
