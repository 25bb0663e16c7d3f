#include "platform/listener_set.hpp"

#include <fmt/format.h>
#include <net/if.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <algorithm>

#include "base/listening.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "fabric/iwarp/iwarp.hpp"
#include "platform/locked_memory.hpp"

namespace rpcrdma::platform {
namespace {

using namespace std::chrono_literals;

// A device learns of an address, and udev sets a device's permissions, a little after the
// notification and without another. So each change is followed by a few more updates, at delays
// that grow to `last_recheck`. After a temporary failure the delays grow on, to `longest_delay`.
constexpr Duration first_delay = 25ms;
constexpr int delay_factor = 4;
constexpr Duration last_recheck = 1600ms;
constexpr Duration longest_delay = 3s;

// What an event of the epoll instance comes from. A member's tag is its descriptor.
constexpr int timer_tag = -1;
constexpr int monitor_tag = -2;
constexpr int device_tag = -3;

/// Takes `%interface` off the host. For a link-local address that is the scope, and stays.
std::string take_interface(std::string& host) {
  const std::size_t percent = host.find('%');
  if (percent == std::string::npos || lowered(host).starts_with("fe80:")) {
    return {};
  }
  std::string interface = host.substr(percent + 1);
  if (::if_nametoindex(interface.c_str()) == 0) {
    throw Failure(Errc::invalid_argument,
                  fmt::format("there is no network interface {}", in_quotes(interface)));
  }
  host.resize(percent);
  return interface;
}

/// The first of `addresses` that TCP can bind, with a free port if it has none. Throws Failure.
Address bindable_by_tcp(std::span<const Address> addresses) {
  Error last;
  for (const Address& address : addresses) {
    const Descriptor socket(::socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (socket && ::bind(socket.get(), address.with_port(0).get(), address.size()) == 0) {
      return address.port() != 0 ? address : Address::of_socket(socket.get());
    }
    const int error = errno;
    last = system_error("cannot bind " + address.to_string(), error);
  }
  throw Failure(last);
}

[[noreturn]] void refuse_verbs(const NetworkState& network, const std::string& usual_cause) {
  throw Failure(Errc::no_device, "cannot listen on verbs: " +
                                     (network.obstacle ? network.obstacle.text : usual_cause));
}

}  // namespace

ListenerSet::ListenerSet(std::string_view address, const Options& options,
                         const fabric::Config& config)  // NOLINT(*-pass-by-value): copied once
    : options_(options),
      config_(config),
      epoll_(::epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll instance"),
      timer_(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
             "cannot create a timer"),
      next_delay_(first_delay) {
  HostPort target = HostPort::parse(address);
  config_.interface = take_interface(target.host);
  addresses_ = usable_addresses(resolve(target.host.empty() ? options.bind : target.host,
                                        target.port.value_or(options.port)));
  address_ = addresses_.front();
  uses_devices_ = options.fabric == FabricChoice::verbs ||
                  (options.fabric != FabricChoice::iwarp &&
                   !std::ranges::all_of(addresses_, &Address::is_loopback));
  watch(timer_.get(), timer_tag);
  start();
}

const char* ListenerSet::fabric_name() const {
  const auto on_verbs = [](const Member& member) { return member.spec.verbs; };
  if (std::ranges::none_of(members_, on_verbs)) {
    return options_.fabric == FabricChoice::verbs ? "verbs" : "iwarp";
  }
  return std::ranges::all_of(members_, on_verbs) ? "verbs" : "all";
}

void ListenerSet::start() {
  if (uses_devices_) {
    open_monitor();
  }
  NetworkState network = NetworkState::without_devices(addresses_);
  Error unknown;
  try {
    network = scan();
  } catch (const Failure& failure) {
    unknown = failure.error();
  }
  if (options_.fabric == FabricChoice::verbs && !network.has_devices && !unknown) {
    refuse_verbs(network, "this host has no RDMA device; see `rdma link`, or use fabric=iwarp");
  }
  const std::vector<ListenerSpec> plan = plan_for(network);
  open_first_members(plan);
  check_memory_for(plan, network);
  if (unknown) {
    note_failure(unknown);
  }
  if (members_.empty()) {
    check_worth_waiting(network, !unknown);
  } else if (!address_.is_wildcard()) {
    address_ = members_.front().address();
  }

  if (uses_devices_ || is_incomplete_) {
    open_monitor();
    finish_update(network);
  } else {
    timer_ = {};
  }
  has_started_ = true;
}

void ListenerSet::open_first_members(std::span<const ListenerSpec> plan) {
  const std::vector<Error> failures = open_missing(plan);
  for (const Error& why : failures) {
    if (is_port_taken(why) || !(is_absent(why.code) || is_temporary(why.code))) {
      throw Failure(why);
    }
  }
  if (members_.empty() && !failures.empty()) {
    try {
      bindable_by_tcp(addresses_);
    } catch (const Failure&) {
      throw Failure(failures.back());
    }
  }
  for (const Error& why : failures) {
    note_failure(why);
  }
}

/// For a set that starts without a member. Throws Failure unless it may get one later.
void ListenerSet::check_worth_waiting(const NetworkState& network, bool is_known) {
  if (options_.fabric == FabricChoice::verbs && is_known && !needs_retry_ &&
      std::ranges::all_of(network.addresses, &LocalAddress::is_link_up)) {
    refuse_verbs(network, explain(Errc::no_device));
  }
  address_ = bindable_by_tcp(addresses_);
  say(LogLevel::error, "not served yet; listening begins as soon as it can");
}

void ListenerSet::update() {
  needs_update_ = needs_retry_ = has_problem_ = false;
  try {
    open_monitor();
    match_network();
  } catch (const std::exception&) {
    schedule_update(true);
    report(current_error().text + "; trying again");
  }
}

void ListenerSet::match_network() {
  NetworkState network = scan();
  std::vector<ListenerSpec> plan = plan_for(network);
  try {
    check_memory_for(plan, network);
  } catch (const Failure& failure) {
    network = NetworkState::without_devices(addresses_);
    network.obstacle = failure.error();
    plan = plan_for(network);
  }
  // Closing comes first, because a new member may need the port of an old one.
  for (auto next = members_.begin(); next != members_.end();) {
    if (const auto member = next++; std::ranges::count(plan, member->spec) == 0) {
      close(member, "the network has changed");
    }
  }
  for (const Error& why : open_missing(plan)) {
    note_failure(why);
  }
  finish_update(network);
}

void ListenerSet::finish_update(const NetworkState& network) {
  const bool is_settled = next_delay_ > last_recheck;
  log_devices(network);
  // While a device is added or removed, it is out of reach for a moment.
  if (network.obstacle && (is_settled || !has_started_)) {
    report(network.obstacle.text);
  }
  if (!network.obstacle && !has_problem_) {
    problems_.clear();
  }
  const bool may_lag = network.has_devices || network.obstacle || is_incomplete_;
  schedule_update(needs_retry_ || (may_lag && !is_settled));
}

void ListenerSet::open_monitor() {
  if (monitor_) {
    return;
  }
  try {
    NetworkMonitor monitor;
    for (const int descriptor : monitor.descriptors()) {
      watch(descriptor, monitor_tag);
    }
    if (monitor.obstacle()) {
      say(LogLevel::error, monitor.obstacle().text);
    }
    monitor_ = std::move(monitor);
  } catch (const Failure& failure) {
    note_failure(failure.error());
  }
}

NetworkState ListenerSet::scan() {
  if (!uses_devices_) {
    return NetworkState::without_devices(addresses_);
  }
  NetworkState network;
  try {
    network = scanner_.scan(addresses_, config_.interface);
  } catch (const Failure& failure) {
    throw Failure(failure.error().code, "cannot look for RDMA devices: " + failure.error().text);
  }
  for (const int descriptor : scanner_.descriptors()) {
    watch(descriptor, device_tag);
  }
  // An iWARP device cannot keep to an interface. At the start that is an error; later, the built-in
  // fabric goes on serving the device's addresses.
  for (LocalAddress& local : network.addresses) {
    if (has_started_ && !config_.interface.empty() && local.is_on_iwarp_device) {
      local = {local.address};
    }
  }
  return network;
}

std::vector<ListenerSpec> ListenerSet::plan_for(const NetworkState& network) const {
  std::vector<ListenerSpec> open(members_.size());
  std::ranges::transform(members_, open.begin(), &Member::spec);
  return plan_listeners(options_.fabric, addresses_, network, open);
}

void ListenerSet::check_memory_for(std::span<const ListenerSpec> plan,
                                   const NetworkState& network) {
  if (!has_checked_memory_ && network.has_devices &&
      std::ranges::any_of(plan, &ListenerSpec::verbs)) {
    check_locked_memory(options_, config_);
    has_checked_memory_ = true;
  }
}

/// Returns why the members that are still missing could not be opened.
std::vector<Error> ListenerSet::open_missing(std::span<const ListenerSpec> plan) {
  std::vector<ListenerSpec> missing;
  std::ranges::copy_if(plan, std::back_inserter(missing), [this](const ListenerSpec& spec) {
    return std::ranges::count(members_, spec, &Member::spec) == 0;
  });
  auto [fresh, failures, port] =
      listen_on_each(missing, address_.port(), std::bind_front(&ListenerSet::open_member, this));
  address_ = address_.with_port(port);
  is_incomplete_ = !failures.empty();
  while (!fresh.empty()) {
    members_.splice(members_.end(), fresh, fresh.begin());
    if (has_started_) {
      say(LogLevel::error, "now listening on " + describe(members_.back().spec));
    }
  }
  return std::move(failures);
}

ListenerSet::Member ListenerSet::open_member(const ListenerSpec& spec, std::uint16_t port) const {
  try {
    fabric::Config config = config_;
    config.dual_stack = spec.dual_stack;
    const auto listen = spec.verbs ? fabric::verbs::listen : fabric::iwarp::listen;
    Member member{spec, listen(spec.address.with_port(port), config)};
    watch(member.listener->descriptor(), member.listener->descriptor());
    return member;
  } catch (const Failure& failure) {
    throw Failure(
        failure.error().code,
        fmt::format("cannot listen on {}: {}", spec.verbs ? "verbs" : "iwarp", failure.what()));
  }
}

void ListenerSet::close(Members::iterator member, std::string_view why) {
  Members closing;
  closing.splice(closing.end(), members_, member);
  // A forked process may have a copy of the descriptor, which would keep the watch and the port.
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, member->listener->descriptor(), nullptr);
  member->listener->give_up_port();
  say(LogLevel::error, fmt::format("no longer listening on {}: {}", describe(member->spec), why));
}

void ListenerSet::watch(int descriptor, int tag) const {
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.fd = tag}};
  if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0 && errno != EEXIST) {
    throw Failure(system_error("cannot watch a descriptor"));
  }
}

