#include "interrupt.hpp"
#include "output.hpp"
#include "pinger.hpp"
#include "program.hpp"
#include "tcp.hpp"

namespace rpcrdma::rpcping {
namespace {

constexpr auto sizes = std::to_array<std::size_t>(
    {0, 64, 256, kib, 2 * kib, 4 * kib, 16 * kib, 64 * kib, 256 * kib, mib, 4 * mib});

class Sweep {
 public:
  explicit Sweep(const Settings& settings) : settings_(settings) {}

  Exit run() {
    Settings question = step(0, own_version);
    question.op = Op::tcp_port;
    question.count = 1;
    overall_ = measure(question, servers_for(settings_));
    if (overall_.errors == 0) {
      if (settings_.talks()) {
        print_terms(settings_, overall_);
      }
      if (!settings_.json) {
        print_heading(overall_.tcp_port != 0);
      }
      for (const std::size_t size : sizes) {
        if (size > settings_.size || !try_size(size)) {
          break;
        }
      }
    }
    print_summary(settings_, overall_, &rows_);
    return overall_.exit();
  }

 private:
  [[nodiscard]] Settings step(std::size_t size, std::uint32_t version) const {
    Settings settings = settings_;
    settings.size = size;
    settings.version = version;
    settings.quiet = true;
    return settings;
  }

  /// What takes a chunk is tried as a long message too, as other programs than NFS would send it.
  bool try_size(std::size_t size) {
    return add_row(step(size, own_version), overall_.tcp_port != 0) &&
           (rows_.back().rdma.path() != "chunk" || add_row(step(size, long_version), false));
  }

  bool add_row(const Settings& settings, bool with_tcp) {
    const Address& server = overall_.terms.value().server;
    Row row{settings.size, measure(settings, {&server, 1}), std::nullopt};
    if (with_tcp && !row.rdma.fault) {
      row.tcp = measure_on_tcp(settings, server.with_port(overall_.tcp_port));
    }
    if (is_interrupted()) {
      return false;
    }
    if (const auto& fault = row.tcp ? row.tcp->fault : row.rdma.fault) {
      overall_.add(*fault);
      return false;
    }
    if (!settings_.json) {
      print_row(row);
    }
    rows_.push_back(std::move(row));
    return true;
  }

  const Settings& settings_;
  Report overall_;
  std::vector<Row> rows_;
};

}  // namespace

Exit sweep(const Settings& settings) {
  return Sweep(settings).run();
}

}  // namespace rpcrdma::rpcping
