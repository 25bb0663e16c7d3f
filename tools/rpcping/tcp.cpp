#include "tcp.hpp"

#include <fmt/core.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <random>
#include <thread>

#include "interrupt.hpp"
#include "program.hpp"
#include "target.hpp"

namespace rpcrdma::rpcping {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::uint32_t last_fragment = 0x8000'0000;

Descriptor open_socket(int family, int flags = 0) {
  return {::socket(family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0), "cannot open a TCP socket"};
}

/// Its functions throw Failure.
class Records {
 public:
  Records(Descriptor socket, Duration patience, std::size_t max_message)
      : socket_(std::move(socket)), max_message_(max_message) {
    const timeval timeout{patience / 1s, patience % 1s / 1us};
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
    std::size_t have = 0;
    const auto fill = [&](std::size_t need) {
      while (have < need) {
        // The buffer grows with what has arrived, and not with what a record mark claims.
        if (have == buffer_.size()) {
          buffer_.resize(std::min(need, 2 * have));
        }
        const std::size_t got =
            check(::recv(socket_.get(), &buffer_[have], buffer_.size() - have, 0));
        if (got == 0) {
          throw Failure(Errc::connection_lost, "the peer closed the connection");
        }
        have += got;
      }
    };
    fill(word_size);
    const std::size_t size = load<std::uint32_t>(buffer_) ^ last_fragment;
    if (size > max_message_) {
      throw Failure(Error(Errc::too_big));
    }
    fill(word_size + size);
    if (have != word_size + size) {
      throw Failure(Errc::protocol_violation, "the peer sent more than one record");
    }
    return Bytes(buffer_).subspan(word_size, size);
  }

 private:
  static std::size_t check(ssize_t result) {
    if (result < 0) {
      const bool late = errno == EAGAIN || errno == EINPROGRESS;
      throw Failure(Error(late ? Errc::timed_out : static_cast<Errc>(errno)));
    }
    return static_cast<std::size_t>(result);
  }

  Descriptor socket_;
  std::size_t max_message_;
  std::vector<std::byte> buffer_ = std::vector<std::byte>(64 * kib);
};

/// Until the peer sends anything but a call with AUTH_NONE.
void converse(Records records, Service& service) {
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

[[noreturn]] void serve(const std::vector<Descriptor>& listeners, const Options& options) {
  Service service(options, 0, [](MutableBytes) {});
  std::vector<pollfd> queries(listeners.size());
  std::ranges::transform(listeners, queries.begin(),
                         [](const Descriptor& each) { return pollfd{each.get(), POLLIN, 0}; });
  for (;;) {
    ::poll(queries.data(), queries.size(), -1);
    for (const Descriptor& listener : listeners) {
      Descriptor peer(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
      try {
        if (peer && admits(options.allow, Address::of_peer(peer.get()))) {
          converse({std::move(peer), options.stall_timeout, options.max_message}, service);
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
  std::uint16_t port = settings.tcp_port.value();
  std::vector<Descriptor> listeners;
  Error last;
  for (const Address& each : look_up(settings)) {
    try {
      const Address address = each.with_port(port);
      Descriptor socket = open_socket(address.family(), SOCK_NONBLOCK);
      socket.set_option(SOL_SOCKET, SO_REUSEADDR, 1);
      socket.set_option(IPPROTO_IPV6, IPV6_V6ONLY, 1);
      if (::bind(socket.get(), address.get(), address.size()) != 0 ||
          ::listen(socket.get(), SOMAXCONN) != 0) {
        throw Failure(system_error("cannot listen on TCP at " + address.to_string()));
      }
      port = Address::of_socket(socket.get()).port();
      listeners.push_back(std::move(socket));
    } catch (const Failure& failure) {
      last = failure.error();
      if (raw(last.code) != EAFNOSUPPORT && raw(last.code) != EADDRNOTAVAIL) {
        throw;
      }
    }
  }
  if (listeners.empty()) {
    throw Failure(last);
  }
  std::thread(serve, std::move(listeners), settings.options).detach();
  return port;
}

Report measure_on_tcp(const Settings& settings, const Address& server) {
  Report report;
  try {
    Records records(open_socket(server.family()), settings.timeout, settings.options.max_message);
    records.connect(server, source_for(server, settings.options));
    make_calls(settings, records, report);
  } catch (const Failure& failure) {
    report.add({"tcp", fmt::format("plain TCP to {}: {}", server.to_string(), failure.what()),
                "The listener offers that port with --tcp; a firewall has to pass it."});
  }
  return report;
}

}  // namespace rpcrdma::rpcping
