# shellcheck shell=bash disable=SC2154
# SPDK with our patches, in $DAVIT_SPDK_PREFIX.

spdk_version=26.01
# SPDK's default target is the build machine's CPU, which other hosts may not match.
spdk_options=(--target-arch=x86-64-v2 --disable-tests --disable-unit-tests --disable-examples
  --with-uring --without-nvme-cuse --without-vhost --without-virtio --without-fsdev)
spdk_patches=("${spdk_patch_folder:-$root/spdk-sys/patches}"/*.patch)
spdk_recipe=$({ echo "$spdk_version ${spdk_options[*]}" && cat "${spdk_patches[@]}"; } | sha256sum)
spdk_stamp=$DAVIT_SPDK_PREFIX/davit-recipe

# shellcheck source=scripts/setup.d/spdk-source.sh
source "$root/scripts/setup.d/spdk-source.sh"

build_spdk() {
  # DPDK needs the python3 that has the distribution's elftools.
  export PATH=/usr/bin:$PATH
  ./configure --prefix="$DAVIT_SPDK_PREFIX" "${spdk_options[@]}"
  make -j"$(nproc)"
  make -C examples/bdev/bdevperf
  make install
  install build/examples/bdevperf "$DAVIT_SPDK_PREFIX/bin"
  # The installed file names ISA-L by where it was built.
  sed -i -E 's#[^ ]*/lib(isal[a-z_]*)\.a#-l\1#g' \
    "$DAVIT_SPDK_PREFIX/lib/pkgconfig/spdk_syslibs.pc"
}

if [ "$(cat "$spdk_stamp" 2>/dev/null)" != "$spdk_recipe" ]; then
  [ "$(uname -m)" = x86_64 ] || die "Davit builds only on x86-64"
  [[ $cache$DAVIT_SPDK_PREFIX != *[[:space:]]* ]] ||
    die "SPDK cannot build in a path with spaces; set XDG_CACHE_HOME and DAVIT_SPDK_PREFIX"
  spdk_work=$cache/spdk-build
  rm -rf "$spdk_work" "$spdk_stamp"
  mkdir -p "$spdk_work"
  get_spdk "$spdk_work"
  say "Building SPDK into $DAVIT_SPDK_PREFIX (about ten CPU-minutes, once)"
  (
    cd "$spdk_work/spdk" || exit
    logged "$cache/spdk-build.log" build_spdk
  )
  echo "$spdk_recipe" >"$spdk_stamp"
  rm -rf "$spdk_work"
fi
