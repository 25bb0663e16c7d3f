#include "binding/walker.hpp"

#include <algorithm>
#include <bit>

#include "binding/operation.hpp"
#include "wire/rpc.hpp"

namespace rpcrdma::binding {
namespace {

/// The highest minor version of NFSv4 whose operations are all known.
constexpr std::uint32_t max_minor_version = 2;

// It recurses as deep as a layout nests, which no message can change.
// NOLINTBEGIN(misc-no-recursion)
class Walk {
 public:
  Walk(wire::Reader& in, Items& items, FirstItem first) : in_(in), items_(items), first_(first) {}

  /// False if nothing further on in the layout is of interest, or can be read.
  bool over(const Layout& layout) {
    return std::ranges::all_of(layout,
                               [this](const Field& field) { return step(field) && in_.ok(); });
  }

  /// The next operation of a COMPOUND; null if the walk cannot go on.
  const Procedure* next_operation(const Procedure& compound) {
    const Procedure* operation = lost_ ? nullptr : find_procedure(compound.operations, in_.word());
    lost_ = operation == nullptr;
    return in_.ok() ? operation : nullptr;
  }

  /// Adds the results of the arguments that have just been walked.
  void add_results(const Layout& results, Bound& bound) {
    bound.add(results, std::exchange(count_, unbounded));
    bound.excess = std::max(bound.excess, std::exchange(excess_, Excess::none));
  }

  void give_up() { lost_ = true; }
  [[nodiscard]] bool is_lost() const { return lost_; }

 private:
  [[gnu::noinline]] bool step(const Field& field) {
    switch (field.kind) {
      using enum Field::Kind;
      case fixed:
        in_.skip(field.value);
        break;
      case opaque:
        in_.skip(padded(in_.word()));
        break;
      case bulk:
        item();
        break;
      case count:
        count_ = in_.word();
        break;
      case mask:
        read_mask(field.inner);
        break;
      case status:
        return in_.word() == 0;
      case choice:
      case closed_choice:
        return choose(field);
      case array:
        for (std::uint32_t left = in_.word(); left != 0; --left) {
          if (!over(field.inner)) {
            return false;
          }
        }
        break;
      case list:
        while (in_.word() != 0 && over(field.inner)) {
        }
        break;
      case arm:
      case listing:
        return !field.inner.empty() && over(field.inner);
      case rest:
        return false;
      case may_outgrow:
      case no_write_chunk:
        break;
    }
    return true;
  }

  bool choose(const Field& choice) {
    const auto taken = std::ranges::find(choice.inner, in_.word(), &Field::value);
    if (taken != choice.inner.end()) {
      return over(taken->inner);
    }
    lost_ = choice.kind == Field::Kind::closed_choice;
    return !lost_;
  }

  void item() {
    const std::size_t size = in_.word();
    items_.push_back({in_.position() + missing_, size});
    if (first_ == FirstItem::reduced && items_.size() == 1) {
      missing_ = padded(size);
    } else {
      in_.skip(padded(size));
    }
  }

  void read_mask(const Layout& fields) {
    Bound asked;
    const std::size_t words = in_.word();
    for (std::size_t word = 0; word < words && in_.ok(); ++word) {
      for (std::uint32_t bits = in_.word(); bits != 0; bits &= bits - 1) {
        const std::size_t number = 32 * word + static_cast<std::size_t>(std::countr_zero(bits));
        if (number < fields.size()) {
          asked.add(fields[number], 0);
        } else {
          asked.excess = Excess::unknown;
        }
      }
    }
    // The answer has a bitmap too.
    count_ = asked.size + words * word_size;
    excess_ = asked.excess == Excess::none ? Excess::none : Excess::retry;
  }

  wire::Reader& in_;
  Items& items_;
  FirstItem first_;
  std::size_t missing_ = 0;
  std::size_t count_ = unbounded;
  Excess excess_ = Excess::none;
  bool lost_ = false;
};
// NOLINTEND(misc-no-recursion)

/// RFC 5661, section 16.2.
[[gnu::noinline]] void read_compound(const Procedure& compound, wire::Reader& in, Walk& walk,
                                     Shape& shape, Bound& bound) {
  shape.main_operation = main_operation(in);
  const std::size_t tag = padded(in.word());
  in.skip(tag);
  bound.size = 3 * word_size + tag;
  const std::uint32_t minor_version = in.word();
  if (minor_version > max_minor_version) {
    walk.give_up();
  }
  bool idempotent = true;
  bool rewrites = false;
  bool guarded = false;
  const std::uint32_t count = in.word();
  for (std::uint32_t i = 0; i < count; ++i) {
    const Procedure* operation = walk.next_operation(compound);
    if (operation == nullptr) {
      break;
    }
    walk.over(operation->arguments);
    bound.size += word_size;
    walk.add_results(operation->results, bound);
    idempotent &= operation->resend != Resend::unsafe;
    rewrites |= operation->resend == Resend::rewrites;
    guarded |= i == 0 && operation->resend == Resend::guarded;
  }
  shape.may_resend = guarded || (idempotent && !walk.is_lost());
  shape.may_be_overtaken = shape.may_resend && (guarded || !rewrites);
  // Linux's server passes a Write chunk on from a READ without data, against RFC 8267.
  bound.takes_write_chunk &= bound.items == 1;
  // With a session, the slot's state would be unknown (RFC 8267, section 6.6).
  if (bound.excess == Excess::retry && (minor_version != 0 || !idempotent)) {
    bound.excess = Excess::unknown;
  }
}

}  // namespace

const Procedure* find_procedure(const std::vector<Procedure>& procedures, std::uint32_t number) {
  const auto found = std::ranges::lower_bound(procedures, number, {}, &Procedure::number);
  return found != procedures.end() && found->number == number ? &*found : nullptr;
}

bool read_arguments(const Procedure& procedure, wire::Reader& in, Shape& shape) {
  shape.clear();
  Walk walk(in, shape.items, FirstItem::present);
  Bound& bound = shape.results.emplace();
  if (procedure.operations.empty()) {
    walk.over(procedure.arguments);
    walk.add_results(procedure.results, bound);
    shape.may_resend = procedure.resend != Resend::unsafe;
    shape.may_be_overtaken = procedure.resend == Resend::safe;
  } else {
    read_compound(procedure, in, walk, shape, bound);
  }
  if (walk.is_lost()) {
    shape.unknown_from = in.position();
    bound.excess = Excess::unknown;
    bound.takes_write_chunk = false;
  }
  shape.reply_size = wire::max_reply_header_size + bound.size;
  shape.is_open = bound.excess != Excess::none;
  shape.has_bulk_result = bound.items != 0;
  if (!in.ok()) {
    shape.clear();
  }
  return in.ok();
}

[[gnu::noinline]] bool read_results(const Procedure& procedure, wire::Reader& in, FirstItem first,
                                    Items& items) {
  items.clear();
  Walk walk(in, items, first);
  if (procedure.operations.empty()) {
    walk.over(procedure.results);
  } else {
    in.word();  // the status of the last operation
    in.skip(padded(in.word()));
    for (std::uint32_t left = in.word(); left != 0; --left) {
      const Procedure* operation = walk.next_operation(procedure);
      if (operation == nullptr) {
        break;
      }
      walk.over(operation->results);
    }
  }
  if (!in.ok()) {
    items.clear();
  }
  return in.ok();
}

}  // namespace rpcrdma::binding
