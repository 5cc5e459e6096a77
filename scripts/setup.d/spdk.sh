# shellcheck shell=bash disable=SC2154
# SPDK with our patches, in $DAVIT_SPDK_PREFIX.

spdk_version=26.01
# SPDK's default target is the build machine's CPU, which other hosts may not match.
spdk_options=(--target-arch=x86-64-v2 --disable-tests --disable-unit-tests --disable-examples
  --with-uring --without-nvme-cuse --without-vhost --without-virtio --without-fsdev)
spdk_patches=("$root"/spdk-sys/patches/*.patch)
spdk_recipe=$({ echo "$spdk_version ${spdk_options[*]}" && cat "${spdk_patches[@]}"; } | sha256sum)
spdk_stamp=$DAVIT_SPDK_PREFIX/davit-recipe

# Debian ships SPDK only inside the source of its ceph package. A private source list keeps the
# host's own apt set-up as it is, and apt checks the signature.
download_spdk() {
  local work=$1 mirror
  install_packages debian-archive-keyring
  refresh_package_lists
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
  [ -n "$mirror" ] || die "apt lists no Debian mirror; set DAVIT_SPDK_SOURCE to an SPDK $spdk_version tree"
  mkdir -p "$work/lists/partial"
  # One SPDK release is wanted, not the newest, so a mirror's old index will do.
  echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg check-valid-until=no]" \
    "$mirror forky main" >"$work/sources.list"
  local apt=(apt-get -q -o "Dir::Etc::sourcelist=$work/sources.list" -o Dir::Etc::sourceparts=/dev/null
    -o "Dir::State::lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
  say "Downloading SPDK's source (250 MB)"
  "${apt[@]}" update >&2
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
