// rpcrdma-run: becomes a command, with preload.so in front of libtirpc.
#include <fmt/format.h>
#include <getopt.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "base/error.hpp"
#include "base/options.hpp"
#include "base/text.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe): there is one thread
namespace rpcrdma::run {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view help = R"(Usage: rpcrdma-run [-o OPTIONS] COMMAND...

Runs an unmodified libtirpc or libnfs program on RPC-over-RDMA. Its clients connect over RDMA
where they would use TCP, and its servers listen on RDMA beside TCP.

  -o OPTIONS   as in port=20050,programs=mountd; `-o help` lists them. Above all:
                 port=PORT       where to connect and listen; by default, clients ask the server
                 programs=A+B    move only these programs
                 fallback        stay on TCP where RDMA fails, and say so
                 rpcbind         register and look up ports under rdma and rdma6

Exit status: that of COMMAND; 125 if rpcrdma-run itself fails, 126 if COMMAND cannot be
run, 127 if it is not found.
)";

/// As env(1) has them.
enum class Exit : std::uint8_t { done = 0, failed = 125, cannot_run = 126, not_found = 127 };

void complain(std::string_view text) {
  static_cast<void>(std::fputs(fmt::format("rpcrdma-run: {}\n", text).c_str(), stderr));
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void append(const char* name, char separator, const std::string& value) {
  const std::string before = variable(name);
  ::setenv(name, (before.empty() ? value : before + separator + value).c_str(), 1);
}

/// Found from where this program is, so that an installed tree can be moved.
fs::path find_module() {
  const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path installed = here / fs::path(MODULE_DIR).lexically_relative(BINARY_DIR);
  const bool is_built_here = here.filename() == "run" && here.parent_path().filename() == "tools";
  for (const fs::path& folder :
       {is_built_here ? here / "../../plugins/preload" : installed, fs::path(MODULE_DIR)}) {
    if (std::error_code ignored; fs::exists(folder / "preload.so", ignored)) {
      return fs::canonical(folder / "preload.so");
    }
  }
  throw Failure(static_cast<Errc>(ENOENT),
                fmt::format("preload.so is not in {}; install it with this program",
                            installed.lexically_normal().string()));
}

void preload(const fs::path& module) {
  // The loader splits LD_PRELOAD at spaces and colons, its search path at colons and semicolons.
  if (module.native().find_first_of(" :") == std::string::npos) {
    append("LD_PRELOAD", ':', module);
  } else if (module.native().find_first_of(":;") == std::string::npos) {
    append("LD_LIBRARY_PATH", ':', module.parent_path());
    append("LD_PRELOAD", ':', module.filename());
  } else {
    throw Failure(Errc::invalid_argument,
                  fmt::format("the loader cannot take the path {}; install it elsewhere",
                              rpcrdma::in_quotes(module.native())));
  }
}

/// The file that execvp() would take.
std::string locate(const std::string& command) {
  const std::string folders = command.find('/') == std::string::npos ? variable("PATH") : "";
  for (const std::string_view folder : split(folders, ':')) {
    if (std::string path = fs::path(folder) / command; ::access(path.c_str(), X_OK) == 0) {
      return path;
    }
  }
  return command;
}

/// The loader preloads nothing into such a program, which would use TCP without a word.
bool gains_privileges(const std::string& path) {
  struct stat file{};
  return ::stat(path.c_str(), &file) == 0 &&
         (((file.st_mode & S_ISUID) != 0 && file.st_uid != ::getuid()) ||
          ((file.st_mode & S_ISGID) != 0 && file.st_gid != ::getgid()) ||
          (::getuid() != 0 && ::getxattr(path.c_str(), "security.capability", nullptr, 0) > 0));
}

Exit run(std::span<char*> arguments) {
  constexpr std::array long_flags{option{"help", no_argument, nullptr, 'h'}, option{}};
  const auto next_flag = [&] {
    return ::getopt_long(static_cast<int>(arguments.size()), arguments.data(),
                         "+ho:", long_flags.data(), nullptr);
  };
  std::string given;
  for (int flag = next_flag(); flag != -1; flag = next_flag()) {
    if (flag == 'h') {
      fmt::print("{}", help);
      return Exit::done;
    }
    if (flag != 'o') {
      return Exit::failed;  // getopt_long() has said why
    }
    if (optarg == std::string_view("help")) {
      for (const OptionHelp& each : option_help()) {
        fmt::print("{}={} ({})\n    {}.\n", each.key, each.preset, each.values, each.meaning);
      }
      return Exit::done;
    }
    given += (given.empty() ? "" : ",") + std::string(optarg);
  }
  const std::span command = arguments.subspan(optind);
  if (command.empty()) {
    throw Failure(Errc::invalid_argument, "a COMMAND is needed; see --help");
  }

  const Options options = Options::with_environment(given);
  const std::string name = rpcrdma::in_quotes(command.front());
  if (gains_privileges(locate(command.front()))) {
    complain(fmt::format("{} gains privileges, so nothing can be preloaded into it; {}", name,
                         options.fallback ? "it falls back to TCP" : "run it as its owner"));
    if (!options.fallback) {
      return Exit::cannot_run;
    }
  }
  if (!given.empty()) {
    append("RPCRDMA_OPTIONS", ',', given);
  }
  preload(find_module());
  ::execvp(command.front(), command.data());
  const int error = errno;
  complain(system_error("cannot run " + name, error).text);
  return error == ENOENT ? Exit::not_found : Exit::cannot_run;
}

}  // namespace
}  // namespace rpcrdma::run
// NOLINTEND(concurrency-mt-unsafe)

int main(int argc, char** argv) {
  try {
    return rpcrdma::raw(rpcrdma::run::run({argv, static_cast<std::size_t>(argc)}));
  } catch (const std::exception& failure) {
    rpcrdma::run::complain(failure.what());
    return rpcrdma::raw(rpcrdma::run::Exit::failed);
  }
}
