// All that is printed, as text or as JSON. Faults and progress go to standard error.
#pragma once

#include <span>

#include "report.hpp"
#include "target.hpp"

namespace rpcrdma::rpcping {

void print_terms(const Settings& settings, const Report& report);
void print_reply(std::uint32_t number, Duration latency, const std::optional<Fault>& fault);
/// Overwrites itself, and so is for a terminal.
void print_progress(const Settings& settings, const Report& report, Duration elapsed);
void erase_progress();
/// For a sweep, with its rows.
void print_summary(const Settings& settings, const Report& report,
                   const std::vector<Row>* rows = nullptr);

void print_heading(bool with_tcp);
void print_row(const Row& row);

void print_listening(const Settings& settings, std::string_view fabric, std::uint16_t port,
                     std::uint16_t tcp_port);
void print_devices(std::span<const Device> devices, bool json);

}  // namespace rpcrdma::rpcping
