# shellcheck shell=bash disable=SC2154
# Programs from conda-forge, each set in its own folder of the cache.

# install_from_conda FOLDER PACKAGE...
install_from_conda() {
  local prefix=$cache/$1 packages=("${@:2}")
  [ "$(cat "$prefix/installed" 2>/dev/null)" != "${packages[*]}" ] || return 0
  command -v micromamba >/dev/null || die "installing ${packages[*]} from conda-forge needs micromamba on the PATH"
  say "Installing ${packages[*]}"
  rm -rf "$prefix"
  logged "$prefix.log" micromamba create --yes --prefix "$prefix" \
    --override-channels --channel conda-forge "${packages[@]}"
  echo "${packages[*]}" >"$prefix/installed"
}
