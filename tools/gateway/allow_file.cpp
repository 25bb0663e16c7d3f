#include "allow_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/text.hpp"

namespace rpcrdma::gateway {
namespace {

constexpr std::size_t max_file_size = mib;
/// Each peer is compared with each network, on a thread that also serves calls.
constexpr std::size_t max_networks = 4096;

std::string contents_of(const std::string& path) {
  const std::string action = "cannot read " + path;
  // A pipe would otherwise keep the gateway from its signals.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC), action);
  if (struct stat status{}; ::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
    throw Failure(Errc::invalid_argument, action + ": it is not a regular file");
  }
  std::string contents;
  std::array<char, 4 * kib> block{};
  while (const ssize_t size = ::read(file.get(), block.data(), block.size())) {
    if (size < 0) {
      throw Failure(system_error(action));
    }
    if (contents.append(block.data(), size).size() > max_file_size) {
      throw Failure(Errc::invalid_argument, action + ": it is larger than 1 MiB");
    }
  }
  return contents;
}

/// A line ends with LF, CRLF or CR.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
  return line;
}

}  // namespace

AllowFile::AllowFile(const std::string& path) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  const std::string contents = contents_of(path);
  std::string_view rest = contents;
  rest.remove_prefix(rest.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);

  std::vector<std::string_view> entries;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    const auto refusal = [&](std::string_view why) {
      return Failure(Errc::invalid_argument, fmt::format("{}, line {}: {}", path, number, why));
    };
    const std::string_view line = take_line(rest);
    if (line.find('\0') != std::string_view::npos) {
      throw refusal("it has a NUL byte; save the file as UTF-8 or ASCII");
    }
    for (std::string_view entry : split(line.substr(0, line.find('#')), '+')) {
      entry = lowered(entry) == "any" ? "::/0" : entry;
      const auto network = Network::parse(entry);
      if (!network) {
        throw refusal(in_quotes(entry) + " is not a network such as 192.0.2.0/24");
      }
      if (networks.size() == max_networks) {
        throw refusal(fmt::format("a file may list {} networks at most", max_networks));
      }
      networks.push_back(*network);
      entries.push_back(entry);
    }
  }
  if (!entries.empty()) {
    text = fmt::format("{}", fmt::join(entries, "+"));
  }
}

}  // namespace rpcrdma::gateway
