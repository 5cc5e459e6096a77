# shellcheck shell=bash
# What tests/vm/boot needs. Sourced by `scripts/setup vm`.
#
# The guest's kernel and tools are unpacked into the cache and laid over the host's root at boot,
# so the host gains no boot loader hooks, udev rules or services.

vm_cache=${cache:?}/vm
vm_guest_packages=(curl e2fsprogs fdisk fio iproute2 jq kmod lvm2 nvme-cli systemd xfsprogs)

# Prints the package that holds the newest kernel of the distribution.
vm_kernel_package() {
  local meta
  for meta in linux-image-6.12-amd64 linux-image-amd64 linux-image-generic; do
    apt-cache "${apt[@]:1}" depends "$meta" 2>/dev/null | grep -E 'Depends: linux-(image|modules)' | awk '{print $2}' | grep . && return
  done
  return 1
}

vm_unpack_guest() {
  local debs=$vm_cache/debs root=$vm_cache/root kernel folder deb apt=(apt-get)
  rm -rf "$vm_cache"
  mkdir -p "$debs/partial"
  # Packages still ship /bin and /lib as folders, which would hide the host's links to /usr.
  for folder in bin lib sbin; do
    mkdir -p "$root/usr/$folder"
    ln -s "usr/$folder" "$root/$folder"
  done
  # Debian 12's first kernel has no DH-HMAC-CHAP.
  if grep -qx VERSION_CODENAME=bookworm /etc/os-release && ! apt-cache show linux-image-6.12-amd64 &>/dev/null; then
    security_sources "$debs/sources"
  fi
  kernel=$(vm_kernel_package) || die "apt knows no kernel package; run apt-get update"
  # The guest sees the host's files too, so this fetches only what the host lacks.
  apt-get install -qq --download-only --no-install-recommends -o Debug::NoLocking=1 \
    -o APT::Sandbox::User=root -o "Dir::Cache::archives=$debs" "${vm_guest_packages[@]}" >/dev/null ||
    die "could not download the guest's tools"
  (cd "$debs" && xargs "${apt[@]}" download -qq -o APT::Sandbox::User=root <<<"$kernel") ||
    die "could not download $kernel"
  for deb in "$debs"/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$root"
  done
  rm -rf "$debs"
  ln -s "$root"/boot/vmlinuz-* "$vm_cache/kernel"
}

# Collects the modules that the guest needs to reach its root, in the order in which they load.
vm_collect_boot_modules() {
  local root=$vm_cache/root release kmod module count=10
  release=$(basename "$root"/usr/lib/modules/*)
  kmod=$(PATH=$root/usr/bin:$PATH command -v kmod)
  local -x LD_LIBRARY_PATH=$root/usr/lib/x86_64-linux-gnu
  (exec -a depmod "$kmod" -b "$root" "$release")
  mkdir "$vm_cache/modules"
  (exec -a modprobe "$kmod" -d "$root" -S "$release" --show-depends -a \
    virtio_pci virtio_console 9pnet_virtio 9p overlay) |
    awk '$1 == "insmod" && !seen[$2]++ {print $2}' |
    while read -r module; do
      count=$((count + 1))
      case $module in
        *.xz) busybox xzcat "$module" ;;
        *.zst) zstdcat "$module" ;;
        *) cat "$module" ;;
      esac >"$vm_cache/modules/$count.ko"
    done
}

install_packages qemu-system-x86 busybox-static cpio
if [[ $(cat "$vm_cache/ready" 2>/dev/null) != "${vm_guest_packages[*]}" ]]; then
  say "Unpacking the test VM's kernel and tools"
  vm_unpack_guest
  vm_collect_boot_modules
  echo "${vm_guest_packages[*]}" >"$vm_cache/ready"
fi
