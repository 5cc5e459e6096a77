# shellcheck shell=bash disable=SC2154
# SPDK with our patches, in $DAVIT_SPDK_PREFIX.

spdk_version=26.01
# SPDK's default target is the build machine's CPU, which other hosts may not match.
spdk_options=(--target-arch=x86-64-v2 --disable-tests --disable-unit-tests --disable-examples
  --with-uring --without-nvme-cuse --without-vhost --without-virtio --without-fsdev)
spdk_patches=("$root"/spdk-sys/patches/*.patch)
spdk_recipe=$({ echo "$spdk_version ${spdk_options[*]}" && cat "${spdk_patches[@]}"; } | sha256sum)
spdk_stamp=$DAVIT_SPDK_PREFIX/davit-recipe

# Debian ships SPDK only inside the source of its ceph package.
download_spdk() {
  local work=$1 apt
  say "Downloading SPDK's source (250 MB)"
  private_sources "$work" deb-src::forky
  (cd "$work" && "${apt[@]}" source --download-only --tar-only ceph >&2)
  say "Unpacking it"
  tar -C "$work" -xf "$work"/ceph_*.orig.tar.* --no-same-owner --strip-components=4 \
    --wildcards '*/src/nvmeof/gateway/spdk'
}

patch_spdk() {
  local file reservations=lib/nvmf/subsystem_rbd_resrv.c
  [[ $(cat VERSION) == "$spdk_version"* ]] ||
    die "the source is SPDK $(cat VERSION); set DAVIT_SPDK_SOURCE to an SPDK $spdk_version tree"
  for file in "${spdk_patches[@]}"; do patch --quiet --forward -p1 <"$file"; done
  # Ceph's copy logs to a component that only its RBD module registers.
  [ ! -f $reservations ] || echo 'SPDK_LOG_REGISTER_COMPONENT(reservation)' >>$reservations
  # Installing the Python client would need uv.
  sed -i '/^DIRS-y += python/d' Makefile
}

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
  if [ -n "${DAVIT_SPDK_SOURCE:-}" ]; then
    [ -f "$DAVIT_SPDK_SOURCE/VERSION" ] || die "DAVIT_SPDK_SOURCE is not an SPDK source tree"
    cp -a "$DAVIT_SPDK_SOURCE/." "$spdk_work/spdk"
  else
    download_spdk "$spdk_work"
  fi
  say "Building SPDK into $DAVIT_SPDK_PREFIX (about ten CPU-minutes, once)"
  (
    cd "$spdk_work/spdk" || exit
    patch_spdk
    logged "$cache/spdk-build.log" build_spdk
  )
  echo "$spdk_recipe" >"$spdk_stamp"
  rm -rf "$spdk_work"
fi
