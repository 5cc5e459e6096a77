# shellcheck shell=bash disable=SC2154
# schemathesis, which tests the agent against its own OpenAPI document.

schemathesis_version=4.32.5
venv=$cache/schemathesis

install_packages python3 python3-venv iproute2 mount util-linux
if [ "$(cat "$venv/installed" 2>/dev/null)" != "$schemathesis_version" ]; then
  say "Installing schemathesis $schemathesis_version"
  python3 -m venv --clear "$venv"
  logged "$cache/schemathesis.log" "$venv/bin/pip" install "schemathesis==$schemathesis_version"
  echo "$schemathesis_version" >"$venv/installed"
fi
