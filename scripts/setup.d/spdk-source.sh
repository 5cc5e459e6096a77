# shellcheck shell=bash disable=SC2154
# Finds the source of SPDK $spdk_version, and applies $spdk_patches to it.

# Debian ships SPDK only inside the source of its ceph package, and each suite moves on in its own time.
spdk_suites=(forky testing unstable experimental trixie-backports)
# An older Ceph is not worth its download.
spdk_first_ceph=20.2
spdk_repository=https://github.com/spdk/spdk.git
# The tag v26.01. A commit pins its submodules too.
spdk_commit=2ef883ef96e79c3cc16da02f667a7a58c2453f2f

# patch_spdk TREE: fails, and says why, if the tree is another release or a patch does not fit.
patch_spdk() {
  local version file reservations=$1/lib/nvmf/subsystem_rbd_resrv.c
  version=$(cat "$1/VERSION") || return
  [[ $version == "$spdk_version"* ]] || { say "That is SPDK $version, not $spdk_version" && return 1; }
  for file in "${spdk_patches[@]}"; do
    patch --quiet --batch --forward -p1 --directory "$1" <"$file" >&2 || { say "${file##*/} does not fit" && return 1; }
  done
  # Ceph's copy logs to a component that only its RBD module registers.
  [ ! -f "$reservations" ] || echo 'SPDK_LOG_REGISTER_COMPONENT(reservation)' >>"$reservations"
  # Installing the Python client would need uv.
  sed -i '/^DIRS-y += python/d' "$1/Makefile"
}

# spdk_from_ceph WORK VERSION, from the sources of `apt`.
spdk_from_ceph() {
  rm -rf "$1/ceph" "$1/spdk" && mkdir "$1/ceph" &&
    (cd "$1/ceph" && "${apt[@]}" source --download-only --tar-only --only-source "ceph=$2" >&2) &&
    tar -C "$1" -xf "$1"/ceph/ceph_*.orig.tar.* --no-same-owner --strip-components=4 \
      --wildcards '*/src/nvmeof/gateway/spdk' &&
    patch_spdk "$1/spdk"
}

spdk_from_debian() {
  local suite version release apt
  local -A tried=()
  for suite in "${spdk_suites[@]}"; do
    say "Looking for SPDK $spdk_version in Debian's suite $suite"
    private_sources "$1/$suite" "deb-src::$suite" || continue
    for version in $(apt-cache "${apt[@]:1}" showsrc --only-source ceph | sed -n 's/^Version: //p'); do
      # Debian's revisions of a release share one archive.
      release=${version%-*}
      if [ -n "${tried[$release]:-}" ] || dpkg --compare-versions "$release" lt "$spdk_first_ceph"; then continue; fi
      tried[$release]=yes
      say "Downloading the source of ceph $version (250 MB)"
      spdk_from_ceph "$1" "$version" && return
    done
  done
  return 1
}

spdk_from_upstream() {
  local git=(git -C "$1/spdk")
  say "Downloading SPDK $spdk_version from $spdk_repository"
  command -v git >/dev/null || install_packages git
  rm -rf "$1/spdk" && git init --quiet "$1/spdk" &&
    "${git[@]}" fetch --quiet --depth 1 "$spdk_repository" "$spdk_commit" &&
    "${git[@]}" checkout --quiet --detach "$spdk_commit" &&
    "${git[@]}" submodule --quiet update --init --depth 1 &&
    patch_spdk "$1/spdk"
}

# get_spdk WORK: leaves the patched source in WORK/spdk.
get_spdk() {
  local advice="set DAVIT_SPDK_SOURCE to an SPDK $spdk_version tree that has its submodules"
  if [ -n "${DAVIT_SPDK_SOURCE:-}" ]; then
    [ -f "$DAVIT_SPDK_SOURCE/VERSION" ] || die "DAVIT_SPDK_SOURCE is not an SPDK source tree"
    cp -a "$DAVIT_SPDK_SOURCE/." "$1/spdk"
    patch_spdk "$1/spdk" || die "$advice"
  else
    spdk_from_debian "$1" || spdk_from_upstream "$1" || die "neither Debian nor upstream gave SPDK's source; $advice"
  fi
}
