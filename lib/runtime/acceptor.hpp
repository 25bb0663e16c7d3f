#pragma once

#include "platform/listener_set.hpp"
#include "runtime/link.hpp"
#include "runtime/rota.hpp"

struct rpcrdma_listener {};

namespace rpcrdma::runtime {

/// What a user's listener handle stands for: it makes a Link of each peer that it is given.
class Acceptor final : public rpcrdma_listener, public Source {
 public:
  /// One that listens, and one that takes a share of another's peers. Both throw Failure.
  Acceptor(Loop& loop, Options options, const rpcrdma_handlers& handlers, std::string_view address);
  Acceptor(Loop& loop, const Acceptor& shared, const rpcrdma_handlers& handlers);
  ~Acceptor() override { stop_accepting(); }

  // As in <rpcrdma/transport.h>.
  [[nodiscard]] const rpcrdma_info& info() const { return info_; }
  void drain(void (*done)(void*), void* context);
  void close();

  bool poll(Time now) override;
  bool arm() override { return true; }
  void signalled(int /*descriptor*/) override { try_at_ = {}; }
  [[nodiscard]] bool is_spent() const override { return closed_; }

 private:
  void watch();
  void stop_accepting();
  void accept(Time now);
  void admit(std::unique_ptr<fabric::Endpoint> endpoint);
  void adopt_arrivals();
  bool finish_draining(Time now);

  Loop& loop_;
  const Options options_;
  rpcrdma_handlers handlers_;
  std::optional<platform::ListenerSet> listeners_;
  rpcrdma_info info_{};
  std::string name_;
  std::shared_ptr<Rota> rota_;
  Rota::Member& member_;
  List<Link, &Link::sibling> links_;
  Time try_at_ = never;

  bool draining_ = false;
  void (*drained_)(void*) = nullptr;
  void* drained_context_ = nullptr;
  bool closed_ = false;
};

}  // namespace rpcrdma::runtime
