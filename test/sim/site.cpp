#include "sim/site.hpp"

#include <netinet/in.h>

namespace rpcrdma::sim {
namespace {

Address address_ending_in(std::uint8_t last, std::uint16_t port) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(0xc000'0200 | last);
  return Address(reinterpret_cast<const sockaddr*>(&address)).with_port(port);
}

}  // namespace

class Site::Listener final : public fabric::Listener {
 public:
  explicit Listener(Site& site) : site_(site) {}
  ~Listener() override {
    site_.server_config_.reset();
    site_.arrivals_.clear();
  }

  [[nodiscard]] Address address() const override { return {}; }
  [[nodiscard]] int descriptor() const override { return -1; }
  std::unique_ptr<fabric::Endpoint> accept() override {
    if (site_.arrivals_.empty()) {
      return nullptr;
    }
    auto endpoint = std::move(site_.arrivals_.front());
    site_.arrivals_.pop_front();
    return endpoint;
  }

 private:
  Site& site_;
};

std::unique_ptr<fabric::Listener> Site::listen(const Options& options) {
  server_config_ = transport::config_for(options);
  return std::make_unique<Listener>(*this);
}

std::vector<Address> Site::resolve(const std::string& host, std::uint16_t port) {
  const auto last = static_cast<std::uint8_t>(host.back() - '0');
  return {address_ending_in(host == server_name ? first_address_ : last, port)};
}

Lookup Site::look_up(const std::string& host, std::uint16_t port) {
  std::promise<std::vector<Address>> promise;
  promise.set_value(resolve(host, port));
  return promise.get_future();
}

std::unique_ptr<fabric::Endpoint> Site::dial(transport::Fabric /*fabric*/,
                                             const transport::Ends& ends,
                                             const fabric::Config& config) {
  const std::size_t link = link_of(ends.server);
  if (link == 0 && ends.server.octets().back() != first_address_) {
    throw Failure(Error(Errc::refused));
  }
  auto [near, far] = network->connect(config, server_config_.value_or(config), link);
  if (server_config_ && !network->is_cut[link]) {
    arrivals_.push_back(std::move(far));
  }
  return std::move(near);
}

Runner::Runner(std::unique_ptr<transport::Transport> transport, User& user, Time now)
    : user_(user), transport_(std::move(transport)) {
  for (transport::ManagedConnection* managed : transport_->connections()) {
    managed->set_driver(drivers_.emplace_back(*managed));
  }
  transport_->start(now);
}

void Runner::Driver::stop_watching() {
  ended = managed.connection().resources().failure;
}

bool Runner::deliver(transport::ManagedConnection& managed) {
  bool any = transport_->has_news();
  transport_->take_loss();
  transport_->take_connect();
  protocol::Responder& responder = managed.connection().responder();
  for (; protocol::Request* request = responder.take_request(); any = true) {
    user_.on_request(*request, managed);
  }
  for (; protocol::Request* request = responder.take_answered(); any = true) {
    user_.on_answered(*request);
    responder.release(*request);
  }
  for (; protocol::Call* call = transport_->calls().take_finished(); any = true) {
    user_.on_finished(*call, *transport_);
  }
  return any;
}

bool Runner::step(Time now) {
  bool any = false;
  for (Driver& driver : drivers_) {
    transport::ManagedConnection& managed = driver.managed;
    if (!std::exchange(driver.is_asked, false) && managed.next_due() > now && managed.arm()) {
      continue;
    }
    any = true;
    bool worked = managed.poll(now);
    worked |= deliver(managed);
    if (!managed.finish_steady_pass()) {
      worked = managed.review(now, worked) || transport_->has_news();
    } else if (worked) {
      user_.on_steady_pass(managed, *transport_);
    }
    driver.is_asked |= worked;
    if (const Error why = std::exchange(driver.ended, {})) {
      user_.on_ended(why);
    }
  }
  return any;
}

bool Runner::is_asked() const {
  return std::ranges::any_of(drivers_, &Driver::is_asked);
}

Time Runner::next_due() const {
  Time due = never;
  for (const Driver& driver : drivers_) {
    due = std::min(due, driver.managed.next_due());
  }
  return due;
}

}  // namespace rpcrdma::sim
