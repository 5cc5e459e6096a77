# shellcheck shell=bash disable=SC2154
# Vault, which the vault test tier starts on loopback.

vault_version=2.0.1
vault_prefix=$cache/vault

if [ "$(cat "$vault_prefix/installed" 2>/dev/null)" != "$vault_version" ]; then
  command -v micromamba >/dev/null || die "Vault comes from conda-forge; install micromamba first"
  say "Installing Vault $vault_version"
  rm -rf "$vault_prefix"
  logged "$cache/vault.log" micromamba create --yes --prefix "$vault_prefix" \
    --override-channels --channel conda-forge "vault=$vault_version"
  echo "$vault_version" >"$vault_prefix/installed"
fi
