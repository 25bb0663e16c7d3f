#include "tcp.hpp"

#include <fmt/format.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <random>
#include <thread>

#include "base/listening.hpp"
#include "base/record_reader.hpp"
#include "interrupt.hpp"
#include "program.hpp"
#include "target.hpp"

namespace rpcrdma::rpcping {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// Its functions throw Failure.
class Records final : RecordReader {
 public:
  Records(Descriptor socket, Duration limit, std::size_t max_message)
      : RecordReader(max_message), socket_(std::move(socket)) {
    const timeval timeout{limit / 1s, limit % 1s / 1us};
    for (const int direction : {SO_SNDTIMEO, SO_RCVTIMEO}) {
      ::setsockopt(socket_.get(), SOL_SOCKET, direction, &timeout, sizeof timeout);
    }
    socket_.set_option(IPPROTO_TCP, TCP_NODELAY, 1);
  }

  void connect(const Address& server, const std::optional<Address>& source) {
    if (source) {
      check(::bind(socket_.get(), source->with_port(0).get(), source->size()));
    }
    check(::connect(socket_.get(), server.get(), server.size()));
  }

  void send(const Message& message) {
    const auto [head, data, padding] = message.pieces();
    const std::size_t size = head.size() + data.size() + padding.size();
    const auto mark = xdr_words(last_fragment | size);
    std::array pieces{to_iovec(mark), to_iovec(head), to_iovec(data), to_iovec(padding)};
    msghdr header{};
    header.msg_iov = pieces.data();
    header.msg_iovlen = pieces.size();
    for (std::size_t left = mark.size() + size; left != 0;) {
      std::size_t sent = check(::sendmsg(socket_.get(), &header, MSG_NOSIGNAL));
      left -= sent;
      for (iovec& piece : pieces) {
        const std::size_t gone = std::min(sent, piece.iov_len);
        piece = to_iovec(to_bytes(piece).subspan(gone));
        sent -= gone;
      }
    }
  }

  /// Valid until the next.
  Bytes receive() {
    pop();
    for (;;) {
      if (const std::optional<Bytes> record = next()) {
        return *record;
      }
      const Input input = fill(socket_.get());
      if (input == Input::none) {
        throw Failure(Error(Errc::timed_out));
      }
      if (input == Input::ended) {
        throw Failure(Errc::connection_lost, "the peer closed the connection");
      }
    }
  }

 private:
  using Memory = std::byte[];  // NOLINT(*-avoid-c-arrays)

  /// Pages that no byte has reached stay untouched, whatever a record mark claims.
  std::optional<MutableBytes> reserve(Bytes gathered, std::size_t needed,
                                      std::size_t wanted) override {
    if (needed > capacity_) {
      auto larger = std::make_unique_for_overwrite<Memory>(wanted);
      copy(gathered, {larger.get(), wanted});
      memory_ = std::move(larger);
      capacity_ = wanted;
    }
    return MutableBytes(memory_.get(), capacity_);
  }

  static std::size_t check(ssize_t result) {
    if (result < 0) {
      const bool late = errno == EAGAIN || errno == EINPROGRESS;
      throw Failure(Error(late ? Errc::timed_out : static_cast<Errc>(errno)));
    }
    return static_cast<std::size_t>(result);
  }

  Descriptor socket_;
  std::unique_ptr<Memory> memory_;
  std::size_t capacity_ = 0;
};

/// Until the peer sends anything but a call with AUTH_NONE.
void answer_calls(Records records, Service& service) {
  for (;;) {
    const Bytes message = records.receive();
    if (message.size() < call_header_size) {
      return;
    }
    const auto word = [message](std::size_t at) { return load<std::uint32_t>(message, at * 4); };
    const Service::Call call{word(0), word(3), word(4), word(5), message.subspan(call_header_size)};
    if (!same(message.first(call_header_size),
              call_header(call.xid, call.program, call.version, call.procedure))) {
      return;
    }
    records.send(service.answer(call));
  }
}

[[noreturn]] void serve(const std::list<TcpListener>& listeners, const Options& options) {
  Service service(options, 0, [](MutableBytes) {});
  std::vector<pollfd> queries(listeners.size());
  std::ranges::transform(listeners, queries.begin(), [](const TcpListener& each) {
    return pollfd{each.descriptor(), POLLIN, 0};
  });
  for (;;) {
    ::poll(queries.data(), queries.size(), -1);
    for (const TcpListener& listener : listeners) {
      try {
        Address peer;
        if (Descriptor socket = listener.accept(0, peer); socket && admits(options.allow, peer)) {
          answer_calls({std::move(socket), options.stall_timeout, options.max_message}, service);
        }
      } catch (const std::exception&) {  // NOLINT(*-empty-catch): that is how a peer leaves
      }
    }
  }
}

void make_calls(const Settings& settings, Records& records, Report& report) {
  const Pattern pattern(settings.size);
  std::uint32_t xid = std::random_device()();
  const Time began = Clock::now();
  for (Time now = began, check_at = began;
       report.calls < settings.count.value_or(UINT64_MAX) &&
       now - began < settings.duration.value_or(Duration::max());) {
    if (now >= check_at && is_interrupted()) {
      return;
    }
    check_at = now >= check_at ? now + 100ms : check_at;
    const auto number = static_cast<std::uint32_t>(++report.calls);
    const std::uint32_t seed = settings.verify ? number : 0;
    const Bytes data = pattern.of(seed, settings.size);
    records.send(make_call(settings, ++xid, own_version, seed, data));
    const Bytes reply = records.receive();
    const Duration latency = Clock::now() - now;
    if (reply.size() < reply_header_size ||
        !same(reply.first(reply_header_size), reply_header(xid)) ||
        !are_sound(settings, reply.subspan(reply_header_size), data)) {
      throw Failure(Errc::bad_reply, "the reply is not the one that was asked for");
    }
    report.latencies.add(latency);
    report.bytes += settings.bytes_per_call();
    now = settings.verify ? Clock::now() : now + latency;
    report.elapsed = now - began;
  }
}

}  // namespace

std::uint16_t serve_on_tcp(const Settings& settings) {
  auto listeners = TcpListener::on_each(look_up(settings), settings.tcp_port.value());
  const std::uint16_t port = listeners.front().address().port();
  std::thread(serve, std::move(listeners), settings.options).detach();
  return port;
}

Report measure_on_tcp(const Settings& settings, const Address& server) {
  Report report;
  try {
    Records records(
        {::socket(server.family(), SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot open a socket"},
        settings.timeout, settings.options.max_message);
    records.connect(server, source_for(server, settings.options));
    make_calls(settings, records, report);
  } catch (const Failure& failure) {
    report.add({"tcp", fmt::format("plain TCP to {}: {}", server.to_string(), failure.what()),
                "The listener offers that port with --tcp; a firewall has to pass it."});
  }
  return report;
}

}  // namespace rpcrdma::rpcping
