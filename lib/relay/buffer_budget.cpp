#include "relay/buffer_budget.hpp"

#include "base/bytes.hpp"

namespace rpcrdma::relay {
namespace {

/// An account that holds nothing always gets this much, so that short calls never wait for others.
constexpr std::size_t always_granted = 16 * kib;

}  // namespace

BufferBudget::Charge::~Charge() {
  if (account_ != nullptr) {
    account_->budget_.give_back(*this);
  }
}

bool BufferBudget::Account::raise(Charge& charge, std::size_t size) {
  if (size <= charge.size_) {
    return true;
  }
  const std::lock_guard lock(budget_.mutex_);
  if (!charge.is_excess_ && !budget_.fits(*this, size - charge.size_)) {
    budget_.enqueue(*this, size - charge.size_);
    if (budget_.has_excess_ || budget_.longest_waiting() != this) {
      return false;
    }
    budget_.used_ -= charge.size_;
    budget_.has_excess_ = charge.is_excess_ = true;
  }
  add(charge, size);
  budget_.dequeue(*this);
  return true;
}

void BufferBudget::Account::raise_without_waiting(Charge& charge, std::size_t size) {
  if (size > charge.size_) {
    const std::lock_guard lock(budget_.mutex_);
    add(charge, size);
  }
}

void BufferBudget::Account::add(Charge& charge, std::size_t size) {
  const std::size_t more = size - std::exchange(charge.size_, size);
  charge.account_ = this;
  held_ += more;
  budget_.used_ += charge.is_excess_ ? 0 : more;
}

void BufferBudget::Account::stop_waiting() {
  if (is_waiting()) {
    const std::lock_guard lock(budget_.mutex_);
    budget_.dequeue(*this);
  }
}

/// Half of the limit is reserved for accounts that hold nothing, so busy ones cannot starve them.
bool BufferBudget::fits(const Account& account, std::size_t size) const {
  return account.held_ == 0 ? size <= always_granted || used_ + size <= limit_
                            : used_ + size <= limit_ / 2;
}

const BufferBudget::Account* BufferBudget::longest_waiting() const {
  const Account* longest = nullptr;
  for (const Queue* queue : {&empty_accounts_, &other_accounts_}) {
    if (!queue->empty() &&
        (longest == nullptr || queue->front().wait_number_ < longest->wait_number_)) {
      longest = &queue->front();
    }
  }
  return longest;
}

void BufferBudget::enqueue(Account& account, std::size_t size) {
  account.wanted_ = size;
  if (!account.is_waiting()) {
    account.wait_number_ = ++last_wait_number_;
    ++waiters_;
    (account.held_ == 0 ? empty_accounts_ : other_accounts_).push_back(account);
  }
}

void BufferBudget::dequeue(Account& account) {
  if (std::exchange(account.wait_number_, 0) != 0) {
    account.waiting_.unlink();
    --waiters_;
    wake_next();
  }
}

void BufferBudget::give_back(const Charge& charge) {
  const std::lock_guard lock(mutex_);
  Account& account = *charge.account_;
  account.held_ -= charge.size_;
  if (charge.is_excess_) {
    has_excess_ = false;
  } else {
    used_ -= charge.size_;
  }
  if (account.is_waiting() && account.held_ == 0) {
    dequeue(account);
    enqueue(account, account.wanted_);
    account.waker_.wake();
  }
  wake_next();
}

/// Wakes only the first of each queue. Each that stops waiting wakes the one behind it.
void BufferBudget::wake_next() const {
  const Account* next_to_exceed = has_excess_ ? nullptr : longest_waiting();
  for (const Queue* queue : {&empty_accounts_, &other_accounts_}) {
    if (!queue->empty() &&
        (&queue->front() == next_to_exceed || fits(queue->front(), queue->front().wanted_))) {
      queue->front().waker_.wake();
    }
  }
}

}  // namespace rpcrdma::relay
