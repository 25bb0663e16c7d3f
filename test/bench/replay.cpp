#include <poll.h>
#include <rpcrdma/transport.h>
#include <unistd.h>

#include <deque>
#include <memory>
#include <random>

#include "bench/peer.hpp"
#include "support/messages.hpp"
#include "support/table.hpp"

namespace rpcrdma::bench {
namespace {

using test::Buffer;

using test::ops;

using Loop = std::unique_ptr<rpcrdma_loop, void (*)(rpcrdma_loop*)>;

Loop make_loop() {
  rpcrdma_loop* loop = nullptr;
  require(ops().loop_create(&loop, nullptr) == 0, "no loop");
  return {loop, ops().loop_destroy};
}

/// The call is to succeed, and to bring `in` bytes or more.
struct Job {
  explicit Job(const Arguments& arguments)
      : message(test::hex(arguments.text("head"))),
        in(arguments.number("in")),
        meter(arguments.length()) {
    message.resize(message.size() + arguments.number("out"), std::byte{1});
  }

  void check(Bytes reply, std::size_t size) const {
    require(size >= test::reply_header_size + in &&
                load<std::uint32_t>(reply, 2 * word_size) == 0 &&
                load<std::uint32_t>(reply, 5 * word_size) == 0,
            "a call was refused, or brought too little");
    require(load<std::uint32_t>(message, 3 * word_size) != 100003 ||
                size == test::reply_header_size ||
                load<std::uint32_t>(reply, test::reply_header_size) == 0,
            "an NFS call failed");
  }

  Buffer message;
  std::size_t in;
  Meter meter;
  std::uint32_t last_xid = std::random_device()();
  std::size_t in_flight = 0;
};

/// One call at a time.
struct Slot {
  void call(Time now) {
    began = now;
    store(message, 0, ++job.last_xid);
    const iovec piece = to_iovec(message);
    const rpcrdma_call call{{&piece, 1, nullptr}, to_iovec(result), 0, 0, on_done, this, 0};
    require(ops().call(connection, &call, nullptr, nullptr) == 0, "a call was refused");
    ++job.in_flight;
  }

  // NOLINTNEXTLINE(*-exception-escape): a failure is to end the program
  static void on_done(void* context, rpcrdma_reply* reply) noexcept {
    auto& slot = *static_cast<Slot*>(context);
    require(reply->error == 0, reply->error_text);
    slot.job.check(to_bytes(*reply->pieces), reply->size);
    ops().release(reply);
    --slot.job.in_flight;
    const Time now = Clock::now();
    if (slot.warm_up != 0 ? --slot.warm_up != 0 : slot.job.meter.record(slot.began, now)) {
      slot.call(now);
    }
  }

