#!/bin/bash
# Sourced by the scripts that need packages. They go by Debian's names. On Debian 12 and 13 the
# missing ones are installed; on other systems `need` prints the command that installs them.
# shellcheck disable=SC2034 # those scripts use the lists

# shellcheck disable=SC1091 # it belongs to the system
read -r codename system < <(source /etc/os-release && echo "${VERSION_CODENAME:-none} $ID ${VERSION_ID:-}")

boost=libboost-dev kernel_compiler=gcc-14
if [[ $system == 'debian 12' ]]; then
  boost=libboost1.81-dev kernel_compiler=gcc-12
fi
# None of these brings a service with it. The NFS server is unpacked by tools/lab, not installed.
libraries=("$boost" libfmt-dev libibverbs-dev ibverbs-providers libisal-dev libnl-3-dev librdmacm-dev libtirpc-dev)
more_libraries=(libcli11-dev libxxhash-dev nlohmann-json3-dev catch2 libntirpc-dev libkrb5-dev libnfs-dev
  librapidcheck-dev libsystemd-dev systemtap-sdt-dev)
for_demo=(g++ meson ninja-build pkgconf rpcsvc-proto "${libraries[@]}")
for_build=("${for_demo[@]}" python3 "${more_libraries[@]}")
for_native=(iproute2 netbase build-essential cmake debhelper git rpm scdoc strace valgrind)
for_lab=(qemu-system-x86 "$kernel_compiler" make libelf-dev kmod xz-utils tshark "${for_native[@]}")
for_sanitizers=(clang-19 libclang-rt-19-dev)
for_lint=(clang-format-19 clang-tidy-22 shellcheck flake8 mypy)

is_debian() {
  [[ $system == 'debian 12' || $system == 'debian 13' ]]
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# apt_get install|build-dep NAME...
apt_get() {
  as_root apt-get -qq update
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq --no-install-recommends "$@"
}

# What a package provides, in a form that dnf takes and that can be checked without dnf.
# Nothing for a package that has no counterpart.
capability_of() {
  case $1 in
    g++) echo /usr/bin/g++ ;;
    ninja-build) echo /usr/bin/ninja ;;
    pkgconf) echo /usr/bin/pkg-config ;;
    rpcsvc-proto) echo /usr/bin/rpcgen ;;
    iproute2) echo /usr/sbin/rdma ;;
    libboost*-dev) echo /usr/include/boost/version.hpp ;;
    librapidcheck-dev) echo /usr/include/rapidcheck.h ;;
    systemtap-sdt-dev) echo /usr/include/sys/sdt.h ;;
    catch2) echo 'pkgconfig(catch2)' ;;
    libcli11-dev) echo 'pkgconfig(CLI11)' ;;
    libfmt-dev) echo 'pkgconfig(fmt)' ;;
    libkrb5-dev) echo 'pkgconfig(krb5-gssapi)' ;;
    libnl-3-dev) echo 'pkgconfig(libnl-3.0)' ;;
    nlohmann-json3-dev) echo 'pkgconfig(nlohmann_json)' ;;
    ibverbs-providers | netbase) ;;
    *-dev) echo "pkgconfig(${1%-dev})" ;;
    *) echo "/usr/bin/$1" ;;
  esac
}

has_capability() {
  case $1 in
    pkgconfig*) pkg-config --exists "${1:10:-1}" ;;
    /usr/include/*) c++ -E -x c++ - <<<"#include <${1#/usr/include/}>" ;;
    /*) command -v "${1##*/}" ;;
  esac &>/dev/null
}

# Lists what is missing, as this system's package manager calls it.
missing_of() {
  local package capability
  for package; do
    if [[ -e /etc/debian_version ]]; then
      [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || echo "$package"
    else
      capability=$(capability_of "$package")
      has_capability "$capability" || echo "$capability"
    fi
  done
}

need() {
  local missing repositories='CRB and EPEL'
  mapfile -t missing < <(missing_of "$@" | sort -u)
  if ((${#missing[@]} == 0)); then
    return
  elif is_debian; then
    echo "${0##*/}: installing with apt-get: ${missing[*]}"
    apt_get install "${missing[@]}"
    return
  fi
  if [[ -e /etc/debian_version ]]; then
    printf '%s: packages are missing. Please run:\n  sudo apt install %s\n' "${0##*/}" "${missing[*]}"
  else
    [[ ${missing[*]} != *libntirpc* ]] || repositories="CRB, EPEL and your Ganesha's repository"
    printf '%s: packages are missing. With %s enabled on RHEL, please run:\n  sudo dnf install %s\n' \
      "${0##*/}" "$repositories" "${missing[*]@Q}"
  fi >&2
  exit 1
}

# The mirror that apt has for this release of Debian; nothing on other systems.
debian_mirror() {
  # shellcheck disable=SC2016 # apt expands it
  apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p
}

# On Debian 12, the lab's kernel and clang-tidy are in the security suite, which debootstrap leaves out.
need_security_suite() {
  local list=/etc/apt/sources.list.d/bookworm-security.list mirror
  is_listed() { apt-cache show linux-image-6.12-amd64 &>/dev/null; }
  if [[ $system != 'debian 12' ]] || is_listed || { as_root apt-get -qq update && is_listed; }; then
    return
  fi
  mirror=$(debian_mirror)
  echo "${0##*/}: adding Debian's security suite to apt, as $list"
  echo "deb ${mirror%/}-security bookworm-security main" | as_root tee "$list"
  if ! as_root apt-get -qq update || ! is_listed; then
    as_root rm "$list"
    echo "${0##*/}: your mirror lacks it; please add bookworm-security to apt's sources" >&2
    exit 1
  fi
}
