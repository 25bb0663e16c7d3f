// Limits the memory of the records that relays read from their streams.
//
// A record's size is not known until its last fragment, so relays that each hold part of a record
// could wait for one another. To prevent that, one record at a time may exceed the limit. That
// excess goes to the relay that has waited longest, so a large record is not starved either.
#pragma once

#include <atomic>
#include <mutex>
#include <utility>

#include "base/list.hpp"
#include "base/types.hpp"
#include "relay/waker.hpp"

namespace rpcrdma::relay {

/// Shared by all threads.
class BufferBudget : Immovable {
 public:
  class Account;

  /// Memory that counts until this is destroyed, which has to be before its account is.
  class Charge {
   public:
    Charge() = default;
    Charge(const Charge&) = delete;
    Charge(Charge&& other) noexcept { swap(other); }
    Charge& operator=(const Charge&) = delete;
    Charge& operator=(Charge&& other) noexcept {
      Charge(std::move(other)).swap(*this);
      return *this;
    }
    ~Charge();

    explicit operator bool() const { return account_ != nullptr; }

   private:
    friend class Account;
    friend class BufferBudget;

    void swap(Charge& other) noexcept {
      std::swap(account_, other.account_);
      std::swap(size_, other.size_);
      std::swap(is_excess_, other.is_excess_);
    }

    Account* account_ = nullptr;
    std::size_t size_ = 0;
    bool is_excess_ = false;
  };

  /// One relay's share. Only that relay's thread uses it.
  class Account : Immovable {
   public:
    Account(BufferBudget& budget, Waker waker) : budget_(budget), waker_(waker) {}
    ~Account() { stop_waiting(); }

    /// Raises `charge` to `size`. After false the task is woken when it should try again, and it
    /// has to do that or call stop_waiting().
    bool raise(Charge& charge, std::size_t size);
    /// For memory that has been allocated already.
    void raise_without_waiting(Charge& charge, std::size_t size);
    void stop_waiting();
    [[nodiscard]] bool is_waiting() const { return wait_number_ != 0; }

   private:
    friend class BufferBudget;
    friend class Charge;

    void add(Charge& charge, std::size_t size);

    BufferBudget& budget_;
    Waker waker_;
    // Written under the budget's mutex.
    std::size_t held_ = 0;
    std::size_t wanted_ = 0;
    /// Tells who has waited longest; 0 while the account does not wait.
    std::uint64_t wait_number_ = 0;
    ListHook waiting_;
  };

  explicit BufferBudget(std::size_t limit) : limit_(limit) {}

  [[nodiscard]] bool has_waiters() const { return waiters_ != 0; }

 private:
  using Queue = List<Account, &Account::waiting_>;

  [[nodiscard]] bool fits(const Account& account, std::size_t size) const;
  [[nodiscard]] const Account* longest_waiting() const;
  void enqueue(Account& account, std::size_t size);
  void dequeue(Account& account);
  void give_back(const Charge& charge);
  void wake_next() const;

  std::size_t limit_;
  std::mutex mutex_;
  /// Without the excess.
  std::size_t used_ = 0;
  bool has_excess_ = false;
  std::uint64_t last_wait_number_ = 0;
  std::atomic<std::size_t> waiters_ = 0;
  /// The accounts that wait and hold nothing, and those that wait for more.
  Queue empty_accounts_;
  Queue other_accounts_;
};

}  // namespace rpcrdma::relay
