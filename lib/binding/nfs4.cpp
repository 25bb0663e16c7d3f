// The operations of NFS version 4. RFC 8267, section 6.1, says what is eligible.
//
// Operations have no lengths, so each has to be described to its last byte.
#include "binding/nfs.hpp"

namespace rpcrdma::binding {
namespace {

using enum Resend;
using Operations = std::vector<Procedure>;

constexpr std::uint32_t stateid = 16;
constexpr std::uint32_t sessionid = 16;
constexpr std::uint32_t deviceid = 16;
constexpr std::uint32_t clientid = 8;
constexpr std::uint32_t verifier = 8;
constexpr std::uint32_t change_info = 20;
constexpr std::uint32_t nfstime = 12;
/// An offset and a length.
constexpr std::uint32_t range = 16;

// The errors that have a body.
constexpr std::uint32_t toosmall = 10005;
constexpr std::uint32_t denied = 10010;
constexpr std::uint32_t clid_inuse = 10017;
constexpr std::uint32_t layouttrylater = 10058;
constexpr std::uint32_t offload_no_reqs = 10094;

/// Results with `size` bytes after their status.
Layout ok(std::uint32_t size = 0) {
  return {status(), fixed(size)};
}

/// A name, an owner or an address.
Field name() {
  return opaque(nfs4_max_name);
}

Field delegation() {
  const Layout read{fixed(stateid + 4 + 12), name()};
  const Layout write{fixed(stateid + 4), closed_choice({arm(1, {fixed(8)}), arm(2, {fixed(8)})}),
                     fixed(12), name()};
  const Field why_not = choice({arm(1, {fixed(4)}), arm(2, {fixed(4)})});
  return closed_choice({arm(0), arm(1, read), arm(2, write), arm(3, {why_not})});
}

Layout secinfo_results() {
  return {status(), array({choice({arm(6, {opaque(), fixed(8)})})})};
}

// clang-format off

/// RFC 7530, section 16, with the arms that RFC 5661 adds.
Operations minor_version_0() {
  const Field bitmap = nfs4_bitmap();
  const Field values = opaque();
  const Field type = choice({arm(3, {fixed(8)}), arm(4, {fixed(8)}), arm(5, {bulk()})});
  const Field locker = closed_choice({arm(0, {fixed(stateid + 4)}),
                                      arm(1, {fixed(4 + stateid + 4 + clientid), name()})});
  const Field conflict = arm(denied, {fixed(range + 4 + clientid), name()});
  const Field how = closed_choice({arm(0, {bitmap, values}), arm(1, {bitmap, values}),
                                   arm(2, {fixed(verifier)}),
                                   arm(3, {fixed(verifier), bitmap, values})});
  const Field claim = closed_choice({arm(0, {name()}), arm(1, {fixed(4)}),
                                     arm(2, {fixed(stateid), name()}), arm(3, {name()}), arm(4),
                                     arm(5, {fixed(stateid)}), arm(6)});
  const Layout entries{fixed(verifier), list({fixed(8), name(), bitmap, values}), fixed(4)};

  return {
      /* ACCESS */       {3, {fixed(4)}, ok(8), safe},
      /* CLOSE */        {4, {fixed(4 + stateid)}, ok(stateid), unsafe},
      /* COMMIT */       {5, {fixed(12)}, ok(verifier), safe},
      /* CREATE */       {6, {type, name(), bitmap, values},
                             {status(), fixed(change_info), bitmap}, unsafe},
      /* DELEGPURGE */   {7, {fixed(clientid)}, ok(), unsafe},
      /* DELEGRETURN */  {8, {fixed(stateid)}, ok(), unsafe},
      /* GETATTR */      {9, {mask(nfs4_attributes())},
                             {status(), listing(40, {bitmap, values})}, safe},
      /* GETFH */        {10, {}, {status(), opaque(nfs4_max_handle)}, safe},
      /* LINK */         {11, {name()}, ok(change_info), unsafe},
      /* LOCK */         {12, {fixed(8 + range), locker},
                              {choice({arm(0, {fixed(stateid)}), conflict})}, unsafe},
      /* LOCKT */        {13, {fixed(4 + range + clientid), name()}, {choice({conflict})}, safe},
      /* LOCKU */        {14, {fixed(8 + stateid + range)}, ok(stateid), unsafe},
      /* LOOKUP */       {15, {name()}, ok(), safe},
      /* LOOKUPP */      {16, {}, ok(), safe},
      /* NVERIFY */      {17, {bitmap, values}, ok(), safe},
      /* OPEN */         {18, {fixed(12 + clientid), name(), optional({how}), claim},
                              {status(), fixed(stateid + change_info + 4), bitmap, delegation()},
                              unsafe},
      /* OPENATTR */     {19, {fixed(4)}, ok(), unsafe},
      /* OPEN_CONFIRM */ {20, {fixed(stateid + 4)}, ok(stateid), unsafe},
      /* OPEN_DOWNGRADE */ {21, {fixed(stateid + 12)}, ok(stateid), unsafe},
      /* PUTFH */        {22, {opaque()}, ok(), safe},
      /* PUTPUBFH */     {23, {}, ok(), safe},
      /* PUTROOTFH */    {24, {}, ok(), safe},
      /* READ */         {25, {fixed(stateid + 8), count()}, {status(), fixed(4), bulk()}, safe},
      /* READDIR */      {26, {fixed(8 + verifier + 4), count(), bitmap},
                              {status(), listing(16, entries)}, safe},
      // Linux's server would put the text's length into the chunk as well.
      /* READLINK */     {27, {}, {no_write_chunk(), status(), bulk(max_link_text)}, safe},
      /* REMOVE */       {28, {name()}, ok(change_info), unsafe},
      /* RENAME */       {29, {name(), name()}, ok(2 * change_info), unsafe},
      /* RENEW */        {30, {fixed(clientid)}, ok(), safe},
      /* RESTOREFH */    {31, {}, ok(), safe},
      /* SAVEFH */       {32, {}, ok(), safe},
      /* SECINFO */      {33, {name()}, secinfo_results(), safe},
      /* SETATTR */      {34, {fixed(stateid), bitmap, values}, {fixed(4), bitmap}, unsafe},
      /* SETCLIENTID */  {35, {fixed(verifier), name(), fixed(4), name(), name(), fixed(4)},
                              {choice({arm(0, {fixed(clientid + verifier)}),
                                       arm(clid_inuse, {name(), name()})})}, unsafe},
      /* SETCLIENTID_CONFIRM */ {36, {fixed(clientid + verifier)}, ok(), unsafe},
      /* VERIFY */       {37, {bitmap, values}, ok(), safe},
      /* WRITE */        {38, {fixed(stateid + 12), bulk()}, ok(8 + verifier), rewrites},
      /* RELEASE_LOCKOWNER */ {39, {fixed(clientid), name()}, ok(), unsafe},
  };
}

/// RFC 5661, section 18.
Operations minor_version_1() {
  const Field bitmap = nfs4_bitmap();
  const Field opaques = array({opaque()});
  const Field security = array({closed_choice({
      arm(0), arm(1, {fixed(4), name(), fixed(8), array({fixed(4)})}),
      arm(6, {fixed(4), opaque(), opaque()})})});
  const Field protection = closed_choice({arm(0), arm(1, {bitmap, bitmap}),
                                          arm(2, {bitmap, bitmap, opaques, opaques, fixed(8)})});
  const Field protected_by = closed_choice({arm(0), arm(1, {bitmap, bitmap}),
                                            arm(2, {bitmap, bitmap, fixed(16), opaques})});
  const Field implementation = array({opaque(), opaque(), fixed(nfstime)}, 1);
  const Field channel = fixed(24);
  const Field ird = array({fixed(4)}, 1);
  const Field dir_delegation = closed_choice({
      arm(0, {fixed(verifier + stateid), bitmap, bitmap, bitmap}), arm(1, {fixed(4)})});
  const Field device = listing(48, {fixed(4), opaque(), bitmap});
  const Field layouts = listing(24, {fixed(4 + stateid), array({fixed(range + 8), opaque()})});

  return {
      /* BACKCHANNEL_CTL */ {40, {fixed(4), security}, ok(), unsafe},
      /* BIND_CONN_TO_SESSION */ {41, {fixed(sessionid + 8)}, ok(sessionid + 8), safe},
      /* EXCHANGE_ID */     {42, {fixed(verifier), name(), fixed(4), protection, implementation},
                                 {status(), fixed(clientid + 8), protected_by, fixed(8), name(),
                                  name(), implementation}, unsafe},
      /* CREATE_SESSION */  {43, {fixed(clientid + 8), channel, ird, channel, ird, fixed(4), security},
                                 {status(), fixed(sessionid + 8), channel, ird, channel, ird}, unsafe},
      /* DESTROY_SESSION */ {44, {fixed(sessionid)}, ok(), unsafe},
      /* FREE_STATEID */    {45, {fixed(stateid)}, ok(), unsafe},
      /* GET_DIR_DELEGATION */ {46, {fixed(4), bitmap, fixed(2 * nfstime), bitmap, bitmap},
                                 {status(), dir_delegation}, unsafe},
      /* GETDEVICEINFO */   {47, {fixed(deviceid + 4), count(), bitmap},
                                 {choice({arm(0, {device}), arm(toosmall, {fixed(4)})})}, safe},
      /* GETDEVICELIST */   {48, {fixed(16 + verifier)},
                                 {status(), fixed(8 + verifier), array({fixed(deviceid)}), fixed(4)},
                                 safe},
      /* LAYOUTCOMMIT */    {49, {fixed(range + 4 + stateid), optional({fixed(8)}),
                                  optional({fixed(nfstime)}), fixed(4), opaque()},
                                 {status(), optional({fixed(8)})}, unsafe},
      /* LAYOUTGET */       {50, {fixed(12 + range + 8 + stateid), count()},
                                 {choice({arm(0, {layouts}), arm(layouttrylater, {fixed(4)})})},
                                 unsafe},
      /* LAYOUTRETURN */    {51, {fixed(12), choice({arm(1, {fixed(range + stateid), opaque()})})},
                                 {status(), optional({fixed(stateid)})}, unsafe},
      /* SECINFO_NO_NAME */ {52, {fixed(4)}, secinfo_results(), safe},
      /* SEQUENCE */        {53, {fixed(sessionid + 16)}, ok(sessionid + 20), guarded},
      /* SET_SSV */         {54, {opaque(), opaque()}, {status(), opaque()}, unsafe},
      /* TEST_STATEID */    {55, {array({fixed(stateid)})}, {status(), array({fixed(4)})}, safe},
      /* WANT_DELEGATION */ {56, {fixed(4), closed_choice({arm(1, {fixed(4)}), arm(4), arm(6)})},
                                 {status(), delegation()}, unsafe},
      /* DESTROY_CLIENTID */ {57, {fixed(clientid)}, ok(), unsafe},
      /* RECLAIM_COMPLETE */ {58, {fixed(4)}, ok(), unsafe},
  };
}

/// RFC 7862, section 15, and the extended attributes of RFC 8276.
Operations minor_version_2() {
  const Field bitmap = nfs4_bitmap();
  const Field location = closed_choice({arm(1, {name()}), arm(2, {name()}), arm(3, {name(), name()})});
  const Field callback_id = array({fixed(stateid)}, 1);
  const Field contents = array({choice({arm(0, {fixed(8), opaque()}), arm(1, {fixed(range)})})});

  return {
      /* ALLOCATE */       {59, {fixed(stateid + range)}, ok(), rewrites},
      /* COPY */           {60, {fixed(2 * stateid + 32), array({location})},
                                {choice({arm(0, {callback_id, fixed(12 + verifier + 8)}),
                                         arm(offload_no_reqs, {fixed(8)})})}, unsafe},
      /* COPY_NOTIFY */    {61, {fixed(stateid), location},
                                {status(), fixed(nfstime + stateid), array({location})}, unsafe},
      /* DEALLOCATE */     {62, {fixed(stateid + range)}, ok(), rewrites},
      /* IO_ADVISE */      {63, {fixed(stateid + range), bitmap}, {status(), bitmap}, safe},
      /* LAYOUTERROR */    {64, {fixed(range + stateid), array({fixed(deviceid + 8)})}, ok(), unsafe},
      /* LAYOUTSTATS */    {65, {fixed(range + stateid + 32 + deviceid + 4), opaque()}, ok(), unsafe},
      /* OFFLOAD_CANCEL */ {66, {fixed(stateid)}, ok(), unsafe},
      /* OFFLOAD_STATUS */ {67, {fixed(stateid)}, {status(), fixed(8), array({fixed(4)}, 1)}, safe},
      // Its data is not eligible, yet Linux's server would give it a READ's Write chunk.
      /* READ_PLUS */      {68, {fixed(stateid + 8), count()},
                                {no_write_chunk(), may_outgrow(Excess::unknown), status(),
                                 listing(24, {fixed(4), contents})}, safe},
      /* SEEK */           {69, {fixed(stateid + 12)}, ok(12), safe},
      /* WRITE_SAME */     {70, {fixed(stateid + 48), opaque()},
                                {status(), callback_id, fixed(12 + verifier)}, unsafe},
      /* CLONE */          {71, {fixed(2 * stateid + 24)}, ok(), unsafe},
      /* GETXATTR */       {72, {name()}, {status(), opaque()}, safe},
      /* SETXATTR */       {73, {fixed(4), name(), opaque()}, ok(change_info), unsafe},
      /* LISTXATTRS */     {74, {fixed(8), count()},
                                {status(), listing(16, {fixed(8), array({name()}), fixed(4)})}, safe},
      /* REMOVEXATTR */    {75, {name()}, ok(change_info), unsafe},
      /* ILLEGAL */        {10044, {}, ok(), safe},
  };
}

// clang-format on

}  // namespace

Program nfs4() {
  Procedure compound{1, {}, {}, unsafe};
  for (const Operations& each : {minor_version_0(), minor_version_1(), minor_version_2()}) {
    compound.operations.insert(compound.operations.end(), each.begin(), each.end());
  }
  return {nfs_program, 4, {{0, {}, {}, safe}, std::move(compound)}};
}

}  // namespace rpcrdma::binding
