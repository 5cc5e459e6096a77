# shellcheck shell=bash
# What the package's scripts share.
# shellcheck source=tests/vm/guest/lib.sh
source "${0%/*}/../guest/lib.sh"
state=/var/lib/davit
trap '(($? == 0)) || journalctl --no-pager --lines 60' EXIT

# The root is thrown away at each boot, so drive 0 holds what a host would keep.
mount_kept_folders() {
  local folder
  mount "$(drive path 0)" /srv
  for folder in davit davit-keys; do
    install -d --mode 700 "/srv/$folder" "/var/lib/$folder"
    mount --bind "/srv/$folder" "/var/lib/$folder"
  done
}

# The guest's kmod is unknown to dpkg, and the triggers are other packages' slow indexing.
package() { dpkg --ignore-depends=kmod --no-triggers "$@" >/dev/null; }
install_version() { package --install "/share/davit_$1_amd64.deb"; }
# The root may come from a container image, whose policy lets no package start a service.
allow_services() { rm -f /usr/sbin/policy-rc.d; }

unit() { systemctl show --value --property "$1" davit-agent; }
has_ended() { [[ ! -e /proc/$1 ]]; }
