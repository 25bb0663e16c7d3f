#pragma once

#include <boost/intrusive/set_hook.hpp>
#include <list>
#include <memory>

#include "base/list.hpp"
#include "base/types.hpp"

namespace rpcrdma::runtime {

/// Something that a loop owns and polls. While it is awake it is polled on every pass; while it
/// is dormant, only an edge on a descriptor, its timer or its user wakes it.
class Source : Immovable {
 public:
  virtual ~Source() = default;

  /// False if there was nothing to do.
  virtual bool poll(Time now) = 0;
  virtual void flush() {}
  /// After a poll() that had nothing to do: false if it cannot go dormant yet.
  virtual bool arm() = 0;
  virtual void signalled(int /*descriptor*/) {}
  /// How many empty polls it costs as much to go dormant and wake again.
  [[nodiscard]] virtual unsigned patience() const { return 0; }
  /// It is over, and nobody holds anything of it.
  [[nodiscard]] virtual bool is_spent() const = 0;

 private:
  friend class Loop;

  struct Watch {
    Source* source;
    int descriptor;
  };

  std::list<std::unique_ptr<Source>>::iterator place_;
  std::list<Watch> watches_;
  ListHook awake_;
  boost::intrusive::set_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>
      timer_;
  Time due_ = never;
  unsigned empty_polls_ = 0;
  /// The end of its input makes no edge of its own.
  bool hung_up_ = false;
};

}  // namespace rpcrdma::runtime
