// How long each attribute of NFSv4 can be (RFC 7530, section 5; RFC 5661, section 5; RFC 7862,
// section 12; RFC 8275; RFC 8276).
#include "binding/nfs.hpp"

namespace rpcrdma::binding {

Layout nfs4_attributes() {
  constexpr std::uint32_t known = 83;
  Layout attributes(known, fixed(4));
  const auto set = [&attributes](const Field& field, std::initializer_list<std::size_t> numbers) {
    for (const std::size_t number : numbers) {
      attributes[number] = field;
    }
  };
  // change, size, fileid, files_*, max{filesize,read,write}, quota_*, rawdev, space_*,
  // mounted_on_fileid, retention_hold, mode_set_masked, space_freed, mode_umask
  set(fixed(8),
      {3, 4, 20, 21, 22, 23, 27, 30, 31, 38, 39, 40, 41, 42, 43, 44, 45, 55, 73, 74, 78, 81});
  // time_*, dir_notif_delay, dirent_notif_delay
  set(fixed(12), {47, 49, 50, 51, 52, 53, 56, 57});
  // fsid, time_*_set, change_policy, retention_set, retentevt_set
  set(fixed(16), {8, 48, 54, 60, 70, 72});
  // retention_get, retentevt_get
  set(fixed(24), {69, 71});
  // supported_attrs, suppattr_exclcreat
  set(nfs4_bitmap(), {0, 75});
  // filehandle
  set(opaque(nfs4_max_handle), {19});
  // owner, owner_group
  set(opaque(nfs4_max_name), {36, 37});
  // acl, fs_locations, mimetype, dacl, sacl, fs_status, fs_layout_type, layout_hint, layout_type,
  // fs_locations_info, mdsthreshold, sec_label (RFC 8267, section 6.2)
  set(opaque(), {12, 24, 32, 58, 59, 61, 62, 63, 64, 67, 68, 80});
  return attributes;
}

}  // namespace rpcrdma::binding
