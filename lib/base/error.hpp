// Errors inside the library. Set-up code throws Failure; the data path passes Error by value.
#pragma once

#include <exception>
#include <rpcrdma/error.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace rpcrdma {

/// The usual cause and remedy of `code`.
std::string explain(Errc code);

struct Error {
  Errc code{};
  std::string text;

  Error() = default;
  explicit Error(Errc what) : code(what), text(explain(what)) {}
  Error(Errc what, std::string why) : code(what), text(std::move(why)) {}

  explicit operator bool() const { return code != Errc{}; }
};

/// "`action`: the system's words for `number`".
Error system_error(std::string_view action, int number = errno);

class Failure : public std::exception {
 public:
  explicit Failure(Error error) : error_(std::move(error)) {}
  Failure(Errc code, std::string text) : error_(code, std::move(text)) {}

  [[nodiscard]] const Error& error() const { return error_; }
  [[nodiscard]] const char* what() const noexcept override { return error_.text.c_str(); }

 private:
  Error error_;
};

/// What a catch block has caught.
Error current_error();

/// Text from a user or a peer, made fit for one line of a message.
std::string quoted(std::string_view text);

}  // namespace rpcrdma
