#include "fabric/iwarp/stag_table.hpp"

#include <unistd.h>

#include "base/error.hpp"

namespace rpcrdma::fabric::iwarp {

Handle StagTable::draw() {
  if (random_left_ == 0) {
    if (::getentropy(random_.data(), sizeof random_) != 0) {
      throw Failure(system_error("cannot get random STags"));
    }
    random_left_ = random_.size();
  }
  return random_[--random_left_];
}

void StagTable::add(TaggedBuffer& buffer) {
  if (4 * used_ >= slots_.size()) {
    // STags that differ in their low bits still do with one bit more.
    const auto old = std::exchange(slots_, std::vector<TaggedBuffer*>(2 * slots_.size()));
    for (TaggedBuffer* each : old) {
      if (each != nullptr) {
        slots_[slot_of(each->stag)] = each;
      }
    }
  }
  // Some adapters give STag 0 a meaning of its own.
  Handle stag{};
  while (stag == Handle{} || slots_[slot_of(stag)] != nullptr) {
    stag = draw();
  }
  buffer.stag = stag;
  slots_[slot_of(stag)] = &buffer;
  ++used_;
}

void StagTable::remove(TaggedBuffer& buffer) {
  if (TaggedBuffer*& slot = slots_[slot_of(buffer.stag)]; slot == &buffer) {
    slot = nullptr;
    --used_;
  }
  buffer.access = TaggedBuffer::Access::none;
}

TaggedBuffer* StagTable::find(Handle stag) const {
  TaggedBuffer* buffer = slots_[slot_of(stag)];
  const bool live =
      buffer != nullptr && buffer->stag == stag && buffer->access != TaggedBuffer::Access::none;
  return live ? buffer : nullptr;
}

}  // namespace rpcrdma::fabric::iwarp
