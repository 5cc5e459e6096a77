# shellcheck shell=bash
# What tests/vm/boot needs. Sourced by `scripts/setup vm`.
#
# The guest's kernel and tools are unpacked into the cache and laid over the host's root at boot,
# so the host gains no boot loader hooks, udev rules or services.

vm_cache=${cache:?}/vm
vm_guest_packages=(curl e2fsprogs fdisk fio iproute2 jq kmod lvm2 nvme-cli systemd xfsprogs)

vm_unpack_guest() {
  local debs=$vm_cache/debs root=$vm_cache/root kernel folder apt=(apt-get)
  rm -rf "$vm_cache"
  mkdir -p "$debs/partial"
  # Packages still ship /bin and /lib as folders, which would hide the host's links to /usr.
  for folder in bin lib sbin; do
    mkdir -p "$root/usr/$folder"
    ln -s "usr/$folder" "$root/$folder"
  done
  # A mirror keeps only the newest build of a package, which old lists do not name.
  ! is_debian || refresh_package_lists
  # Debian 12's first kernel has no DH-HMAC-CHAP.
  if [[ $(debian_release) == bookworm && $(newest_kernel_package) == linux-image-6.1.* ]]; then
    security_sources "$debs/sources" || die "the VM needs a kernel from Debian's security archive, which cannot be read"
  fi
  kernel=$(newest_kernel_package) || die "apt knows no kernel package; run apt-get update"
  # The guest sees the host's files too, so this fetches only what the host lacks.
  apt-get install -qq --download-only --no-install-recommends -o Debug::NoLocking=1 \
    -o APT::Sandbox::User=root -o "Dir::Cache::archives=$debs" "${vm_guest_packages[@]}" >/dev/null ||
    die "could not download the guest's tools"
  (cd "$debs" && xargs "${apt[@]}" download -qq -o APT::Sandbox::User=root <<<"$kernel") ||
    die "could not download $kernel"
  unpack_packages "$debs" "$root"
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

install_packages busybox-static cpio
if [[ $(cat "$vm_cache/ready" 2>/dev/null) != "${vm_guest_packages[*]}" ]]; then
  say "Unpacking the test VM's kernel and tools"
  vm_unpack_guest
  vm_collect_boot_modules
  echo "${vm_guest_packages[*]}" >"$vm_cache/ready"
fi
