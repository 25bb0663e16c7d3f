#include "fabric/verbs/memory.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

unsigned access_for(Use use, bool windows) {
  switch (use) {
    case Use::source:
      break;
    case Use::general:
      return IBV_ACCESS_LOCAL_WRITE | (windows ? IBV_ACCESS_MW_BIND : 0);
    case Use::remote_read:
      return IBV_ACCESS_REMOTE_READ;
    case Use::exposed_sink:
    case Use::remote_write:
      return IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
  }
  return 0;
}

}  // namespace

std::unique_ptr<Region> MemoryRegion::create(std::shared_ptr<Domain> domain, MutableBytes bytes,
                                             Use use, bool windows, Errc& why) {
  const auto no_fork = hold_off_fork();
  const auto attempt = [&](unsigned more) {
    return Mr(
        ibv_reg_mr(domain->pd.get(), bytes.data(), bytes.size(), access_for(use, windows) | more));
  };
  // Relaxed ordering lets writes reach memory in any order. A completion still comes after all
  // that went before it, and we look at no byte before its completion.
  Mr mr = attempt(domain->relaxes_ordering ? IBV_ACCESS_RELAXED_ORDERING : 0);
  // A driver should ignore the flag if it has no use for it, but some check for unknown ones.
  if (!mr && domain->relaxes_ordering && (errno == EOPNOTSUPP || errno == EINVAL)) {
    mr = attempt(0);
    domain->relaxes_ordering = !mr;
  }
  if (!mr) {
    // EPERM is how the kernel refuses when RLIMIT_MEMLOCK is 0.
    why = errno == ENOMEM || errno == EPERM ? Errc::locked_memory
                                            : static_cast<Errc>(errno != 0 ? errno : EIO);
    return nullptr;
  }
  return std::make_unique<MemoryRegion>(std::move(domain), std::move(mr));
}

bool hides_from_fork(ibv_pd& pd) {
  // ibv_is_fork_initialized() says only "unneeded" on a recent kernel, also in that mode. But there
  // a page that is not mapped fails in madvise(), with ENOMEM, and otherwise in the kernel's
  // registration, with EFAULT. The lowest pages are never mapped.
  const auto no_fork = hold_off_fork();
  void* unmapped = reinterpret_cast<void*>(std::uintptr_t{1});  // NOLINT(*-no-int-to-ptr)
  const Mr mr(ibv_reg_mr(&pd, unmapped, 1, unsigned{IBV_ACCESS_LOCAL_WRITE}));
  return !mr && errno == ENOMEM;
}

std::unique_ptr<Window> MemoryWindow::create(ibv_pd& pd) {
  Mw mw(::ibv_alloc_mw(&pd, IBV_MW_TYPE_2));
  return mw ? std::make_unique<MemoryWindow>(std::move(mw)) : nullptr;
}

}  // namespace rpcrdma::fabric::verbs
