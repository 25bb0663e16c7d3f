// NFSACL, which shares the connection of NFS versions 2 and 3 (RFC 8267, section 5.2). Nothing in
// it is eligible.
#include "binding/nfs.hpp"

namespace rpcrdma::binding {

Program nfsacl(std::uint32_t version) {
  // More than the attributes and the handle of either version.
  constexpr std::uint32_t attributes = 256;
  // No specification limits an ACL, but servers stop at 1,024 entries in each of the two.
  constexpr std::uint32_t acls = 4 + 2 * (8 + 1024 * 12);
  const Layout small{status(), rest(attributes)};
  using enum Resend;

  Program program{nfsacl_program, version, {}};
  program.procedures = {
      /* NULL */ {0, {}, {}, safe},
      /* GETACL */ {1, {}, {may_outgrow(Excess::retry), status(), rest(attributes + acls)}, safe},
      /* SETACL */ {2, {}, small, unsafe},
  };
  if (version == 2) {
    program.procedures.push_back(/* GETATTR */ {3, {}, small, safe});
    program.procedures.push_back(/* ACCESS */ {4, {}, small, safe});
  }
  program.procedures.push_back(/* GETXATTRDIR */ {version == 2 ? 5U : 3U, {}, small, unsafe});
  return program;
}

}  // namespace rpcrdma::binding
