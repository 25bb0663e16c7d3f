#include "tirpc/announcement.hpp"

#include <pthread.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.hpp"

namespace rpcrdma::tirpc {
namespace {

struct Announced {
  std::weak_ptr<const bool> handle;
  MutableBytes buffer;
};
using AnnouncedList = std::vector<Announced>;

/// A key's destructor frees the list. exit() would destroy a thread_local vector before it runs
/// the atexit handlers, which may still make calls.
thread_local AnnouncedList* announced_here = nullptr;
pthread_once_t list_key_once = PTHREAD_ONCE_INIT;
pthread_key_t list_key;
int list_key_error = 0;

AnnouncedList& list_of_this_thread() {
  if (announced_here == nullptr) {
    ::pthread_once(&list_key_once, [] {
      list_key_error = ::pthread_key_create(&list_key, [](void*) {
        std::default_delete<AnnouncedList>()(std::exchange(announced_here, nullptr));
      });
    });
    auto list = std::make_unique<AnnouncedList>();
    if (const int error =
            list_key_error != 0 ? list_key_error : ::pthread_setspecific(list_key, list.get());
        error != 0) {
      throw Failure(system_error("cannot keep data for this thread", error));
    }
    announced_here = list.release();
  }
  return *announced_here;
}

}  // namespace

void Announcement::set(MutableBytes buffer) const {
  AnnouncedList& list = list_of_this_thread();
  std::ignore = take();
  std::erase_if(list, [](const Announced& each) { return each.handle.expired(); });
  list.push_back({identity_, buffer});
}

MutableBytes Announcement::take() const {
  if (announced_here == nullptr) {
    return {};
  }
  const auto found = std::ranges::find_if(*announced_here, [this](const Announced& each) {
    return !each.handle.owner_before(identity_) && !identity_.owner_before(each.handle);
  });
  if (found == announced_here->end()) {
    return {};
  }
  const MutableBytes buffer = found->buffer;
  announced_here->erase(found);
  return buffer;
}

}  // namespace rpcrdma::tirpc
