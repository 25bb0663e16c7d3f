#include "stats/entry.hpp"

namespace rpcrdma::stats {
namespace {

template <std::size_t size>
void assign(Text<size>& field, std::string_view text) {
  field = {};
  text.copy(field.data(), size);
}

SocketAddress shortened(const Address& address) {
  SocketAddress start{};
  std::memcpy(&start, &address.storage(), sizeof start);
  return start;
}

}  // namespace

template <typename Record>
Entry<Record>::Entry(Registry* registry)
    : registry_(registry),
      private_(registry != nullptr ? nullptr : std::make_unique<Record>()),
      record_(registry != nullptr ? registry->take<Record>() : *private_) {}

template <typename Record>
Entry<Record>::~Entry() {
  if (registry_ != nullptr) {
    revise(record_, [this] { record_.description = {}; });
    registry_->put(record_);
  }
}

template <typename Record>
void Entry<Record>::describe(const Subject& subject, Time now) noexcept {
  Description& description = record_.description;
  if (registry_ != nullptr && description.state == State::unused) {
    registry_->share();
  }
  revise(record_, [&] {
    if (std::exchange(description.state, subject.state) != subject.state) {
      description.since = now;
    }
    description.role = subject.role;
    description.bulk_limit = subject.bulk_limit;
    description.local = shortened(subject.local);
    description.peer = shortened(subject.peer);
    assign(description.fabric, subject.fabric);
    assign(description.device, subject.device);
  });
}

template <typename Record>
void Entry<Record>::turn_away(Refusal why) const noexcept {
  if (registry_ != nullptr) {
    registry_->turn_away(why);
  }
}

template class Entry<ListenerRecord>;
template class Entry<ConnectionRecord>;

ConnectionEntry::ConnectionEntry(Registry* registry) : Entry(registry) {
  ConnectionRecord& own = record();
  revise(own, [&own] {
    own.earlier = own.counters;
    own.credits = {};
    own.is_short_of_memory = 0;
    own.last_error = {};
  });
}

ConnectionEntry::~ConnectionEntry() {
  ConnectionRecord& own = record();
  own.counters.pool_bytes = own.counters.pool_busy_bytes = 0;
  if (registry_ != nullptr && own.last_error.text.front() != '\0') {
    registry_->remember(own.description.peer, own.last_error);
  }
}

void ConnectionEntry::note_error(std::string_view text, Time now) noexcept {
  revise(record(), [&] {
    record().last_error.time = now;
    assign(record().last_error.text, text);
  });
}

}  // namespace rpcrdma::stats
