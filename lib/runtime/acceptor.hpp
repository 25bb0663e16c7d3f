#pragma once

#include "runtime/link.hpp"

struct rpcrdma_listener {};

namespace rpcrdma::runtime {

/// What a user's listener handle stands for: it makes a Link of each peer that it admits.
class Acceptor final : public rpcrdma_listener, public Source {
 public:
  /// Throws Failure.
  Acceptor(Loop& loop, Options options, const rpcrdma_handlers& handlers, std::string_view address);
  ~Acceptor() override { loop_.unwatch(*this); }

  [[nodiscard]] const rpcrdma_info& info() const { return info_; }
  void close();

  bool poll(Time now) override;
  bool arm() override { return true; }
  void signalled(int /*descriptor*/) override { try_at_ = {}; }
  [[nodiscard]] bool is_spent() const override { return listeners_.all.empty(); }

 private:
  void admit(std::unique_ptr<fabric::Endpoint> endpoint);

  Loop& loop_;
  Options options_;
  rpcrdma_handlers handlers_;
  Listeners listeners_;
  rpcrdma_info info_{};
  std::string name_;
  List<Link, &Link::sibling> links_;
  Time try_at_ = never;
};

}  // namespace rpcrdma::runtime
