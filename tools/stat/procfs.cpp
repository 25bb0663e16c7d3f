#include "procfs.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <utility>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "figures_file.hpp"

namespace rpcrdma::stat_tool {
namespace {

constexpr int directory_flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;

/// For a file of a process that could not be opened or read.
[[noreturn]] void fail_to_read() {
  if (errno == EACCES || errno == EPERM) {
    throw Failure(static_cast<Errc>(EACCES),
                  "permission denied; run this as its owner, or as root if it has changed its "
                  "user or has capabilities");
  }
  if (errno == ENOENT || errno == ESRCH) {
    throw Failure(static_cast<Errc>(ESRCH), "there is no such process");
  }
  throw Failure(system_error("cannot read it"));
}

Descriptor open_in(int directory, const std::string& name, int flags) {
  Descriptor file(::openat(directory, name.c_str(), flags));
  if (!file) {
    fail_to_read();
  }
  return file;
}

std::string read_text(const Descriptor& directory, const char* name) {
  const Descriptor file = open_in(directory.get(), name, O_RDONLY | O_CLOEXEC);
  std::string text;
  std::array<char, 4 * kib> piece{};
  while (const ssize_t got = ::read(file.get(), piece.data(), piece.size())) {
    if (got < 0) {
      fail_to_read();
    }
    text.append(piece.data(), static_cast<std::size_t>(got));
  }
  return text;
}

/// The rest of the line that starts with `key`, unless that is the first line.
std::string_view field(std::string_view text, const std::string& key) {
  const std::size_t start = text.find('\n' + key);
  text = start != std::string_view::npos ? text.substr(start + 1 + key.size()) : "";
  return trimmed(text.substr(0, text.find('\n')));
}

std::optional<std::uint64_t> leading_number(std::string_view text, int base = 10) {
  std::uint64_t number = 0;
  const auto result =
      std::from_chars(std::to_address(text.begin()), std::to_address(text.end()), number, base);
  return result.ec == std::errc() ? std::optional(number) : std::nullopt;
}

/// In order. None if the directory has gone.
std::vector<int> numbers_in(const std::string& directory) {
  std::vector<int> numbers;
  std::error_code gone;
  for (std::filesystem::directory_iterator each(directory, gone); each != end(each);
       each.increment(gone)) {
    if (const auto number = leading_number(each->path().filename().native())) {
      numbers.push_back(static_cast<int>(*number));
    }
  }
  std::ranges::sort(numbers);
  return numbers;
}

/// The device that all memfds lie on, but for those of huge pages.
dev_t memfd_device() {
  static const dev_t device = [] {
    const Descriptor own(::memfd_create("", MFD_CLOEXEC), "cannot create a memfd");
    struct ::stat status{};
    ::fstat(own.get(), &status);
    return status.st_dev;
  }();
  return device;
}

/// A process can give the name to a FIFO, a device or a file of FUSE, and opening those could
/// hang or do harm. So the file is pinned, and examined without asking its file system.
Descriptor open_if_memfd(int directory, const char* name) {
  const Descriptor pinned(::openat(directory, name, O_PATH | O_CLOEXEC));
  struct statx status{};
  if (::statx(pinned.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &status) != 0 ||
      makedev(status.stx_dev_major, status.stx_dev_minor) != memfd_device()) {
    return {};
  }
  return open_in(AT_FDCWD, fmt::format("/proc/self/fd/{}", pinned.get()),
                 O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

/// The files of one process that have the name, lowest descriptor first.
class Candidates {
 public:
  explicit Candidates(int thread)
      : entries_(::opendir(fmt::format("/proc/{}/fd", thread).c_str())) {
    if (!entries_) {
      fail_to_read();
    }
  }

  /// None at the end.
  Descriptor next() {
    static const std::string wanted = fmt::format("/memfd:{} (deleted)", stats::file_name);
    const int directory = ::dirfd(entries_.get());
    while (const dirent* entry = ::readdir(entries_.get())) {  // NOLINT(concurrency-mt-unsafe)
      std::array<char, 64> target{};
      const char* name = std::data(entry->d_name);
      // NOLINTNEXTLINE(*.StdCLibraryFunctions): dirfd() cannot fail for an open directory
      if (::readlinkat(directory, name, target.data(), target.size() - 1) < 0 && errno == EACCES) {
        fail_to_read();
      }
      if (target.data() == wanted) {
        if (Descriptor file = open_if_memfd(directory, name)) {
          return file;
        }
      }
    }
    return {};
  }

 private:
  struct Close {
    void operator()(DIR* entries) const { ::closedir(entries); }
  };

  std::unique_ptr<DIR, Close> entries_;
};

/// The capability counts only in the first user namespace.
bool may_lock_anything(const Descriptor& directory, std::string_view status) {
  constexpr ino_t first_user_namespace = 0xefff'fffd;
  struct ::stat users{};
  return (leading_number(field(status, "CapEff:"), 16).value_or(0) & 1U << CAP_IPC_LOCK) != 0 &&
         (::fstatat(directory.get(), "ns/user", &users, 0) != 0 ||
          users.st_ino == first_user_namespace);
}

/// A process's descriptors are no longer shown under its ID once its first thread has ended.
int living_thread(const Descriptor& directory, int pid) {
  const std::string status = read_text(directory, "status");
  if (const auto group = leading_number(field(status, "Tgid:"));
      group && std::cmp_not_equal(*group, pid)) {
    throw Failure(static_cast<Errc>(ESRCH),
                  fmt::format("it is a thread of process {}; name that", *group));
  }
  if (!field(status, "State:").starts_with('Z')) {
    return pid;
  }
  for (const int thread : numbers_in(fmt::format("/proc/{}/task", pid))) {
    if (thread != pid) {
      return thread;
    }
  }
  throw Failure(static_cast<Errc>(ESRCH), "it has exited");
}

/// Nothing if the file is not the process's own.
std::optional<Process> read_with(const Descriptor& directory, const Descriptor& file, int pid) {
  const std::string status = read_text(directory, "status");
  const std::string limits = read_text(directory, "limits");
  Process process;
  process.pid = pid;
  process.command = read_text(directory, "comm");
  process.command.resize(process.command.size() - (process.command.ends_with('\n') ? 1 : 0));
  process.is_stopped = lowered(field(status, "State:")).starts_with('t');
  process.locked.bytes = leading_number(field(status, "VmPin:")).value_or(0) * kib;
  if (!may_lock_anything(directory, status)) {
    process.locked.limit = leading_number(field(limits, "Max locked memory"));
  }
  // In a container, the process knows itself by the last of these.
  const std::string_view pids = field(status, "NStgid:");
  const auto own_pid = leading_number(pids.substr(pids.rfind('\t') + 1)).value_or(pid);
  if (read_figures(file, static_cast<int>(own_pid), process)) {
    return process;
  }
  if (::lseek(file.get(), 0, SEEK_END) == 0 && leading_number(field(limits, "Max file size"))) {
    throw Failure(static_cast<Errc>(EFBIG),
                  "its RLIMIT_FSIZE (`ulimit -f`) leaves no room for its figures");
  }
  return std::nullopt;
}

}  // namespace

std::vector<int> all_pids() {
  std::vector<int> pids = numbers_in("/proc");
  if (pids.empty()) {
    throw Failure(static_cast<Errc>(ENOENT), "cannot list processes; is /proc mounted?");
  }
  return pids;
}

Process read_process(int pid) {
  // Reading through these fails once the process has gone, even if another has got its ID.
  const Descriptor leader = open_in(AT_FDCWD, fmt::format("/proc/{}", pid), directory_flags);
  const int thread = living_thread(leader, pid);
  const Descriptor directory =
      open_in(leader.get(), fmt::format("task/{}", thread), directory_flags);
  Candidates candidates(thread);
  for (int tries = 0; tries < 4; ++tries) {
    const Descriptor file = candidates.next();
    if (!file) {
      break;
    }
    if (auto process = read_with(directory, file, pid)) {
      return std::move(*process);
    }
  }
  throw Failure(no_figures,
                "it has no figures: it has made no listener or connection with this library, or "
                "runs with stats=off");
}

bool host_has_device() {
  std::error_code missing;
  return !std::filesystem::is_empty("/sys/class/infiniband", missing) && !missing;
}

}  // namespace rpcrdma::stat_tool
