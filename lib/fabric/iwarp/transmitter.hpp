// Cuts messages into FPDUs and writes them, many to a system call.
//
// Headers, trailers and short payloads are laid side by side in a staging buffer. Long payloads
// go to the socket from where they are. A short Send is staged at once, unless it has to wait
// behind a message in the queue.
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
  explicit Transmitter(int socket) : socket_(socket) {}

  /// Before the first message, once both ends know whether there are CRCs.
  void open(bool crc);
  /// `payload` and `work` are as in Message.
  void send(Operation operation, Bytes payload, Handle stag, std::uint64_t work);
  /// Returns the message, to be completed before the next pump().
  Message& push(Operation operation, Bytes payload, Handle stag = {}, std::uint64_t offset = 0);
  /// Unless is_idle(): writes what the socket takes; true if that is anything. Throws Failure.
  bool pump();
  /// Drops all that is queued, and sends a Terminate if the stream is between FPDUs.
  void terminate(Bytes payload);
  /// The Read Responses for `source` come from the new place, which has the same bytes.
  void follow(Handle source, const Move& move);

  [[nodiscard]] bool is_idle() const { return staged_ == 0 && queue_.empty(); }
  /// The number of the oldest Work that is not wholly written.
  [[nodiscard]] std::optional<std::uint64_t> oldest_work() const;
  [[nodiscard]] std::size_t read_responses() const { return read_responses_; }
  [[nodiscard]] bool reads_from(Handle stag) const;

 private:
  static constexpr std::size_t stage_size = batch_size;

  struct Entry {
    Message message;
    std::uint32_t msn = 0;
    /// Where in the batch it ends, once all of it has been framed.
    std::size_t end = 0;
  };

  void learn_segment_size();
  void begin_batch();
  MutableBytes stage(std::size_t size);
  void stage_fpdu(const FpduHeader& header, Bytes payload);
  void lend_fpdu(const FpduHeader& header, Bytes payload, Handle source);
  void end_staged_piece();
  /// False if the batch has no room for it.
  bool frame(Entry& entry);
  void frame_queue();
  /// Returns how many bytes the socket took.
  std::size_t write_pieces();
  bool pump_queue();

  int socket_;
  int flags_ = MSG_DONTWAIT | MSG_NOSIGNAL;
  bool crc_ = false;
  std::array<std::uint32_t, 3> last_msn_{};

  // The batch. It has pieces once it has anything from the queue.
  std::unique_ptr<std::array<std::byte, stage_size>> stage_;
  std::size_t staged_ = 0;
  std::size_t lent_ = 0;
  std::size_t written_ = 0;
  /// Sends are staged at once while they end within this; 0 while the queue has entries.
  std::size_t direct_limit_ = 0;
  /// What `direct_limit_` is in a new batch: they stay in the stage, and with CRCs in one segment.
  std::size_t max_direct_ = 0;
  std::size_t max_direct_payload_ = 0;
  /// The first Work that was staged at once, and where the last ends if there are pieces.
  std::uint64_t direct_work_ = 0;
  std::size_t direct_end_ = 0;
  Ring<Entry> queue_;
  std::vector<iovec> pieces_;
  /// Those that are not staged, each with its Message::source.
  std::vector<std::pair<std::size_t, Handle>> lent_pieces_;
  std::size_t next_piece_ = 0;
  /// Staged bytes from here on are in no piece yet.
  std::size_t piece_start_ = 0;
  /// A record is a run of pieces that TCP is told not to join with the next.
  std::vector<std::size_t> record_ends_;
  std::size_t record_size_ = 0;
  std::vector<mmsghdr> records_;

  std::size_t segment_size_ = 0;
  std::size_t fpdu_size_ = 0;
  std::size_t read_responses_ = 0;
  /// How many entries are wholly framed, and how much of the next.
  std::size_t framed_entries_ = 0;
  std::size_t framed_payload_ = 0;
};

}  // namespace rpcrdma::fabric::iwarp
