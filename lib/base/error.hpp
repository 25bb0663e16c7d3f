// Errors inside the library. Set-up code throws Failure; the data path passes Error by value.
#pragma once

#include <exception>
#include <rpcrdma/error.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace rpcrdma {

inline constexpr const char* how_to_raise_memlock =
    "raise it with `ulimit -l` or systemd's LimitMEMLOCK=";

/// The usual cause and remedy of `code`.
std::string explain(Errc code);

/// Making or copying one never throws, because that happens while a connection is taken down.
/// Without memory for its text, it keeps its code and says "out of memory".
struct Error {
  Errc code{};
  std::string text;

  Error() = default;
  explicit Error(Errc what) noexcept;
  Error(Errc what, std::string why) noexcept : code(what), text(std::move(why)) {}
  Error(Errc what, const char* why) noexcept;
  Error(const Error& other) noexcept : Error(other.code, other.text.c_str()) {}
  Error(Error&&) noexcept = default;
  Error& operator=(const Error& other) noexcept { return *this = Error(other); }
  Error& operator=(Error&&) noexcept = default;
  ~Error() = default;

  /// Takes its text from `make_text`, which may run out of memory.
  template <typename MakeText>
  static Error with_text(Errc what, MakeText make_text) noexcept {
    try {
      return {what, std::string(make_text())};
    } catch (const std::exception&) {
      return {what, std::string("out of memory")};  // short enough not to allocate
    }
  }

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
Error current_error() noexcept;

/// Text from a user or a peer, made fit for one line of a message.
std::string in_quotes(std::string_view text);

}  // namespace rpcrdma
