// Keeps the payloads of READ and WRITE off the socket pair.
//
// Two operations of Ganesha's transport are replaced. A long call is lent, and the socket carries
// only a note that names it. A reply that may hold READ data is handed to the relay in pieces.
// Callbacks, RPCSEC_GSS and all else go through the socket as records.
#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <set>
#include <unordered_map>
#include <vector>

#include "ganesha/lent_call.hpp"
#include "relay/shortcut.hpp"
#include "relay/waker.hpp"

struct svc_xprt;

namespace rpcrdma::ganesha {

/// Shared by one relay and one transport, either of which may end first.
class Shortcut final : public relay::Shortcut, public std::enable_shared_from_this<Shortcut> {
 public:
  /// What a transport holds.
  using Share = std::shared_ptr<Shortcut>;

  /// Before `transport` gets its first record. `relay` is woken until detach().
  static void install(std::unique_ptr<Share> share, svc_xprt& transport, relay::Waker relay);
  /// The stream is closed, so all calls are skipped.
  void detach();

  std::unique_ptr<relay::Loan> lend(Bytes call) override;
  std::unique_ptr<relay::Parcel> take_reply() override;
  void skip_call(Xid xid) noexcept override;
  void admit_call(Xid xid) noexcept override;
  std::optional<Xid> take_skipped() override;

 private:
  class Loan;
  struct Hooks;

  /// Once for each loan; null after that.
  std::shared_ptr<LentCall> claim(std::uint32_t number);
  void hand_over(std::unique_ptr<relay::Parcel> reply);
  /// If so, the relay is told.
  bool skips(Xid xid);

  /// Spares the calls of a live connection the mutex.
  std::atomic<bool> may_skip_ = false;
  std::uint32_t last_loan_ = 0;
  std::mutex mutex_;
  relay::Waker relay_;
  bool is_detached_ = false;
  std::set<Xid> to_skip_;
  std::vector<Xid> skipped_;
  std::unordered_map<std::uint32_t, std::shared_ptr<LentCall>> unclaimed_;
  std::list<std::unique_ptr<relay::Parcel>> replies_;
};

}  // namespace rpcrdma::ganesha
