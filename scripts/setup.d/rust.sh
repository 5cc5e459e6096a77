# shellcheck shell=bash disable=SC2154
# Rust, from Debian where the one on the PATH will not do.

rust_needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$root/Cargo.toml")

rust_will_do() {
  local version
  version=$(rustc --version 2>/dev/null | cut -d ' ' -f 2) && cargo --version &>/dev/null &&
    printf '%s\n' "$rust_needed" "$version" | sort -C -V &&
    { [ "$part" = build ] || { cargo fmt --version && cargo clippy --version; } &>/dev/null; }
}

install_debian_rust() {
  local work=$cache/rust-packages packages=(rustc-web cargo-web rustfmt-web rust-web-clippy) offered apt=(apt-get -q)
  refresh_package_lists
  offered=$(LC_ALL=C apt-cache policy rustc-web | awk '$1 == "Candidate:" && $2 != "(none)" {print $2}')
  dpkg --compare-versions "$offered" ge "$rust_needed" || security_sources "$work" ||
    die "Debian's security archive cannot be read; install Rust $rust_needed or newer with rustup"
  say "Installing ${packages[*]}"
  as_root env DEBIAN_FRONTEND=noninteractive "${apt[@]}" install -y --no-install-recommends "${packages[@]}" >&2
  as_root rm -rf "$work"
}

if ! rust_will_do; then
  is_debian || die "Davit needs Rust $rust_needed or newer, with rustfmt and clippy for the checks"
  install_debian_rust
  # An older Rust may come first on the PATH, so the scripts get a folder that overrides it.
  mkdir -p "$cache/rust/bin"
  ln -sf /usr/bin/{rustc,rustdoc,cargo,rustfmt,cargo-fmt,cargo-clippy,clippy-driver} "$cache/rust/bin"
  hash -r
  rust_will_do || die "Debian's Rust is older than $rust_needed; use rustup"
fi
