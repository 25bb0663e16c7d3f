#include "names.hpp"

#include <fmt/format.h>

#include "base/text.hpp"

namespace rpcrdma::stat_tool {
namespace {

struct KnownProgram {
  std::uint32_t number;
  std::uint32_t version;
  const char* name;
  /// From procedure 0 on.
  std::string_view procedures;
};

constexpr std::uint32_t nfs_program = 100003;
constexpr std::string_view mount = "NULL MNT DUMP UMNT UMNTALL EXPORT";

constexpr auto known_programs = std::to_array<KnownProgram>({
    {nfs_program, 2, "nfs",
     "NULL GETATTR SETATTR ROOT LOOKUP READLINK READ WRITECACHE WRITE CREATE REMOVE RENAME LINK "
     "SYMLINK MKDIR RMDIR READDIR STATFS"},
    {nfs_program, 3, "nfs",
     "NULL GETATTR SETATTR LOOKUP ACCESS READLINK READ WRITE CREATE MKDIR SYMLINK MKNOD REMOVE "
     "RMDIR RENAME LINK READDIR READDIRPLUS FSSTAT FSINFO PATHCONF COMMIT"},
    {nfs_program, 4, "nfs", "NULL COMPOUND"},
    {100005, 1, "mountd", mount},
    {100005, 3, "mountd", mount},
    {100227, 2, "nfs_acl", "NULL GETACL SETACL GETATTR ACCESS"},
    {100227, 3, "nfs_acl", "NULL GETACL SETACL"},
    // The client chooses this number. Linux takes the first transient one.
    {0x4000'0000, 1, "nfs4_cb", "CB_NULL CB_COMPOUND"},
});

/// RFC 7862, section 11.2, and RFC 8276, from operation 0 on.
constexpr std::string_view nfs4_operations =
    "0 1 2 ACCESS CLOSE COMMIT CREATE DELEGPURGE DELEGRETURN GETATTR GETFH LINK LOCK LOCKT LOCKU "
    "LOOKUP LOOKUPP NVERIFY OPEN OPENATTR OPEN_CONFIRM OPEN_DOWNGRADE PUTFH PUTPUBFH PUTROOTFH "
    "READ READDIR READLINK REMOVE RENAME RENEW RESTOREFH SAVEFH SECINFO SETATTR SETCLIENTID "
    "SETCLIENTID_CONFIRM VERIFY WRITE RELEASE_LOCKOWNER BACKCHANNEL_CTL BIND_CONN_TO_SESSION "
    "EXCHANGE_ID CREATE_SESSION DESTROY_SESSION FREE_STATEID GET_DIR_DELEGATION GETDEVICEINFO "
    "GETDEVICELIST LAYOUTCOMMIT LAYOUTGET LAYOUTRETURN SECINFO_NO_NAME SEQUENCE SET_SSV "
    "TEST_STATEID WANT_DELEGATION DESTROY_CLIENTID RECLAIM_COMPLETE ALLOCATE COPY COPY_NOTIFY "
    "DEALLOCATE IO_ADVISE LAYOUTERROR LAYOUTSTATS OFFLOAD_CANCEL OFFLOAD_STATUS READ_PLUS SEEK "
    "WRITE_SAME CLONE GETXATTR SETXATTR LISTXATTRS REMOVEXATTR";

std::string name_at(std::string_view names, std::uint32_t number) {
  const std::vector<std::string_view> all = split(names, ' ');
  return number < all.size() ? std::string(all[number]) : std::to_string(number);
}

}  // namespace

Procedure name_procedure(const stats::ProcedureKey& key) {
  if (key.is_other != 0) {
    return {key.side, "other", 0, "other"};
  }
  for (const KnownProgram& known : known_programs) {
    if (known.number == key.program && known.version == key.version) {
      return {key.side, known.name, key.version,
              key.operation != 0 ? name_at(nfs4_operations, key.operation)
                                 : name_at(known.procedures, key.procedure)};
    }
  }
  return {key.side, std::to_string(key.program), key.version, name_at("NULL", key.procedure)};
}

std::string printable(std::string_view text) {
  std::string out;
  for (const char c : text) {
    const bool is_plain = c >= ' ' && c <= '~' && c != '\\';
    out += is_plain ? std::string(1, c) : fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
  }
  return out;
}

}  // namespace rpcrdma::stat_tool
