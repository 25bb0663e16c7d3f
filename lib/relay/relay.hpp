// Joins one RPC-over-RDMA connection to one stream of records.
//
// Both ways are alike. A call from RDMA is written to the stream from the request itself, which
// holds its credit until the stream has a reply with its XID. A call from the stream is made on
// RDMA, and its reply is written from where it landed. The library applies the binding.
//
// The relay resends nothing. Whatever it loses, it ends both sides, and the client resends as it
// would to any server (RFC 8166, section 4.5.4).
#pragma once

#include <boost/intrusive/set.hpp>
#include <optional>

#include "base/recycler.hpp"
#include "relay/record_reader.hpp"
#include "relay/record_writer.hpp"
#include "relay/stream.hpp"
#include "relay/worker.hpp"

namespace rpcrdma::relay {

class Relay final : public Task {
 public:
  /// Joins an accepted connection, whose listener has handlers(), to the stream of a server.
  static void serve(Worker& worker, rpcrdma_connection* accepted, std::unique_ptr<Stream> server);
  /// Joins the stream of the client `peer` to a new connection. Both throw Failure.
  static void dial(Worker& worker, std::unique_ptr<Stream> client, const Address& peer,
                   const std::string& address, const std::string& options);
  static rpcrdma_handlers handlers();

  /// `role` is ours on the RDMA connection.
  Relay(Worker& worker, Role role, const Address& peer, std::unique_ptr<Stream> stream);

  void run(std::uint32_t events) override;
  void drain() override;
  void end() override;
  [[nodiscard]] bool is_spent() const override;
  [[nodiscard]] rpcrdma_connection* connection() const override { return connection_; }

 private:
  enum class Phase : std::uint8_t {
    opening,
    relaying,
    /// A client's stream gives no more calls, and gets the replies that can still be had.
    finishing,
    /// One side is closed, and the other is left for a moment.
    lingering,
    over,
  };

  /// One call, in either direction, until its reply has been passed on.
  struct Exchange : Outgoing {
    iovec piece{};

    // Of a call from RDMA.
    rpcrdma_request* request = nullptr;
    std::unique_ptr<Loan> loan;
    Time deadline;
    ListHook by_age;
    boost::intrusive::set_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>
        by_xid;
    /// A reply that came before all of the call was written.
    Record early;

    // Of a call from the stream.
    Relay* relay = nullptr;
    rpcrdma_reply* reply = nullptr;
    std::size_t held = 0;
    std::array<std::byte, 6 * word_size> refusal{};

    Xid xid{};
  };
  struct XidOf {
    using type = Xid;
    Xid operator()(const Exchange& exchange) const { return exchange.xid; }
  };
  using ByXid = boost::intrusive::multiset<
      Exchange,
      boost::intrusive::member_hook<Exchange, decltype(Exchange::by_xid), &Exchange::by_xid>,
      boost::intrusive::constant_time_size<false>, boost::intrusive::key_of_value<XidOf>>;

  void on_request(rpcrdma_request* request) noexcept;
  void on_reply(Exchange& exchange, rpcrdma_reply* reply) noexcept;

  void open();
  void write();
  void read();
  bool pass_on_records();
  [[nodiscard]] bool takes_calls() const;
  void pass_on_call(Record record);
  void pass_on_reply(Record record);
  void pass_on_parcels();
  /// Of several calls with one XID, the oldest; null if none has been written.
  Exchange* take_awaited(Xid xid);
  void answer(Exchange& exchange, Record record);
  /// True if the library has taken `reply`.
  bool answer(Exchange& exchange, const rpcrdma_message& reply, void (*done)(void*, int),
              void* context);
  void refuse(Exchange& exchange, std::string_view why);
  void retire(Exchange& exchange);

  void keep_time();
  void wind_down();
  void on_end_of_stream();
  void lose_stream(const Error& why, LogLevel level = LogLevel::error);
  void lose_connection();
  void close_stream();
  void close_connection();
  void log(LogLevel level, std::string_view text) const noexcept;

  Worker& worker_;
  const Options& options_;
  Role role_;
  Address peer_;
  Phase phase_ = Phase::opening;
  rpcrdma_connection* connection_ = nullptr;
  std::unique_ptr<Stream> stream_;
  Shortcut* shortcut_;
  std::optional<RecordReader> reader_;
  RecordWriter writer_;

  Recycler<Exchange> exchanges_;
  List<Exchange, &Exchange::by_age> requests_;
  ByXid awaited_;
  /// Calls from the stream, and the bytes that they and their replies hold.
  std::size_t calls_ = 0;
  std::size_t held_ = 0;

  Time open_by_ = never;
  Time read_by_ = never;
  Time write_by_ = never;
  Time end_at_ = never;
  bool readable_ = true;
  bool writable_ = true;
  bool hung_up_ = false;
};

}  // namespace rpcrdma::relay
