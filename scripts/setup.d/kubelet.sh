# shellcheck shell=bash disable=SC2154
# What a worker needs beside kubelet. It is unpacked into the cache, so this host gains no service.

runtime_packages=(containerd containernetworking-plugins runc)
runtime_prefix=$cache/runtime

install_packages busybox-static libseccomp2
if [ "$(cat "$runtime_prefix/installed" 2>/dev/null)" != "${runtime_packages[*]}" ]; then
  say "Unpacking ${runtime_packages[*]}"
  refresh_package_lists
  rm -rf "$runtime_prefix"
  mkdir -p "$runtime_prefix"
  (
    cd "$runtime_prefix" || exit
    apt-get download -qq -o APT::Sandbox::User=root "${runtime_packages[@]}"
    for deb in *.deb; do dpkg-deb --extract "$deb" . && rm "$deb"; done
  )
  echo "${runtime_packages[*]}" >"$runtime_prefix/installed"
fi
