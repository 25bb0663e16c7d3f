// A process for rpcrdma-stat to read. It takes one command a line, and answers each with a line.
//
// Its server takes the last two words of a call as the reply's accept_stat and its result.
#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <thread>
#include <utility>

#include "base/address.hpp"
#include "base/text.hpp"
#include "support/messages.hpp"
#include "support/table.hpp"

namespace rpcrdma::test {
namespace {

void insist(bool condition, std::string_view what) {
  if (!condition) {
    fmt::print(stderr, "stat-subject: {}\n", what);
    std::_Exit(1);
  }
}

void say(std::size_t answer) {
  fmt::print("{}\n", answer);
  static_cast<void>(std::fflush(stdout));
}

class Subject : Immovable {
 public:
  Subject() { start_loop(); }
  ~Subject() { ops().loop_destroy(loop_); }

  void run() {
    for (std::string line; read_line(line);) {
      words_ = split(line, ' ');
      words_.resize(4);
      const auto command = commands_.find(words_[0]);
      insist(command != commands_.end(), "unknown command");
      answer_ = 0;
      command->second();
      say(answer_);
    }
  }

 private:
  [[nodiscard]] std::string text(std::size_t index) const { return std::string(words_[index]); }
  [[nodiscard]] std::size_t number(std::size_t index) const {
    return parse_number(words_[index]).value_or(0);
  }

  void start_loop() {
    clients_.clear();
    insist(ops().loop_create(&loop_, nullptr) == 0, "no loop");
  }

  /// Sleeps unless `is_done` holds after the poll. True if there is input.
  bool pass(int input, const std::function<bool()>& is_done) {
    std::array<pollfd, 2> watched{{{input, POLLIN, 0}, {ops().descriptor(loop_), POLLIN, 0}}};
    const bool is_busy = ops().poll(loop_) != 0 || is_done();
    ::poll(watched.data(), watched.size(), is_busy ? 0 : -1);
    return watched[0].revents != 0;
  }

  void until(const std::function<bool()>& condition) {
    while (!condition()) {
      pass(-1, condition);
    }
  }

  bool read_line(std::string& line) {
    while (!pass(STDIN_FILENO, [] { return false; })) {
    }
    line.clear();
    for (char c = 0; ::read(STDIN_FILENO, &c, 1) == 1; line += c) {
      if (c == '\n') {
        return true;
      }
    }
    return false;
  }

  static void reply_to(rpcrdma_request* request) {
    const Bytes ending = Bytes(static_cast<const std::byte*>(request->data), request->size).last(8);
    const Buffer reply = join({words({request->xid, 1, 0, 0, 0}), ending});
    const iovec piece = to_iovec(reply);
    const rpcrdma_message message{&piece, 1, nullptr};
    ops().reply(request, &message, nullptr, nullptr);
  }

  /// ADDRESS OPTIONS. Answers with the port.
  void listen() {
    const rpcrdma_handlers handlers{[](void* self, rpcrdma_connection* connection) {
                                      if (static_cast<Subject*>(self)->refuses_) {
                                        ops().close(connection);
                                      }
                                    },
                                    nullptr,
                                    [](void* context, rpcrdma_request* request) {
                                      auto& self = *static_cast<Subject*>(context);
                                      self.holds_ ? self.held_.push_back(request)
                                                  : reply_to(request);
                                    },
                                    this};
    rpcrdma_error error{};
    const int result =
        ops().listen(loop_, text(1).c_str(), text(2).c_str(), &handlers, &listener_, &error);
    insist(result == 0, std::data(error.text));
    answer_ = Address(ops().listener_info(listener_)->local).port();
  }

  /// ADDRESS OPTIONS COUNT. Returns when each has connected or failed.
  void connect() {
    const rpcrdma_handlers handlers{
        [](void* self, rpcrdma_connection*) { ++static_cast<Subject*>(self)->news_; },
        [](void* self, rpcrdma_connection*, const rpcrdma_error*) {
          ++static_cast<Subject*>(self)->news_;
        },
        nullptr, this};
    for (std::size_t left = number(3); left != 0; --left) {
      rpcrdma_error error{};
      const int result = ops().connect(loop_, text(1).c_str(), text(2).c_str(), &handlers,
                                       &clients_.emplace_back(), &error);
      insist(result == 0, std::data(error.text));
      until([this, before = news_] { return news_ != before; });
    }
  }

