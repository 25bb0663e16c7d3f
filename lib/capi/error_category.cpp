#include "base/error.hpp"
#include "base/permanent.hpp"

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

std::unique_ptr<Category> make_category() {
  return std::make_unique<Category>();
}

}  // namespace

const std::error_category& error_category() noexcept {
  return *Permanent<make_category>::get();
}

}  // namespace rpcrdma
