// Keeps the payloads of READ and WRITE off the socket pair.
//
// Two operations of Ganesha's transport are replaced. A long call is lent, and the socket carries
// only a note that names it. A reply that may hold READ data is handed to the relay in pieces.
// Callbacks, RPCSEC_GSS and all else go through the socket as records.
#pragma once

#include <deque>
#include <mutex>
#include <unordered_map>

#include "base/doorbell.hpp"
#include "ganesha/lent_call.hpp"
#include "relay/shortcut.hpp"

struct svc_xprt;

namespace rpcrdma::ganesha {

/// Shared by one relay and one transport, either of which may end first.
class Shortcut final : public relay::Shortcut, public std::enable_shared_from_this<Shortcut> {
 public:
  /// Before `transport` gets its first record.
  void install_in(svc_xprt& transport);

  std::unique_ptr<relay::Loan> lend(Bytes call) override;
  std::unique_ptr<relay::Parcel> take_reply() override;
  [[nodiscard]] int descriptor() const override { return doorbell_.get(); }

 private:
  class Loan;
  struct Hooks;

  /// Once for each loan; null after that.
  std::shared_ptr<LentCall> claim(std::uint32_t number);
  void hand_over(std::unique_ptr<relay::Parcel> reply);

  Doorbell doorbell_;
  std::uint32_t last_loan_ = 0;
  std::mutex mutex_;
  std::unordered_map<std::uint32_t, std::shared_ptr<LentCall>> unclaimed_;
  std::deque<std::unique_ptr<relay::Parcel>> replies_;
};

}  // namespace rpcrdma::ganesha
