#include "relay/pooled_reader.hpp"

#include <algorithm>

namespace rpcrdma::relay {

std::optional<MutableBytes> PooledReader::reserve(Bytes gathered, std::size_t needed,
                                                  std::size_t wanted) {
  if (!record_.buffer || needed > record_.buffer->size) {
    const bool is_charged = needed > max_short_;
    if (is_charged && !account_.raise(record_.charge, std::max(wanted, gathered.size() + needed))) {
      return std::nullopt;
    }
    Buffer larger = get_buffer(connection_, std::max(wanted, word_size));
    if (is_charged) {
      account_.raise_without_waiting(record_.charge, larger->size);
    }
    copy(gathered, to_bytes({larger->data, larger->size}));
    record_.buffer = std::move(larger);
  }
  return to_bytes({record_.buffer->data, record_.buffer->size});
}

Record* PooledReader::peek(rpcrdma_connection* connection) {
  connection_ = connection;
  const std::optional<Bytes> whole = next();
  record_.size = whole.value_or(Bytes()).size();
  return whole ? &record_ : nullptr;
}

Record PooledReader::take() {
  pop();
  return std::exchange(record_, {});
}

}  // namespace rpcrdma::relay
