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
Program nfs4();
Program nfsacl(std::uint32_t version);

inline constexpr std::uint32_t nfs4_max_handle = 128;
/// NFS4_OPAQUE_LIMIT. It also bounds the owners and addresses in a reply, which the protocol does
/// not: otherwise nearly every call would need a Reply chunk.
inline constexpr std::uint32_t nfs4_max_name = 1024;

/// Likewise taken to be 8 words at most; 3 are defined.
inline Field nfs4_bitmap() {
  return array({fixed(4)}, 8);
}

/// By their numbers.
Layout nfs4_attributes();

}  // namespace rpcrdma::binding
