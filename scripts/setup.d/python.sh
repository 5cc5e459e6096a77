# shellcheck shell=bash disable=SC2154
# Programs from PyPI, each set in its own folder of the cache.

# install_from_pypi FOLDER PACKAGE...
install_from_pypi() {
  local venv=$cache/$1 packages=("${@:2}")
  install_packages python3 python3-venv
  [ "$(cat "$venv/installed" 2>/dev/null)" != "${packages[*]}" ] || return 0
  say "Installing ${packages[*]}"
  python3 -m venv --clear "$venv"
  logged "$venv.log" "$venv/bin/pip" install "${packages[@]}"
  echo "${packages[*]}" >"$venv/installed"
}
