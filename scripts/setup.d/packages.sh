# shellcheck shell=bash disable=SC2154
# Debian packages.

is_debian() { grep -qx 'ID=debian' /etc/os-release 2>/dev/null; }

is_installed() { [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]; }

refresh_package_lists() {
  [ -n "${lists_are_fresh:-}" ] || as_root apt-get update -qq
  lists_are_fresh=yes
}

install_packages() {
  local package missing=()
  if ! is_debian; then
    [ -z "${DAVIT_SKIP_PACKAGES:-}" ] || return 0
    die "set-up knows only Debian. Install Rust 1.95 or newer and your distribution's equivalents of
  $*
Then run this again with DAVIT_SKIP_PACKAGES=1 and with DAVIT_SPDK_SOURCE naming an SPDK 26.01
source tree that has its submodules."
  fi
  for package; do is_installed "$package" || missing+=("$package"); done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]}"
  refresh_package_lists
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -q --no-install-recommends "${missing[@]}" >&2
}

# private_sources FOLDER SOURCE...: sets the array `apt` to an apt-get that knows only these sources,
# each TYPE:SUFFIX:SUITE, where SUFFIX follows the name of the host's Debian mirror. The host's own
# apt set-up stays as it is, and apt checks the signatures.
private_sources() {
  local work=$1 mirror source type suffix suite
  install_packages debian-archive-keyring
  refresh_package_lists
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
  [ -n "$mirror" ] || die "apt lists no Debian mirror; docs/development.md says how to do without one"
  mkdir -p "$work/lists/partial"
  for source in "${@:2}"; do
    IFS=: read -r type suffix suite <<<"$source"
    # A mirror's old index will do, since the version is checked afterwards.
    echo "$type [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg check-valid-until=no]" \
      "${mirror%/}$suffix $suite main"
  done >"$work/sources.list"
  apt=(apt-get -q -o "Dir::Etc::sourcelist=$work/sources.list" -o Dir::Etc::sourceparts=/dev/null
    -o "Dir::State::lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update >&2
}

# Debian brings new releases of Rust and Linux through its security archive, which a minimal system
# may not list.
security_sources() {
  local release
  release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  private_sources "$1" "deb::$release" "deb:-security:$release-security"
}
