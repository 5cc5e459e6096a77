# shellcheck shell=bash disable=SC2154
# Ways to build and run the test programs of tests/tests, and checks for what they need.

cannot_run() {
  printf '\n!!! Part %s CANNOT RUN here: %s\n\n' "$part" "$1" >&2
  exit 77
}

needs_root() { [ "$(id -u)" = 0 ] || sudo -n true 2>/dev/null || cannot_run "it needs root, or sudo without a password"; }
needs_device() { [ -c "$1" ] || cannot_run "it needs $1"; }
needs_micromamba() { command -v micromamba >/dev/null || cannot_run "it needs micromamba, to install $1"; }
needs_user_namespaces() { unshare --map-root-user --mount --net true || cannot_run "it needs user namespaces"; }

# For a part that is a script, and so has no tests to choose from.
runs_whole() { [ -z "$filter" ] || die "the part $part runs only as a whole"; }

# build_tests PATTERN: builds Davit's programs too, and links each test program into $scratch/tests.
build_tests() {
  local name path
  mkdir -p "$scratch/tests"
  build --workspace --bins --test "$1" --message-format json-render-diagnostics |
    jq -r --arg ours "$root/tests/Cargo.toml" \
      'select(.manifest_path == $ours and .target.kind == ["test"] and .executable) | "\(.target.name) \(.executable)"' |
    while read -r name path; do ln -sf "$path" "$scratch/tests/$name"; done
}

needs_programs() { [ -d "$scratch/tests" ] || build --workspace; }

# has_tests PATH [OPTION...]
has_tests() { [[ $("$@" --list) == *': test'* ]]; }

# run_tests PROGRAM [OPTION...]: runs the selected tests, behind the command in `runner` if there is one.
run_tests() {
  local command
  [ -e "$scratch/tests/$1" ] || build_tests "$1"
  command=("$(readlink "$scratch/tests/$1")" "${selection[@]}" ${filter:+"$filter"} "${@:2}")
  has_tests "${command[@]}" || die "no test of $1 is selected"
  (cd "$root/tests" && "${runner[@]}" "${command[@]}")
}

run_tests_as_root() {
  local runner=()
  needs_root
  needs_device /dev/fuse
  as_root unshare --mount true || cannot_run "it needs the right to mount"
  [ "$(id -u)" = 0 ] || runner=(sudo "--preserve-env=DAVIT_SPDK_PREFIX,DAVIT_CUTS,DAVIT_SEED")
  run_tests "$@"
}

# start_cluster OPTION...: it lasts until the part ends, and leaves its logs in the cache.
start_cluster() {
  needs_micromamba Kubernetes
  needs_root
  if [[ $* != '--until api' ]]; then
    needs_device /dev/fuse
    needs_device /dev/loop-control
  fi
  scripts/setup cluster
  needs_programs
  export DAVIT_CLUSTER=$cache/test-clusters/$part DAVIT_PROGRAMS=$target/debug
  scripts/cluster up "$@"
  trap 'scripts/cluster down' EXIT
}

run_cluster_tests() {
  local runner=("$root/scripts/cluster" exec)
  run_tests "$@" --test-threads 1
}

# For a story with a VM on the cluster's network.
needs_guest() {
  needs_device /dev/net/tun
  scripts/setup vm
}

# The image comes first, since cargo may need the network and the cluster has none.
run_pods_story() {
  local image=$scratch/image.tar
  runs_whole
  needs_micromamba Kubernetes
  needs_root
  scripts/setup kubelet
  needs_programs
  [ -f "$image" ] || scripts/image --programs "$target/debug" --name localhost/davit:1 --output "$image" >/dev/null
  start_cluster --until api
  scripts/cluster exec tests/pods/run "$1" "$image"
}
