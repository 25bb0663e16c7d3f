// Lets Ganesha decode a call from the memory that its Read chunk was pulled into.
#pragma once

#include <memory>
#include <mutex>

#include "base/bytes.hpp"
#include "base/types.hpp"

struct rpc_xdr;

namespace rpcrdma::ganesha {

/// The relay may have to take the bytes back at any time, so each access is a copy under a lock.
class LentCall : Immovable {
 public:
  /// Holds the RPC header, and the arguments that Ganesha's reply cache sums in place.
  static constexpr std::size_t min_size = 2 * kib;

  explicit LentCall(Bytes call) : call_(call) {}

  /// False if those bytes are not there, or no longer.
  bool read(std::size_t position, MutableBytes into);
  /// Waits for a read() that is under way.
  void withdraw();

 private:
  std::mutex mutex_;
  Bytes call_;
};

/// A stream that XDR_DESTROY frees, or null if the call has been withdrawn.
rpc_xdr* open_for_decoding(std::shared_ptr<LentCall> call);

}  // namespace rpcrdma::ganesha