  /// HEX COUNT MILLISECONDS: begins that many calls on each client, with a timeout unless it is 0.
  void call() {
    const auto done = [](void* self, rpcrdma_reply* reply) {
      --static_cast<Subject*>(self)->in_flight_;
      ops().release(reply);
    };
    for (std::size_t i = 0; i < number(2) * clients_.size(); ++i) {
      Buffer& message = messages_.emplace_back(hex(words_[1]));
      store(message, 0, ++xid_);
      const iovec piece = to_iovec(message);
      const rpcrdma_call call{{&piece, 1, nullptr}, {}, 0, number(3) * 1'000'000, done, this, 0};
      insist(ops().call(clients_[i % clients_.size()], &call, nullptr, nullptr) == 0, "no call");
      ++in_flight_;
    }
  }

  void finish_calls() {
    until([this] { return in_flight_ == 0; });
    messages_.clear();
  }

  void close_clients() {
    std::ranges::for_each(std::exchange(clients_, {}), ops().close);
    while (ops().poll(loop_) != 0) {
    }
  }

  /// The child leaves its parent's loop alone, and takes the commands until `exit`.
  void fork_and_wait() {
    if (const pid_t child = ::fork(); child != 0) {
      insist(::waitpid(child, nullptr, 0) == child, "no child");
      return;
    }
    start_loop();
    answer_ = static_cast<std::size_t>(::getpid());
  }

  /// The child goes on with its parent's loop, as a daemon does.
  void fork_and_exit() {
    if (::fork() != 0) {
      std::_Exit(0);
    }
    answer_ = static_cast<std::size_t>(::getpid());
  }

  /// The first thread ends, without unwinding its stack.
  [[noreturn]] void move_to_thread() {
    std::thread([this] {
      say(0);
      run();
      std::_Exit(0);
    }).detach();
    ::syscall(SYS_exit, 0);
    std::abort();
  }

  static void fork_briefly() {
    if (::fork() == 0) {
      std::_Exit(0);
    }
    ::wait(nullptr);
  }

  /// Opens PATH under all the numbers that it has freed.
  void close_all_descriptors() {
    constexpr int most = 64;
    for (int each = STDERR_FILENO + 1; each < most; ++each) {
      ::close(each);
    }
    while (::open(text(1).c_str(), O_RDWR | O_CLOEXEC) < most) {
    }
    start_loop();
  }

  const std::map<std::string_view, std::function<void()>> commands_{
      {"listen", [this] { listen(); }},
      {"connect", [this] { connect(); }},
      {"call", [this] { call(); }},
      {"finish", [this] { finish_calls(); }},
      {"close", [this] { close_clients(); }},
      {"fork-briefly", fork_briefly},
      {"drain", [this] { ops().listener_drain(listener_, nullptr, nullptr); }},
      {"refuse", [this] { refuses_ = true; }},
      {"hold", [this] { holds_ = true; }},
      {"await", [this] { until([this] { return held_.size() >= number(1); }); }},
      {"answer",
       [this] {
         holds_ = false;
         std::ranges::for_each(std::exchange(held_, {}), reply_to);
       }},
      {"new-loop",
       [this] {
         ops().loop_destroy(loop_);
         start_loop();
       }},
      {"fork", [this] { fork_and_wait(); }},
      {"daemon", [this] { fork_and_exit(); }},
      {"move-to-thread", [this] { move_to_thread(); }},
      {"exit", [] { std::_Exit(0); }},
      {"close-all", [this] { close_all_descriptors(); }},
      {"setuid", [this] { insist(::setuid(static_cast<uid_t>(number(1))) == 0, "setuid"); }},
      {"name", [this] { ::prctl(PR_SET_NAME, join({hex(words_[1]), words({0})}).data()); }},
  };

  std::vector<std::string_view> words_;
  std::size_t answer_ = 0;
  rpcrdma_loop* loop_ = nullptr;
  rpcrdma_listener* listener_ = nullptr;
  std::vector<rpcrdma_connection*> clients_;
  std::vector<rpcrdma_request*> held_;
  std::deque<Buffer> messages_;
  std::size_t news_ = 0;
  std::size_t in_flight_ = 0;
  std::uint32_t xid_ = 0;
  bool holds_ = false;
  bool refuses_ = false;
};

}  // namespace
}  // namespace rpcrdma::test

int main() {  // NOLINT(*-exception-escape)
  rpcrdma::test::Subject().run();
}
