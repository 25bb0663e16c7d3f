#pragma once

#include <rpcrdma/detail/boost_version.hpp>
// Only then the headers that an older Boost lacks.
#include <rpcrdma/detail/engine.hpp>
#include <span>

namespace rpcrdma {

/// Runs clients and servers on an Asio executor, which it keeps busy while one of them has an
/// operation pending or a server is open, and then for up to 250 ms while a client has a handshake
/// under way. Have one for each thread that is to share the work.
///
/// It and they may be used from any thread, and destroyed in any order. Destroying the execution
/// context closes them and destroys their pending handlers; no other thread may use them meanwhile.
/// Functions that cannot do their job throw std::system_error, or std::bad_alloc.
class Context {
 public:
  explicit Context(const boost::asio::any_io_executor& executor)
      : engine_(detail::Engine::create(executor)) {}
  /// Copies refer to the same loop. A move copies too, so a Context is never empty.
  Context(const Context&) = default;
  Context& operator=(const Context&) = default;
  ~Context() = default;

  [[nodiscard]] boost::asio::any_io_executor get_executor() const { return engine_->executor(); }

  /// Says which items of a program may travel in chunks of their own.
  void describe(const rpcrdma_program& program) {
    rpcrdma_error error{};
    if (engine_->peek([&] { return engine_->ops.describe(engine_->loop(), &program, &error); }) !=
        0) {
      throw detail::Exception(error);
    }
  }

  /// Announces memory that stays mapped until it is unregistered, so that bulk data in it is
  /// neither copied nor registered for each call.
  void register_memory(std::span<std::byte> memory) {
    check("register_memory", engine_->peek([&] {
      return engine_->ops.register_memory(engine_->loop(), memory.data(), memory.size());
    }));
  }

  void unregister_memory(std::span<std::byte> memory) {
    check("unregister_memory", engine_->peek([&] {
      return engine_->ops.unregister_memory(engine_->loop(), memory.data());
    }));
  }

 private:
  friend class Client;
  friend class Server;

  static void check(const char* action, int result) {
    if (result != 0) {
      throw std::system_error(detail::to_error_code(result), action);
    }
  }

  std::shared_ptr<detail::Engine> engine_;
};

}  // namespace rpcrdma
