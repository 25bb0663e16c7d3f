#!/bin/bash
# Sourced by the scripts that fill a cache with Debian's packages, none of which is installed.

recipe=$(sha256sum <"$0")

# enter_cache DIRECTORY: locks it, and exits if this version of the script has filled it.
enter_cache() {
  mkdir -p "$1"
  cd "$1" || exit
  exec 9>lock
  flock 9
  if [[ -f recipe && $(<recipe) == "$recipe" ]]; then
    exit 0
  fi
}

# unpack DIRECTORY PACKAGE...
unpack() {
  local into=$1 deb top
  shift
  apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$@"
  mkdir -p "$into/usr"
  for deb in *.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$into"
    rm "$deb"
  done
  # On the host these are links into /usr, which a directory in the overlay would hide.
  for top in bin sbin lib; do
    if [[ -d $into/$top ]]; then
      cp -al "$into/$top" "$into/usr"
      rm -r "${into:?}/$top"
    fi
  done
}
