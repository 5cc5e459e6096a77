# shellcheck shell=bash disable=SC2154
# Debian packages.

debian_keyring=/usr/share/keyrings/debian-archive-keyring.gpg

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
Then run this again with DAVIT_SKIP_PACKAGES=1."
  fi
  for package; do is_installed "$package" || missing+=("$package"); done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]}"
  refresh_package_lists
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -q --no-install-recommends "${missing[@]}" >&2
}

debian_release() { sed -n 's/^VERSION_CODENAME=//p' /etc/os-release; }

# Sets `mirror` to the host's Debian mirror, and fails if it has none.
find_debian_mirror() {
  is_debian && install_packages debian-archive-keyring && refresh_package_lists || return
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
  [ -n "$mirror" ]
}

# private_sources FOLDER SOURCE...: sets the array `apt` to an apt-get that knows only these sources,
# each TYPE:SUFFIX:SUITE, where SUFFIX follows the name of the host's Debian mirror. The host's own
# apt set-up stays as it is. It fails if a suite is gone, or if apt cannot check its signature.
private_sources() {
  local work=$1 mirror source type suffix suite
  find_debian_mirror && mkdir -p "$work/lists/partial" || return
  for source in "${@:2}"; do
    IFS=: read -r type suffix suite <<<"$source"
    # A mirror's old index will do, since the version is checked afterwards.
    echo "$type [signed-by=$debian_keyring check-valid-until=no] ${mirror%/}$suffix $suite main"
  done >"$work/sources.list"
  apt=(apt-get -q -o "Dir::Etc::sourcelist=$work/sources.list" -o Dir::Etc::sourceparts=/dev/null
    -o "Dir::State::lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update --error-on=any >&2
}

# Debian brings new releases of Rust and Linux through its security archive, which a minimal system
# may not list.
security_sources() {
  private_sources "$1" "deb::$(debian_release)" "deb:-security:$(debian_release)-security"
}

# Prints the package that holds the newest kernel which `apt` offers, whatever its series is by now.
newest_kernel_package() {
  local meta
  for meta in $(apt-cache "${apt[@]:1}" pkgnames linux-image- | grep -Ex 'linux-image-[0-9]+\.[0-9]+-amd64' | sort -rV) \
    linux-image-amd64 linux-image-generic; do
    apt-cache "${apt[@]:1}" depends "$meta" 2>/dev/null | grep -E 'Depends: linux-(image|modules)' | awk '{print $2}' | grep . && return
  done
  return 1
}

# unpack_packages DEBS ROOT: unpacks the packages in the folder DEBS, and runs none of their scripts.
unpack_packages() {
  local deb
  for deb in "$1"/*.deb; do
    [ ! -f "$deb" ] || dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$2"
  done
}
