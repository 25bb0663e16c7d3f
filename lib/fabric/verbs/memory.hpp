#pragma once

#include "fabric/fabric.hpp"
#include "fabric/verbs/domain.hpp"

namespace rpcrdma::fabric::verbs {

class MemoryRegion final : public Region {
 public:
  static std::unique_ptr<Region> create(std::shared_ptr<Domain> domain, MutableBytes bytes, Use use,
                                        bool windows, Errc& why);

  MemoryRegion(std::shared_ptr<Domain> domain, Mr mr)
      : domain_(std::move(domain)), mr_(std::move(mr)) {}

  [[nodiscard]] LocalKey key() const override { return LocalKey{mr_->lkey}; }
  [[nodiscard]] Segment segment() const override {
    return {Handle{mr_->rkey}, to_length(mr_->length), reinterpret_cast<std::uintptr_t>(mr_->addr)};
  }
  [[nodiscard]] ibv_mr* get() const { return mr_.get(); }

 private:
  std::shared_ptr<Domain> domain_;
  Mr mr_;
};

/// A type-2 window: bound by a work request, and usable only through that queue pair.
class MemoryWindow final : public Window {
 public:
  static std::unique_ptr<Window> create(ibv_pd& pd);

  explicit MemoryWindow(Mw mw) : mw_(std::move(mw)) {}

  Segment prepare(Bytes bytes) override {
    return {Handle{::ibv_inc_rkey(mw_->rkey)}, to_length(bytes.size()), address_of(bytes)};
  }
  bool invalidate_now() override { return false; }
  [[nodiscard]] ibv_mw* get() const { return mw_.get(); }

 private:
  Mw mw_;
};

/// Whether libibverbs is in the mode of RDMAV_FORK_SAFE or ibv_fork_init().
bool hides_from_fork(ibv_pd& pd);

}  // namespace rpcrdma::fabric::verbs
