#include "stats/procedure_table.hpp"

namespace rpcrdma::stats {
namespace {

constexpr ProcedureKey others_on(Side side) {
  return {0, 0, 0, 0, side, 1};
}

}  // namespace

ProcedureTable::ProcedureTable(Registry& registry) : registry_(registry) {
  places_.reserve(max_rows);
  add(others_on(Side::sent));
  add(others_on(Side::served));
}

ProcedureTable::Places::iterator ProcedureTable::add(const ProcedureKey& key) {
  const std::size_t index = places_.size() % std::tuple_size_v<decltype(newest_->rows)>;
  if (index == 0) {
    newest_ = &registry_.take<ProceduresRecord>();
  }
  ProcedureRow& row = newest_->rows[index];
  revise(*newest_, [&] { row.key = key; });
  return places_.try_emplace(key, Place{newest_, &row}).first;
}

[[gnu::cold, gnu::noinline]] void ProcedureTable::write_keys() noexcept {
  registry_.share();
  for (const auto& entry : places_) {
    revise(*entry.second.record, [&entry] { entry.second.row->key = entry.first; });
  }
}

ProcedureFigures& ProcedureTable::find(const ProcedureKey& key, bool may_add) noexcept {
  restore_keys();
  auto found = places_.find(key);
  if (found == places_.end()) {
    try {
      found = may_add && places_.size() < max_rows ? add(key) : places_.find(others_on(key.side));
    } catch (const std::exception&) {
      found = places_.find(others_on(key.side));
    }
  }
  return found->second.row->figures;
}

}  // namespace rpcrdma::stats
