#pragma once

namespace rpcrdma::test {

/// Serves the echo programs on RPCRDMA_TEST_HOST. Writes its port to the socket `line`, as two
/// bytes, and returns an exit status once that has been closed.
int serve(int line, const char* options);

}  // namespace rpcrdma::test
