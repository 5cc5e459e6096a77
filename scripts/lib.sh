# shellcheck shell=bash
# Shared by the scripts in this folder.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/davit
target=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
DAVIT_SPDK_PREFIX=$(realpath -m "${DAVIT_SPDK_PREFIX:-$HOME/.cache/davit/spdk}")
export DAVIT_SPDK_PREFIX cache target
PATH=$PATH:/usr/sbin:/sbin
# Set-up fills this folder only where the Rust on the PATH will not do.
PATH=$cache/rust/bin:$PATH

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

as_root() {
  if [ "$(id -u)" = 0 ]; then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    die "this step needs root, and there is no sudo: $*"
  fi
}

# Runs a long command with its output in a log, and a sign of life every half minute.
logged() {
  local log=$1 started=$SECONDS pid ticks=0
  shift
  "$@" >"$log" 2>&1 &
  pid=$!
  while kill -0 "$pid" 2>/dev/null; do
    sleep 0.2
    ((++ticks % 150)) || printf '    %d s: %s\n' $((SECONDS - started)) "$(tail -n 1 "$log" | cut -c 1-90)" >&2
  done
  wait "$pid" || {
    tail -n 30 "$log" >&2
    die "$1 failed; the whole log is $log"
  }
}

build() { (cd "$root" && cargo build --locked "$@"); }
