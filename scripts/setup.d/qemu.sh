# shellcheck shell=bash disable=SC2154
# QEMU for tests/vm/boot, which needs a newer one than Debian 12's to give each of the guest's CPUs a thread.
#
# It is unpacked into the cache with all its libraries, so the host's own QEMU stays as it is.

qemu_suite=trixie
qemu_root=$cache/qemu

unpack_qemu() {
  local debs=$qemu_root/debs apt
  mkdir -p "$debs/partial"
  if private_sources "$debs/sources" "deb::$qemu_suite"; then
    say "Unpacking QEMU from Debian's suite $qemu_suite"
    "${apt[@]}" install -qq --download-only --no-install-recommends -o Debug::NoLocking=1 \
      -o Dir::State::status=/dev/null -o "Dir::Cache::archives=$debs" qemu-system-x86 >/dev/null
    unpack_packages "$debs" "$qemu_root"
  else
    # Mirrors drop a suite in the end. Any QEMU will do on one thread.
    install_packages qemu-system-x86
  fi
  rm -rf "$debs"
}

if [ "$(cat "$qemu_root/ready" 2>/dev/null)" != "$qemu_suite" ]; then
  rm -rf "$qemu_root"
  unpack_qemu
  echo "$qemu_suite" >"$qemu_root/ready"
fi
