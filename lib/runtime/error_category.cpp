#include "base/error.hpp"

namespace rpcrdma {
namespace {

class Category final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "rpcrdma"; }
  [[nodiscard]] std::string message(int value) const override {
    return explain(static_cast<Errc>(value));
  }
  [[nodiscard]] std::error_condition default_error_condition(int value) const noexcept override {
    return {value, std::generic_category()};
  }
};

}  // namespace

const std::error_category& error_category() noexcept {
  static const Category category;
  return category;
}

}  // namespace rpcrdma
