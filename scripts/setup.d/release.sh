# shellcheck shell=bash disable=SC2154
# The last release, built from this repository's history, for the upgrade tests. It leaves the
# release's source in $cache/release/source, and its programs in $cache/release/bin.

# Version 0.1.0.
release_commit=f7a2c1f4cc4a050ffed94deda901f2dc0b86f05b
release=$cache/release

# Today's set-up finds SPDK's source, since the place where the release looked for it may be gone.
build_release_spdk() {
  local cache=$release spdk_patch_folder=$release/source/spdk-sys/patches
  # shellcheck source=scripts/setup.d/spdk.sh
  source "$root/scripts/setup.d/spdk.sh"
}

build_release() {
  local -x DAVIT_SPDK_PREFIX=$release/spdk CARGO_TARGET_DIR=$release/target CARGO_INCREMENTAL=0
  rm -rf "${release:?}"/{source,bin}
  mkdir -p "$release"/{source,bin}
  git -C "$root" archive "$release_commit" | tar -x -C "$release/source"
  build_release_spdk
  say "Building the release ${release_commit:0:7}"
  logged "$release/build.log" cargo build --locked --workspace --manifest-path "$release/source/Cargo.toml" \
    --bin davit --bin davit-sidecar --bin davit-controller --bin davit-csi
  install "$CARGO_TARGET_DIR"/debug/davit{,-sidecar,-controller,-csi} "$release/bin"
  rm -rf "$CARGO_TARGET_DIR" "$DAVIT_SPDK_PREFIX"
}

if [ "$(cat "$release/installed" 2>/dev/null)" != "$release_commit" ]; then
  git -C "$root" cat-file -e "$release_commit^{commit}" 2>/dev/null ||
    die "the release ${release_commit:0:7} is not in this copy's git history; use a full clone, or run git fetch --unshallow"
  build_release
  echo "$release_commit" >"$release/installed"
fi
