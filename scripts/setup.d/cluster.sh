# shellcheck shell=bash disable=SC2154
# Kubernetes' programs, etcd and Helm, which scripts/cluster runs.

kubernetes_packages=(kubernetes-server=1.34 kubernetes-client=1.34 kubernetes-helm=4 etcd=3)
kubernetes_prefix=$cache/kubernetes

install_packages curl e2fsprogs iproute2 jq mount openssl procps util-linux
if [ "$(cat "$kubernetes_prefix/installed" 2>/dev/null)" != "${kubernetes_packages[*]}" ]; then
  command -v micromamba >/dev/null || die "Kubernetes comes from conda-forge; install micromamba first"
  say "Installing ${kubernetes_packages[*]}"
  rm -rf "$kubernetes_prefix"
  logged "$cache/kubernetes.log" micromamba create --yes --prefix "$kubernetes_prefix" \
    --override-channels --channel conda-forge "${kubernetes_packages[@]}"
  echo "${kubernetes_packages[*]}" >"$kubernetes_prefix/installed"
fi
