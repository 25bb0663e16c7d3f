#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <rpcrdma/rpcrdma.hpp>

#include "program.hpp"
#include "report.hpp"

namespace rpcrdma::rpcping {
namespace {

namespace asio = boost::asio;

asio::const_buffer buffer(Bytes bytes) {
  return {bytes.data(), bytes.size()};
}

class Listener {
 public:
  Listener(asio::io_context& io, const Settings& settings)
      : context_(io.get_executor()), server_(context_, settings.address, settings.options) {
    context_.describe(own_description());
    print_listening(settings, server_.fabric(), server_.port());
    receive();
  }

 private:
  using Head = std::array<std::byte, 28>;

  void receive() {  // NOLINT(misc-no-recursion): from the executor
    server_.async_receive(
        [this](std::error_code error, Request request) {  // NOLINT(misc-no-recursion)
          if (!error) {
            answer(std::move(request));
            receive();
          }
        });
  }

  static void refuse(Request request, AcceptStat stat) {
    request.reply(buffer(reply_header(request.xid(), stat)));
  }

  void answer(Request request) {
    if (Op{request.procedure()} == Op::null) {
      request.reply(buffer(reply_header(request.xid())));
    } else if (request.program() != own_program || request.version() != own_version ||
               request.procedure() > raw(Op::echo)) {
      refuse(std::move(request), AcceptStat::proc_unavail);
    } else if (const Bytes arguments = request.arguments();
               arguments.size() < request_size ||
               padded(load<std::uint32_t>(arguments, 12)) != arguments.size() - request_size) {
      refuse(std::move(request), AcceptStat::garbage_args);
    } else {
      serve(std::move(request));
    }
  }

  void serve(Request request) {
    const Bytes arguments = request.arguments();
    const std::size_t size = load<std::uint32_t>(arguments);
    const auto seed = load<std::uint32_t>(arguments, 4);
    const bool verify = load<std::uint32_t>(arguments, 8) != 0;
    const Bytes data = arguments.subspan(request_size, load<std::uint32_t>(arguments, 12));

    if (Op{request.procedure()} == Op::write) {
      const bool sound = !verify || same(data, pattern(data.size()).of(seed, data.size()));
      const auto header = reply_header(request.xid());
      request.reply(std::array{buffer(header), buffer(xdr_words(sound))});
    } else if (Op{request.procedure()} == Op::echo) {
      send(std::move(request), data);
    } else if (size > request.connection().info().max_message) {
      refuse(std::move(request), AcceptStat::system_err);
    } else {
      send(std::move(request), pattern(size).of(seed, size));
    }
  }

  static void send(Request request, Bytes data) {
    auto head = std::make_unique<Head>();
    copy(xdr_words(data.size()), copy(reply_header(request.xid()), *head));
    const std::array message{buffer(*head), buffer(data), buffer(padding_for(data.size()))};
    request.async_reply(message, [head = std::move(head)](std::error_code /*peer's loss*/) {});
  }

  /// One for each power of two, so that no more is locked than is being asked for.
  const Pattern& pattern(std::size_t size) {
    const std::size_t capacity = std::bit_ceil(std::max(size, 64 * kib));
    const auto [entry, is_new] = patterns_.try_emplace(capacity, capacity);
    if (is_new) {
      context_.register_memory(entry->second.memory());
    }
    return entry->second;
  }

  std::map<std::size_t, Pattern> patterns_;
  Context context_;
  Server server_;
};

}  // namespace

Exit listen(const Settings& settings) {
  asio::io_context io(1);
  asio::signal_set signals(io, SIGINT, SIGTERM);
  signals.async_wait([&io](std::error_code, int) { io.stop(); });
  asio::steady_timer end(io, settings.duration.value_or(Duration::max()));
  end.async_wait([&io](std::error_code) { io.stop(); });
  try {
    Listener listener(io, settings);  // NOLINT(misc-const-correctness): its handlers change it
    io.run();
  } catch (const std::system_error& error) {
    Report report;
    report.errors = 1;
    report.error = error.what();
    print_summary(settings, report);
    return Exit::unanswered;
  }
  return Exit::answered;
}

}  // namespace rpcrdma::rpcping
