# shellcheck shell=bash disable=SC2154
# QEMU for tests/vm/boot, which needs 8.1 or newer to give each of the guest's CPUs a thread.
#
# A backport is unpacked into the cache, so the host's own QEMU stays as it is.

qemu_root=$cache/qemu

# Whether the QEMU that `apt` would install from this suite is new enough.
offers_threaded_qemu() {
  local version
  version=$(LC_ALL=C apt-cache "${apt[@]:1}" --target-release "$1" policy qemu-system-x86 | awk '$1 == "Candidate:" {print $2}')
  [[ $version == [0-9]* ]] && dpkg --compare-versions "$version" ge 1:8.1
}

unpack_backported_qemu() {
  local debs=$qemu_root/debs release apt
  release=$(debian_release)
  private_sources "$debs/sources" "deb::$release" "deb::$release-backports" &&
    ! offers_threaded_qemu "$release" && offers_threaded_qemu "$release-backports" || return 0
  say "Unpacking QEMU from $release-backports"
  mkdir -p "$debs/partial"
  "${apt[@]}" install -qq --download-only --reinstall --no-install-recommends -o Debug::NoLocking=1 \
    -o "Dir::Cache::archives=$debs" --target-release "$release-backports" qemu-system-x86 >/dev/null
  unpack_packages "$debs" "$qemu_root"
}

if [ ! -f "$qemu_root/ready" ]; then
  rm -rf "$qemu_root"
  mkdir -p "$qemu_root"
  unpack_backported_qemu
  rm -rf "$qemu_root/debs"
  # Mirrors drop the backports of an old release. Its own QEMU is slower on one thread, but as sound.
  [ -x "$qemu_root/usr/bin/qemu-system-x86_64" ] || install_packages qemu-system-x86
  touch "$qemu_root/ready"
fi
