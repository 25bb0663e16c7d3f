#include "base/options.hpp"

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "support/catch.hpp"

namespace rpcrdma::test {
namespace {

using namespace std::chrono_literals;

template <typename Action>
std::string refusal(Action action) {
  try {
    action();
  } catch (const Failure& failure) {
    return failure.error().code == Errc::invalid_argument ? failure.what() : "the wrong code";
  }
  return "accepted";
}

Address address(const std::string& host) {
  return resolve(host, 7).front();
}

}  // namespace

TEST_CASE("options have the documented defaults") {
  const Options options = Options::parse("");
  CHECK(options.fabric == FabricChoice::automatic);
  CHECK(options.port == 20049);
  CHECK(options.inline_size == 5120);
  CHECK(options.max_message == 256 * mib);
  CHECK(options.reply_size == mib + 8 * kib);
  CHECK(options.crc);
  CHECK_FALSE(options.spin_us);
  CHECK(options.bind.empty());
  CHECK(options.log == LogLevel::off);
}

TEST_CASE("options are read as people type them") {
  const std::string text = GENERATE(
      "fabric=iwarp,inline=8192,crc=off,bounce=on,connect_timeout=0.2",
      " FABRIC = iWARP ,, inline=8k, Crc=No ,bounce,connect_timeout=200ms,",
      "fabric=verbs,fabric=iwarp,inline=8 KiB,crc=0,bounce=yes,connect_timeout=200000us\r\n");
  const Options options = Options::parse(text);
  CHECK(options.fabric == FabricChoice::iwarp);
  CHECK(options.inline_size == 8192);
  CHECK_FALSE(options.crc);
  CHECK(options.bounce == Policy::on);
  CHECK(options.connect_timeout == 200ms);
}

TEST_CASE("sizes and times are read as people type them") {
  for (const char* text : {"1572864", "1536k", "1536K", " 1536 KiB ", "1.5M", "1.5mib"}) {
    CHECK(parse_size(text) == 1'572'864U);
  }
  for (const char* text : {"", "k", "4KB", "4.096", "4.000", "4,096", "0.3K", "-1.0K", "1.0e30G"}) {
    CHECK_FALSE(parse_size(text));
  }
  for (const char* text : {"90", "90.0", "90s", "90 SEC", "90000ms", "1.5m", "1.5min", ".025h"}) {
    CHECK(parse_duration(text) == Duration(90s));
  }
  for (const char* text : {"", "s", "0,2", "-1", "inf", "1:30", "1m30s"}) {
    CHECK_FALSE(parse_duration(text));
  }
  for (const char* text : {"yes", "ON", " True ", "1"}) {
    CHECK(parse_switch(text) == true);
  }
}

TEST_CASE("a bad option is named, with what would do") {
  const auto [text, part] = GENERATE(table<std::string, std::string>({
      {"credtis=4", "unknown option 'credtis'; did you mean 'credits'?"},
      {"zzzzzzzz", "-o help"},
      {"credits=0", "credits takes 1 to 4096"},
      {"credits", "credits takes 1 to 4096"},
      {"credits=-1", "'credits=-1'"},
      {"credits=18446744073709551617", "1 to 4096"},
      {"spin_us=1000001", "0 to 1000000, or auto"},
      {"inline=1500", "steps of 1K"},
      {"max_message=4MB", "1K to 1024M"},
      {"max_message=17179869185G", "1K to 1024M"},
      {"fabric=tcp", "auto, verbs, iwarp, all"},
      {"connect_timeout=nan", "1ms to 3600s"},
      {"allow=", "networks"},
      {"allow=192.0.2.0/33", "networks"},
      {"bind=host:1", "hosts joined by +"},
      {"log=\x1b[2J", "'log=\\x1b[2J'"},
  }));
  CHECK_SAYS(refusal([&typed = text] { Options::parse(typed); }), part);
}

TEST_CASE("the environment supplies defaults, and explicit options win") {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  ::setenv("RPCRDMA_OPTIONS", "credits=7,crc=off", 1);
  const Options options = Options::with_environment("crc=on");
  CHECK(options.credits == 7);
  CHECK(options.crc);
  ::setenv("RPCRDMA_OPTIONS", "crx=off", 1);
  CHECK_SAYS(refusal([] { Options::with_environment(""); }), "in RPCRDMA_OPTIONS");
  ::unsetenv("RPCRDMA_OPTIONS");
  // NOLINTEND(concurrency-mt-unsafe)
}

TEST_CASE("addresses come in five forms") {
  const auto [text, host, port] = GENERATE(table<std::string, std::string, int>({
      {"server", "server", -1},
      {"server:7", "server", 7},
      {"[2001:db8::1]:7", "2001:db8::1", 7},
      {"[fe80::1%eth0]", "fe80::1%eth0", -1},
      {"2001:db8::1", "2001:db8::1", -1},
      {" :0 ", "", 0},
      {"*:7", "", 7},
      {"server : 7", "server", 7},
      {"[ fe80::1%eth0 ] :7", "fe80::1%eth0", 7},
      {"fe80::1%eth0", "fe80::1%eth0", -1},
      {"10.0.0.1", "10.0.0.1", -1},
  }));
  const HostPort parsed = HostPort::parse(text);
  CHECK(parsed.host == host);
  CHECK((parsed.port ? int{*parsed.port} : -1) == port);
}

TEST_CASE("a malformed address is refused") {
  const std::string text = GENERATE("server:", "server:65536", "server:nfs", "[::1", "[::1]7");
  CHECK_SAYS(refusal([&text] { HostPort::parse(text); }), "write host, host:port");
}

TEST_CASE("an address that could be misread is refused") {
  const auto [text, part] = GENERATE(table<std::string, std::string>({
      {"192.0.2.010", "octal"},
      {"20049", "a port needs a colon"},
      {"::1:20049", "no IPv6 address"},
      {"rdma://server", "no scheme or path"},
      {"server:/export", "no scheme or path"},
  }));
  CHECK_SAYS(refusal([&typed = text] { HostPort::parse(typed); }), part);
}

TEST_CASE("a network contains the addresses under its prefix") {
  const std::vector<Network> allow = Options::parse("allow=192.0.2.128/25 + 2001:db8::/32").allow;
  CHECK(allow.at(0).contains(address("192.0.2.200")));
  CHECK(allow.at(0).contains(address("::ffff:192.0.2.200")));
  CHECK_FALSE(allow.at(0).contains(address("192.0.2.127")));
  CHECK(allow.at(1).contains(address("2001:db8:ffff::1")));
  CHECK_FALSE(allow.at(1).contains(address("2001:db9::1")));
  CHECK_FALSE(Options::parse("allow=0.0.0.0/0").allow.at(0).contains(address("::1")));
  CHECK(address("::ffff:192.0.2.1").unmapped().to_string() == "192.0.2.1:7");
}

TEST_CASE("an IPv6 network admits IPv4 peers only where it says so") {
  const auto admits_ipv4 = [](const std::string& network) {
    return admits(Options::parse("allow=" + network).allow, address("192.0.2.1"));
  };
  CHECK(admits_ipv4("::/0"));
  CHECK(admits_ipv4("::ffff:192.0.2.0/120"));
  CHECK_FALSE(admits_ipv4("::1/64"));
  CHECK_FALSE(Network::parse("::ffff:198.51.100.7/32"));
}

}  // namespace rpcrdma::test
