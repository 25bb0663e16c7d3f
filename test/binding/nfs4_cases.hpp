#pragma once

#include "support/messages.hpp"

namespace rpcrdma::test {

/// One operation, without its number.
struct Nfs4Case {
  std::uint32_t operation;
  Buffer arguments;
  Buffer results;
};

/// Every operation, and every arm of each union, field by field as the RFCs list them.
std::vector<Nfs4Case> nfs4_cases();

Buffer compound_arguments(std::uint32_t minor_version, const std::vector<Nfs4Case>& operations);
Buffer compound_results(const std::vector<Nfs4Case>& operations);

Nfs4Case nfs4_read(std::uint32_t count, Bytes data);
Nfs4Case nfs4_write(Bytes data);
Nfs4Case nfs4_getattr(std::initializer_list<std::uint32_t> mask, Bytes values);

}  // namespace rpcrdma::test
