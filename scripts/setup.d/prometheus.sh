# shellcheck shell=bash disable=SC2154
# Prometheus, which the balance test tier starts in its cluster's network.

prometheus_version=2.34.0
prometheus_prefix=$cache/prometheus

if [ "$(cat "$prometheus_prefix/installed" 2>/dev/null)" != "$prometheus_version" ]; then
  command -v micromamba >/dev/null || die "Prometheus comes from conda-forge; install micromamba first"
  say "Installing Prometheus $prometheus_version"
  rm -rf "$prometheus_prefix"
  logged "$cache/prometheus.log" micromamba create --yes --prefix "$prometheus_prefix" \
    --override-channels --channel conda-forge "prometheus=$prometheus_version"
  echo "$prometheus_version" >"$prometheus_prefix/installed"
fi
