#pragma once

#include <boost/container/flat_map.hpp>
#include <memory>

#include "stats/registry.hpp"

namespace rpcrdma::stats {

/// One loop's figures by procedure. The next loop takes it over.
class ProcedureTable : Immovable {
 public:
  struct Return {
    void operator()(ProcedureTable* table) const { table->registry_.put_table(*table); }
  };
  using Loan = std::unique_ptr<ProcedureTable, Return>;

  /// Throws std::bad_alloc.
  explicit ProcedureTable(Registry& registry);

  /// The row of `key`. If it has none and gets none, the row for all other calls.
  ProcedureFigures& find(const ProcedureKey& key, bool may_add) noexcept;
  /// In a child of fork(), the rows count on from zero, but have lost their keys until this.
  void restore_keys() noexcept {
    if (newest_->head.kind == Kind::blank) [[unlikely]] {
      write_keys();
    }
  }

 private:
  static constexpr std::size_t max_rows = 512;

  struct Place {
    ProceduresRecord* record;
    ProcedureRow* row;
  };
  using Places = boost::container::flat_map<ProcedureKey, Place>;

  Places::iterator add(const ProcedureKey& key);
  void write_keys() noexcept;

  Registry& registry_;
  Places places_;
  ProceduresRecord* newest_ = nullptr;
};

}  // namespace rpcrdma::stats
