# shellcheck shell=bash disable=SC2154
# simplyblock's client and agent, to test and measure ours against, and a linter for the test.

snode_packages=(sbctl==26.3.2.1 ruff==0.17.8)
venv=$cache/snode

install_packages python3 python3-venv iproute2 mount util-linux
if [ "$(cat "$venv/installed" 2>/dev/null)" != "${snode_packages[*]}" ]; then
  say "Installing ${snode_packages[*]}"
  python3 -m venv "$venv"
  logged "$cache/snode.log" "$venv/bin/pip" install "${snode_packages[@]}"
  echo "${snode_packages[*]}" >"$venv/installed"
fi
