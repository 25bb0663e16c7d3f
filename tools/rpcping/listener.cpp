#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <rpcrdma/rpcrdma.hpp>

#include "buffers.hpp"
#include "interrupt.hpp"
#include "output.hpp"
#include "tcp.hpp"

namespace rpcrdma::rpcping {
namespace {

namespace asio = boost::asio;

class Listener {
 public:
  Listener(asio::io_context& io, const Settings& settings)
      : context_(io.get_executor()),
        server_(
            context_,
            settings.family == AF_UNSPEC ? settings.address : look_up(settings).front().to_string(),
            settings.option_text),
        tcp_port_(settings.tcp_port ? serve_on_tcp(settings) : 0),
        service_(settings.options, tcp_port_,
                 [this](MutableBytes memory) { context_.register_memory(memory); }) {
    context_.describe(own_description());
    receive();
    print_listening(settings, server_.fabric(), server_.port(), tcp_port_);
  }
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  /// Its replies may still refer to the service's memory.
  ~Listener() { server_.close(); }  // NOLINT(*-exception-escape): only if a mutex fails

 private:
  // NOLINTBEGIN(misc-no-recursion): from the executor
  void receive() {
    server_.async_receive([this](const boost::system::error_code& error, Request&& request) {
      if (!error) {
        answer(request);
      }
    });
  }

  [[gnu::flatten]] void answer(Request& request) {
    receive();
    try {
      const Message reply = service_.answer({request.xid(), request.program(), request.version(),
                                             request.procedure(), request.arguments()});
      if (reply.data.empty()) {
        request.reply(head_of(reply));
      } else {
        reply_in_place(request, reply);
      }
    } catch (const std::exception&) {  // NOLINT(*-empty-catch)
      // There was no memory for this request, which will be dropped.
    }
  }
  // NOLINTEND(misc-no-recursion)

  [[gnu::noinline]] static void reply_in_place(Request& request, Message reply) {
    auto kept = std::make_unique<Message>(reply);
    const auto buffers = buffers_of(*kept);
    request.async_reply(buffers, [kept = std::move(kept)](std::error_code /*peer's loss*/) {});
  }

  Context context_;
  Server server_;
  std::uint16_t tcp_port_;
  Service service_;
};

}  // namespace

Exit listen(const Settings& settings) {
  asio::io_context io(1);
  asio::posix::stream_descriptor interrupt(io, ::dup(interrupt_descriptor()));
  interrupt.async_wait(asio::posix::descriptor_base::wait_read,
                       [&io](std::error_code) { io.stop(); });
  asio::steady_timer end(io, settings.duration.value_or(Duration::max()));
  end.async_wait([&io](std::error_code) { io.stop(); });
  Listener listener(io, settings);  // NOLINT(misc-const-correctness): its handlers change it
  io.run();
  return Exit::answered;
}

}  // namespace rpcrdma::rpcping
