// An RDMA connection that is written and read as a stream of records (RFC 5531, section 11).
#pragma once

#include <boost/container/small_vector.hpp>

#include "base/address.hpp"
#include "base/bytes.hpp"
#include "base/list.hpp"
#include "base/recycler.hpp"
#include "base/types.hpp"
#include "tirpc/errors.hpp"

namespace rpcrdma::preload {

/// It resends nothing, since its user does. Only one thread at a time may use it.
class NfsStream : Immovable {
 public:
  /// Begins to connect, with the traffic class of `socket`. Throws Failure.
  NfsStream(const Address& server, int socket);

  /// Takes all of them. They leave with the next flush() or poll().
  void write(Bytes bytes) noexcept;
  /// Returns how much it filled.
  std::size_t read(MutableBytes room);

  // As in <rpcrdma/transport.h>.
  bool poll() { return tirpc::transport().poll(loop_.get()) != 0; }
  void flush() { tirpc::transport().flush(loop_.get()); }
  void wait(Duration time);
  [[nodiscard]] int descriptor() const { return tirpc::transport().descriptor(loop_.get()); }

  [[nodiscard]] bool has_reply() const { return !answered_.empty(); }
  /// The start of the first reply, of which nothing has been read. Empty for a call that failed.
  [[nodiscard]] Bytes peek() const;
  /// Why a call was lost. No later one is sent, but the replies that have come can be read.
  [[nodiscard]] const Error& failure() const { return failure_; }
  [[nodiscard]] bool is_idle() const { return exchanges_.in_use() == 0 && head_size_ == 0; }

 private:
  struct Exchange {
    NfsStream* owner = nullptr;
    Xid xid{};
    rpcrdma_reply* reply = nullptr;
    ListHook hook;
  };
  struct Destroy {
    void operator()(rpcrdma_loop* loop) const { tirpc::transport().loop_destroy(loop); }
  };

  Bytes take_head(Bytes bytes);
  void begin_call();
  void end_call();
  void on_done(Exchange& exchange, int error, const char* text);
  void begin_reply();
  void recycle(Exchange& exchange);

  Recycler<Exchange> exchanges_;
  List<Exchange, &Exchange::hook> answered_;
  std::unique_ptr<rpcrdma_loop, Destroy> loop_;
  rpcrdma_connection* connection_ = nullptr;
  Error failure_;

  // The call that is being written.
  /// Its mark and its XID.
  std::array<std::byte, 2 * word_size> head_{};
  std::size_t head_size_ = 0;
  std::size_t size_ = 0;
  std::size_t missing_ = 0;
  /// Null for a call that is skipped.
  rpcrdma_buffer* buffer_ = nullptr;

  // The reply that is being read.
  /// Its mark, and all of it if it is our own.
  std::array<std::byte, 7 * word_size> front_{};
  /// The last comes first.
  boost::container::small_vector<Bytes, 6> unread_;
};

}  // namespace rpcrdma::preload
