// The bindings of RFC 8267.
#pragma once

#include "binding/layout.hpp"

namespace rpcrdma::binding {

inline constexpr std::uint32_t nfs_program = 100003;
inline constexpr std::uint32_t nfsacl_program = 100227;

/// NFS sets no limit on a link's text; this is the longest that a POSIX server stores.
inline constexpr std::uint32_t max_link_text = 4096;

Program nfs2();
Program nfs3();

}  // namespace rpcrdma::binding
