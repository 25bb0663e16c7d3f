// What the connections of one loop share of one device.
//
// It opens the device for itself. librdmacm's context belongs to the whole process, and whoever
// reads an asynchronous event there takes it from all others, the program included. The kernel
// gives every context the events of the device and its ports, and those of its own queues alone.
// So each loop hears all that concerns it, and no event has to pass between threads.
#pragma once

#include <sys/types.h>

#include <unordered_map>

#include "fabric/verbs/completion_queues.hpp"
#include "fabric/verbs/domain.hpp"
#include "fabric/verbs/verbs.hpp"

namespace rpcrdma::fabric::verbs {

/// Its members own it. Like them, it is used only by the thread that has the loop.
class LoopDevice : public std::enable_shared_from_this<LoopDevice>, Immovable {
 public:
  /// The place of one queue pair. That has to be destroyed first.
  class Member : Immovable {
   public:
    /// Reserves `entries` of a completion queue. Throws Failure.
    Member(std::shared_ptr<LoopDevice> device, std::uint8_t port, std::size_t entries);
    virtual ~Member();

    [[nodiscard]] const std::shared_ptr<LoopDevice>& device() const { return device_; }

   protected:
    /// Both may run during the work of another member, so they only take note.
    virtual void complete(const ibv_wc& completion) noexcept = 0;
    virtual void fail(const char* cause) noexcept = 0;

    [[nodiscard]] ibv_cq& cq() const { return *queue_->cq; }
    /// The upper half of each `wr_id`, and the queue pair's `qp_context`. Unlike a queue pair's
    /// number or address, it does not go to the next connection.
    [[nodiscard]] std::uint32_t serial() const { return serial_; }

   private:
    friend class LoopDevice;

    std::shared_ptr<LoopDevice> device_;
    CompletionQueues::Queue* queue_ = nullptr;
    std::size_t entries_;
    std::uint32_t serial_ = 0;
    std::uint8_t port_;
  };

  /// Throws Failure.
  LoopDevice(LoopDevices& loop, ibv_context& theirs, unsigned vector);
  ~LoopDevice();

  /// Whether a new connection through `device` can use this.
  bool serves(const ibv_device& device);

  /// Regions keep it open, on any thread.
  [[nodiscard]] const std::shared_ptr<ibv_context>& context() const { return context_; }
  [[nodiscard]] const ibv_device_attr& attributes() const { return attributes_; }
  /// Stands for `pd` in a queue pair that takes no lock. Null if the provider has no such thing.
  [[nodiscard]] ProtectionDomain single_threaded(ibv_pd& pd) const;

  /// Work has been posted, so the loop should look out for completions.
  void expect_completions() const { loop_.driver_.poll_soon(); }
  /// Hands each completion to its member. False if there was none.
  bool poll();
  bool arm() { return queues_.arm(); }
  [[nodiscard]] Descriptors descriptors() const;
  void signalled(int descriptor);
  /// Reads the asynchronous events, and fails the members that they concern.
  void take_events();

 private:
  void handle(const ibv_async_event& event);
  template <typename Condition>
  void fail_members(const char* cause, Condition is_concerned);
  void report_failed_queues();

  LoopDevices& loop_;
  /// A forked child would share its parent's doorbells.
  const pid_t opener_ = ::getpid();
  /// In a chroot there is only librdmacm's context, whose events are left alone.
  const bool is_borrowed_;
  std::shared_ptr<ibv_context> context_;
  ibv_device_attr attributes_;
  ThreadDomain thread_domain_;
  CompletionQueues queues_;
  std::unordered_map<std::uint32_t, Member*> members_;
  std::uint32_t last_serial_ = 0;
  bool has_failed_ = false;
};

}  // namespace rpcrdma::fabric::verbs
