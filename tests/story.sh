# shellcheck shell=bash disable=SC2154
# What the stories in tests/client and tests/pods share. A story is a list of steps, each a function
# whose name says what must hold. It runs inside `scripts/cluster exec`.
set -Eeuo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/lib.sh"
[[ ${KUBECONFIG:-} == "${DAVIT_CLUSTER:-}/kubeconfig" ]] || die "this runs only inside scripts/cluster exec"

# Repeats a command until it succeeds, for at most $await_seconds.
await() {
  local deadline=$((SECONDS + await_seconds))
  until "$@" &>/dev/null; do
    ((SECONDS < deadline)) || { "$@" && return; } || return 1
    sleep 1
  done
}

# in_guest ADDRESS SCRIPT: runs the script in the shell that a VM offers on port 2222.
in_guest() {
  local answer output
  answer=$(printf '(%s) 2>&1 </dev/null; printf "\\n$?"; exit\n' "$2" | busybox nc -w 300 "$1" 2222) || return
  output=${answer%$'\n'*}
  [ -z "$output" ] || echo "$output"
  [[ ${answer##*$'\n'} == 0 ]]
}

report_failure() {
  ((BASH_SUBSHELL == 0)) || return 0
  echo "FAILED at $1: $2"
  show_state
} >&2

# The story defines show_state, for a failure, and clean_up.
run_steps() {
  local step
  trap 'report_failure "${BASH_SOURCE[0]##*/}:$LINENO" "$BASH_COMMAND" || true' ERR
  trap clean_up EXIT
  for step; do
    say "[${SECONDS}s] ${step//_/ }"
    "$step"
  done
}
