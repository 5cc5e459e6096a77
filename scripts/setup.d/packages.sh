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
