// NFS version 2 (RFC 1094). RFC 8267, section 4, says what is eligible.
#include "binding/nfs.hpp"

namespace rpcrdma::binding {

Program nfs2() {
  constexpr std::uint32_t fhandle = 32;
  constexpr std::uint32_t fattr = 68;
  constexpr std::uint32_t max_data = 8192;
  constexpr std::uint32_t max_path = 1024;
  constexpr std::uint32_t max_name = 255;
  const Layout attrstat{status(), rest(fattr)};
  const Layout diropres{status(), rest(fhandle + fattr)};
  using enum Resend;

  // clang-format off
  return {nfs_program, 2, {
      /* NULL */     {0, {}, {}, safe},
      /* GETATTR */  {1, {}, attrstat, safe},
      /* SETATTR */  {2, {}, attrstat, unsafe},
      /* LOOKUP */   {4, {}, diropres, safe},
      /* READLINK */ {5, {}, {status(), bulk(max_path)}, safe},
      /* READ */     {6, {fixed(fhandle + 4), count()}, {status(), fixed(fattr), bulk(max_data)}, safe},
      /* WRITE */    {8, {fixed(fhandle + 12), bulk(max_data)}, attrstat, rewrites},
      /* CREATE */   {9, {}, diropres, unsafe},
      /* REMOVE */   {10, {}, {status()}, unsafe},
      /* RENAME */   {11, {}, {status()}, unsafe},
      /* LINK */     {12, {}, {status()}, unsafe},
      /* SYMLINK */  {13, {fixed(fhandle), opaque(max_name), bulk(max_path)}, {status()}, unsafe},
      /* MKDIR */    {14, {}, diropres, unsafe},
      /* RMDIR */    {15, {}, {status()}, unsafe},
      /* READDIR */  {16, {fixed(fhandle + 4), count()}, {status(), listing(8)}, safe},
      /* STATFS */   {17, {}, {status(), rest(20)}, safe},
  }};
  // clang-format on
}

}  // namespace rpcrdma::binding