/// True if more may be waiting. It allocates nothing, so no edge is lost.
bool ListenerSet::take_events() {
  std::array<epoll_event, 16> events{};
  const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    const int tag = event.data.fd;
    if (tag == timer_tag) {
      needs_update_ = true;
    } else if (tag == device_tag || (tag == monitor_tag && monitor_ && monitor_->take_changes())) {
      note_change();
    }
    for (Member& member : members_) {
      member.is_ready = member.is_ready || member.listener->descriptor() == tag;
    }
  }
  return std::cmp_equal(count, events.size());
}

std::unique_ptr<fabric::Endpoint> ListenerSet::accept() {
  for (;;) {
    const bool has_more_events = take_events();
    if (needs_update_) {
      update();
    }
    const auto member = std::ranges::find_if(members_, &Member::is_ready);
    if (member != members_.end()) {
      if (auto endpoint = accept_from(member)) {
        return endpoint;
      }
    } else if (!has_more_events) {
      return nullptr;
    }
  }
}

std::unique_ptr<fabric::Endpoint> ListenerSet::accept_from(Members::iterator member) {
  // Members take turns, so that one that is busy or failing does not hold up the others.
  members_.splice(members_.end(), members_, member);
  try {
    auto endpoint = member->listener->accept();
    if (!endpoint && member->spec.verbs) {
      watch(member->listener->descriptor(), member->listener->descriptor());
    }
    member->is_ready = endpoint != nullptr;
    return endpoint;
  } catch (const Failure& failure) {
    if (failure.error().code != Errc::no_device) {
      throw;
    }
    note_change();
    close(member, failure.what());
    return nullptr;
  }
}

