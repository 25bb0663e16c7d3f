// Cuts messages into FPDUs and writes them, many to a system call.
//
// Headers, trailers and short payloads are laid side by side in a staging buffer. Long payloads
// go to the socket from where they are.
#pragma once

#include <sys/socket.h>

#include <memory>
#include <optional>
#include <vector>

#include "base/ring.hpp"
#include "fabric/iwarp/fpdu.hpp"

namespace rpcrdma::fabric::iwarp {

struct Message {
  Operation operation = Operation::send;
  /// As in FpduHeader.
  Handle stag{};
  std::uint64_t offset = 0;
  /// Stays as it is until the message has been written. A Read Request has `request` instead.
  Bytes payload{};
  ReadRequest::Encoded request{};
  /// Its number among the Work that was posted; 0 if it is none.
  std::uint64_t work = 0;
  /// For a Read Response: the STag of its payload.
  Handle source{};
};

class Transmitter {
 public:
  Transmitter(int socket, bool crc);

  /// Returns the message, to be completed before the next pump().
  Message& push(Operation operation, Bytes payload, Handle stag = {}, std::uint64_t offset = 0);
  /// Writes what the socket takes; true if that is anything. Throws Failure.
  bool pump();
  /// Drops all that is queued, and sends a Terminate if the stream is between FPDUs.
  void terminate(Bytes payload);
  /// The Read Responses for `source` come from the new place, which has the same bytes.
  void follow(Handle source, const Move& move);

  [[nodiscard]] bool is_idle() const { return queue_.empty(); }
  /// The number of the oldest Work that is not wholly written.
  [[nodiscard]] std::optional<std::uint64_t> oldest_work() const;
  [[nodiscard]] std::size_t read_responses() const { return read_responses_; }
  [[nodiscard]] bool reads_from(Handle stag) const;

 private:
  static constexpr std::size_t stage_size = 32 * kib;

  struct Entry {
    Message message;
    std::uint32_t msn = 0;
    /// Where in the stream it ends, once all of it has been framed.
    std::uint64_t end = 0;
  };

  void learn_segment_size();
  void frame_batch();
  /// False if the batch has no room for it.
  bool frame(Entry& entry);
  void add_to_batch(Bytes bytes);
  MutableBytes stage(std::size_t size);
  /// Returns what send() would.
  ssize_t write_records(int flags);
  std::size_t write_batch();

  int socket_;
  bool crc_;
  std::size_t segment_size_ = 0;
  std::size_t fpdu_size_ = 0;
  std::array<std::uint32_t, 3> last_msn_{};

  Ring<Entry> queue_;
  std::size_t read_responses_ = 0;
  /// How many entries are wholly framed, and how much of the next.
  std::size_t framed_entries_ = 0;
  std::size_t framed_payload_ = 0;
  std::uint64_t framed_ = 0;
  std::uint64_t written_ = 0;

  // The batch. A record is a run of pieces that TCP is told not to join with the next.
  std::unique_ptr<std::array<std::byte, stage_size>> stage_;
  std::size_t staged_ = 0;
  std::vector<iovec> pieces_;
  /// Those that are not staged, each with its Message::source.
  std::vector<std::pair<std::size_t, Handle>> lent_pieces_;
  std::size_t next_piece_ = 0;
  std::vector<std::size_t> record_ends_;
  std::size_t record_size_ = 0;
  std::vector<mmsghdr> records_;
};

}  // namespace rpcrdma::fabric::iwarp
