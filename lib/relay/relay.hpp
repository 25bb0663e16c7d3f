// Joins one RPC-over-RDMA connection to one stream of records, and decides when each of them ends.
//
// Calls pass in both directions, whichever side is the client: RequestsToStream and CallsToRdma
// each carry one. The relay resends nothing. Whatever it loses, it hangs up, and the client resends
// as it would to any server (RFC 8166, section 4.5.4).
#pragma once

#include <optional>

#include "relay/calls_to_rdma.hpp"
#include "relay/requests_to_stream.hpp"
#include "relay/stream.hpp"
#include "relay/worker.hpp"

namespace rpcrdma::relay {

class Relay final : public Task {
 public:
  /// Joins an accepted connection, whose listener has handlers(), to the stream of a server.
  /// `slot` is held for as long as the relay lasts.
  static void serve(Worker& worker, rpcrdma_connection* accepted, std::unique_ptr<Stream> server,
                    Slots::Slot slot);
  /// Joins the stream of the client `peer` to a new connection. Both throw std::bad_alloc.
  static void dial(Worker& worker, std::unique_ptr<Stream> client, const Address& peer,
                   const std::string& address, const std::string& options);
  static rpcrdma_handlers handlers();

  /// `role` is ours on the RDMA connection.
  Relay(Worker& worker, Role role, const Address& peer, const Origin& origin,
        std::unique_ptr<Stream> stream);

  void signalled(int socket, std::uint32_t events) override;
  void run() override;
  void drain() override;
  void end() override;
  void check_client() override;
  [[nodiscard]] bool can_be_freed() const override;
  [[nodiscard]] rpcrdma_connection* connection() const override { return connection_; }

  // For the two directions.

  [[nodiscard]] const Options& options() const { return worker().options(); }
  [[nodiscard]] Role role() const { return role_; }
  [[nodiscard]] const Address& peer() const { return peer_; }
  [[nodiscard]] SocketBypass* bypass() const { return bypass_; }
  RecordWriter& writer() { return writer_; }
  Waker waker() { return Waker(*this); }
  void log(LogLevel level, std::string_view text) const noexcept;
  /// Closes the connection, if it is still open, and says why. The stream ends after it.
  void hang_up(const Error& why) noexcept;
  /// The server has to learn that its client is gone, so the stream is not kept for resends.
  void on_lost_callback() { requests_.refuse_redirects(); }

 private:
  enum class Phase : std::uint8_t {
    relaying,
    /// A client's stream gives no more calls, and gets the replies that can still be had. A
    /// server's stream has lost its connection, and gives the replies to the calls that it has.
    finishing,
    /// One side is closed, and the other is left until `end_at_`.
    lingering,
    over,
  };

  void on_request(rpcrdma_request* request) noexcept;
  void open();
  void advance_requests();
  void write();
  void give_back(Outgoing& message, bool is_written);
  void read();
  bool pass_on_records();
  bool pass_on_call(Record& record);

  void check_deadlines();
  [[nodiscard]] bool is_memory_awaited() const;
  Time check_for_stall();
  void finish_ending();
  [[nodiscard]] bool is_needed_for_resends();
  void end_after_server();
  void linger(Duration time);
  void on_end_of_stream();
  void on_failure(const Error& why) noexcept;
  void wait_out_calls(const Error& why) noexcept;
  void lose_stream(const Error& why, LogLevel level) noexcept;
  void lose_connection() noexcept;
  void log_hang_up(const Error& why, LogLevel level) const noexcept;
  void log_undelivered() const noexcept;
  void close_reader();
  void close_writer();
  void close_stream();
  void close_connection();

  Role role_;
  Address peer_;
  Phase phase_ = Phase::relaying;
  Slots::Slot slot_;
  Slots::Slot idle_slot_;
  rpcrdma_connection* connection_ = nullptr;
  std::unique_ptr<Stream> stream_;
  /// A server's stream is opened for the first call.
  bool is_open_;
  SocketBypass* bypass_;
  BufferBudget::Account account_;
  std::optional<PooledReader> reader_;
  RecordWriter writer_;
  RequestsToStream requests_;
  CallsToRdma calls_;

  Time read_by_ = never;
  Time write_by_ = never;
  /// Until when a server's stream is kept for redirects.
  Time idle_until_ = never;
  Time end_at_ = never;
  bool readable_ = true;
  bool writable_ = true;
  bool has_client_left_ = false;
  bool has_server_left_ = false;
  bool delivers_after_close_ = false;
};

}  // namespace rpcrdma::relay
