#pragma once

#include <memory>

namespace rpcrdma {

/// The one result of `make`, which is never destroyed: an atexit handler or another thread may
/// still make calls while the process exits.
///
/// It is built when the library is loaded, or earlier if it is used earlier. Otherwise a child
/// that is forked while another thread builds it would wait for that thread for ever.
template <auto make>
class Permanent {
 public:
  using Value = decltype(make());

  static const Value& get() {
    static const Value& value = *std::make_unique<const Value>(make()).release();
    static_cast<void>(&built_on_load_);
    return value;
  }

 private:
  static inline const Value* const built_on_load_ = &get();
};

}  // namespace rpcrdma