  Job& job;
  rpcrdma_connection* connection;
  Buffer message;
  Buffer result;
  Time began{};
  /// Calls that are still to be made before any is timed.
  std::size_t warm_up = 0;
};

void over_rdma(const Arguments& arguments, Job& job) {
  std::deque<Slot> slots;
  const Loop loop = make_loop();
  const auto run_while = [&loop](auto condition) {
    for (pollfd ready{ops().descriptor(loop.get()), POLLIN, 0}; condition();) {
      if (ops().poll(loop.get()) == 0 && condition()) {
        require(::poll(&ready, 1, 60'000) == 1, "the server is silent");
      }
    }
  };
  std::size_t connecting = arguments.number("connections", 1);
  const rpcrdma_handlers handlers{
      [](void* count, rpcrdma_connection*) { --*static_cast<std::size_t*>(count); }, nullptr,
      nullptr, &connecting};
  for (std::size_t i = connecting; i != 0; --i) {
    rpcrdma_connection* connection = nullptr;
    rpcrdma_error error{};
    const int result =
        ops().connect(loop.get(), arguments.address().to_string().c_str(),
                      arguments.text("options").c_str(), &handlers, &connection, &error);
    require(result == 0, std::data(error.text));
    for (std::size_t depth = arguments.number("depth", 1); depth != 0; --depth) {
      Slot& slot = slots.emplace_back(Slot{job, connection, job.message, Buffer(job.in)});
      for (Buffer* buffer : {&slot.message, &slot.result}) {
        if (arguments.text("announce") != "no") {
          ops().register_memory(loop.get(), buffer->data(), buffer->size());
        }
      }
    }
  }
  run_while([&connecting] { return connecting != 0; });
  const auto run = [&](std::size_t warm_up) {
    job.meter = Meter(arguments.length());
    for (Slot& slot : slots) {
      slot.warm_up = warm_up;
      slot.call(Clock::now());
    }
    run_while([&job] { return job.in_flight != 0; });
  };
  const std::size_t warm_up = arguments.number("warm_up");
  if (warm_up != 0) {
    run(warm_up);
  }
  run(0);
  job.meter.add_untimed(warm_up * slots.size());
  job.meter.print();
  // For whoever wants to look at idle connections.
  if (char ignored = 0; arguments.text("linger") == "yes" && std::fflush(stdout) == 0) {
    require(::read(STDIN_FILENO, &ignored, 1) >= 0, "cannot wait");
  }
}

/// As little as a client can do on TCP: it copies nothing, and decodes nothing. It sleeps for the
/// start of a reply, or else it would keep a processor from the server.
void over_tcp(const Arguments& arguments, Job& job) {
  const Descriptor socket = connect_to(arguments.address());
  constexpr std::uint32_t last_fragment = 0x8000'0000;
  const MidPage out(word_size + job.message.size());
  const MidPage in(job.in + 4 * kib);
  const MutableBytes record = out.bytes();
  const MutableBytes reply = in.bytes();
  store(record, 0, last_fragment | static_cast<std::uint32_t>(job.message.size()));
  copy(job.message, record.subspan(word_size));
  for (Time now = Clock::now(), began = now; job.meter.record(began, now); now = Clock::now()) {
    began = now;
    store(record, word_size, ++job.last_xid);
    require(::send(socket.get(), record.data(), record.size(), MSG_NOSIGNAL) == std::ssize(record),
            "the server left");
    std::size_t size = 0;
    for (std::uint32_t mark = 0; mark < last_fragment; size += mark & ~last_fragment) {
      require(::recv(socket.get(), &mark, sizeof mark, MSG_WAITALL) == sizeof mark,
              "the server left");
      mark = big_endian(mark);
      require(size + (mark & ~last_fragment) <= reply.size() &&
                  receive_all(socket.get(), reply.subspan(size, mark & ~last_fragment)),
              "a reply is too long, or cut short");
    }
    job.check(reply, size);
  }
  job.meter.print();
}

void answer(void* /*context*/, rpcrdma_request* request) {
  std::array<std::byte, test::reply_header_size> reply{};
  store(reply, 0, request->xid);
  store(reply, word_size, 1U);
  const iovec piece = to_iovec(reply);
  const rpcrdma_message message{&piece, 1, nullptr};
  ops().reply(request, &message, nullptr, nullptr);
}

struct InStep {
  /// A profiler counts what happens in here. Loopback delivers at once, so no poll is in vain.
  [[gnu::noinline]] void counted_calls(std::size_t count) { calls(count); }

  [[gnu::always_inline]] void calls(std::size_t count) {
    const iovec piece = to_iovec(message);
    const auto on_done = [](void* flag, rpcrdma_reply* reply) {
      *static_cast<bool*>(flag) = reply->error == 0;
      ops().release(reply);
    };
    for (; count != 0; --count) {
      bool done = false;
      store(message, 0, ++xid);
      const rpcrdma_call call{{&piece, 1, nullptr}, {}, 0, timeout_ns, on_done, &done, 0};
      ops().call(connection, &call, nullptr, nullptr);
      ops().flush(client.get());
      while (!done) {
        ops().poll(server.get());
        ops().poll(client.get());
      }
    }
  }

  Loop server = make_loop();
  Loop client = make_loop();
  rpcrdma_connection* connection = nullptr;
  Buffer message = test::null_call(0);
  std::uint64_t timeout_ns = 0;
  std::uint32_t xid = 0;
};

}  // namespace

void replay(const Arguments& arguments) {
  Job job(arguments);
  if (arguments.on_tcp()) {
    over_tcp(arguments, job);
  } else {
    over_rdma(arguments, job);
  }
}

void call_in_step(const Arguments& arguments) {
  // Under a profiler, a slow handshake would teach the loops not to spin.
  const char* options = "fabric=iwarp,spin_us=1000000";
  InStep ends;
  const rpcrdma_handlers handlers{nullptr, nullptr, answer, nullptr};
  rpcrdma_listener* listener = nullptr;
  require(
      ops().listen(ends.server.get(), "127.0.0.1:0", options, &handlers, &listener, nullptr) == 0,
      "cannot listen");
  const std::string address = Address(ops().listener_info(listener)->local).to_string();
  require(ops().connect(ends.client.get(), address.c_str(), options, nullptr, &ends.connection,
                        nullptr) == 0,
          "cannot connect");
  if (arguments.text("kind") == "rpcgen") {
    // 100 bytes for a program without a description, with rpcgen's timeout.
    ends.message = test::echo_call(0, Buffer(100), test::unbound_program);
    ends.timeout_ns = 25'000'000'000;
  }
  ends.calls(200);
  ends.counted_calls(arguments.number("calls"));
}

}  // namespace rpcrdma::bench
