// NFS version 3 (RFC 1813). RFC 8267, section 4, says what is eligible.
#include "binding/nfs.hpp"

namespace rpcrdma::binding {

Program nfs3() {
  constexpr std::uint32_t fattr = 84;
  constexpr std::uint32_t post_op_attr = 4 + fattr;
  constexpr std::uint32_t wcc_data = 4 + 24 + post_op_attr;
  constexpr std::uint32_t handle = 4 + 64;
  const Field fh = opaque(64);
  const Field attributes = optional({fixed(fattr)});
  const Field set_id = optional({fixed(4)});
  const Field set_time = choice({arm(2, {fixed(8)})});
  const auto up_to = [](std::uint32_t size) { return Layout{status(), rest(size)}; };

  const Layout symlink{fh,       opaque(unbounded), set_id, set_id, set_id, optional({fixed(8)}),
                       set_time, set_time,          bulk()};
  const Layout created = up_to(4 + handle + post_op_attr + wcc_data);
  // Servers differ on whether the count covers what surrounds the entries.
  const Layout entries{status(), listing(post_op_attr + 16)};
  using enum Resend;

  // clang-format off
  return {nfs_program, 3, {
      /* NULL */        {0, {}, {}, safe},
      /* GETATTR */     {1, {}, up_to(fattr), safe},
      /* SETATTR */     {2, {}, up_to(wcc_data), unsafe},
      /* LOOKUP */      {3, {}, up_to(handle + 2 * post_op_attr), safe},
      /* ACCESS */      {4, {}, up_to(post_op_attr + 4), safe},
      /* READLINK */    {5, {}, {status(), attributes, bulk(max_link_text)}, safe},
      /* READ */        {6, {fh, fixed(8), count()}, {status(), attributes, fixed(8), bulk()}, safe},
      /* WRITE */       {7, {fh, fixed(16), bulk()}, up_to(wcc_data + 16), rewrites},
      /* CREATE */      {8, {}, created, unsafe},
      /* MKDIR */       {9, {}, created, unsafe},
      /* SYMLINK */     {10, symlink, created, unsafe},
      /* MKNOD */       {11, {}, created, unsafe},
      /* REMOVE */      {12, {}, up_to(wcc_data), unsafe},
      /* RMDIR */       {13, {}, up_to(wcc_data), unsafe},
      /* RENAME */      {14, {}, up_to(2 * wcc_data), unsafe},
      /* LINK */        {15, {}, up_to(post_op_attr + wcc_data), unsafe},
      /* READDIR */     {16, {fh, fixed(16), count()}, entries, safe},
      /* READDIRPLUS */ {17, {fh, fixed(20), count()}, entries, safe},
      /* FSSTAT */      {18, {}, up_to(post_op_attr + 52), safe},
      /* FSINFO */      {19, {}, up_to(post_op_attr + 48), safe},
      /* PATHCONF */    {20, {}, up_to(post_op_attr + 24), safe},
      /* COMMIT */      {21, {}, up_to(wcc_data + 8), safe},
  }};
  // clang-format on
}

}  // namespace rpcrdma::binding