void ListenerSet::note_change() {
  needs_update_ = true;
  next_delay_ = first_delay;
}

/// Sets the timer for the next delay, or stops it.
void ListenerSet::schedule_update(bool is_wanted) noexcept {
  const Duration delay = is_wanted ? next_delay_ : Duration{};
  const itimerspec setting{{}, {delay / 1s, (delay % 1s).count()}};
  ::timerfd_settime(timer_.get(), 0, &setting, nullptr);
  next_delay_ = std::min(delay_factor * next_delay_, longest_delay);
}

void ListenerSet::note_failure(const Error& why) {
  if (is_temporary(why.code)) {
    needs_retry_ = true;
    report(why.text + "; trying again");
  } else if (raw(why.code) != EADDRNOTAVAIL) {
    report(why.text);
  }
}

void ListenerSet::report(const std::string& problem) {
  has_problem_ = true;
  if (problems_.insert(problem).second) {
    say(LogLevel::error, problem);
  }
}

void ListenerSet::log_devices(const NetworkState& network) {
  DeviceAddresses now;
  for (const LocalAddress& local : network.addresses) {
    if (!local.device.empty()) {
      now.insert({{local.address.host(), local.device}, local.is_link_up});
    }
  }
  const DeviceAddresses before = std::exchange(device_addresses_, now);
  for (const auto& [key, was_up] : before) {
    if (!now.contains(key)) {
      say(LogLevel::info, fmt::format("{} is no longer on {}", key.first, key.second));
    }
  }
  for (const auto& [key, is_up] : now) {
    if (has_started_ && (!before.contains(key) || before.at(key) != is_up)) {
      say(LogLevel::info, fmt::format("{} is on {}, whose link is {}", key.first, key.second,
                                      is_up ? "up" : "down"));
    }
  }
}

std::string ListenerSet::describe(const ListenerSpec& spec) const {
  return fmt::format("{} ({}{}{})", spec.address.with_port(address_.port()).to_string(),
                     spec.verbs ? "verbs" : "iwarp", spec.device.empty() ? "" : ", ", spec.device);
}

/// Changes of the members are logged as errors: they outdate the line in which a server says where
/// it listens, and servers show errors by default.
void ListenerSet::say(LogLevel level, std::string_view text) const {
  log(options_, level, address_.to_string(), text);
}

}  // namespace rpcrdma::platform
