# shellcheck shell=bash disable=SC2034,SC2154,SC2317 # Parts are called by name.
# One function for each part of the tiers in scripts/test.

# files_that_match OPTION...: the files in the source tree that grep finds.
files_that_match() { grep --recursive --files-with-matches -I --exclude-dir={.git,target} "$@" . || (($? == 1)); }

part_lint() {
  local scripts python tools
  runs_whole
  cargo fmt --all --check
  scripts/check-imports
  cargo clippy --locked --workspace --all-targets -- --deny warnings
  # The programs in tests/tests are not among "all" targets.
  cargo clippy --locked --workspace --test '*' -- --deny warnings
  mapfile -t scripts < <(files_that_match -zE '^(#![[:print:]]*sh|# shellcheck shell)')
  shellcheck --external-sources "${scripts[@]}"
  scripts/setup lint
  mapfile -t python < <({ files_that_match --include '*.py' '' && files_that_match -z '^#![[:print:]]*python'; } | sort -u)
  "$cache/lint/bin/ruff" check --no-cache "${python[@]}"
  "$cache/lint/bin/ruff" format --no-cache --check "${python[@]}"
  mapfile -t tools < <(printf '%s\n' "${python[@]}" | grep -v /tests/)
  ((${#tools[@]} == 0)) || "$cache/lint/bin/mypy" --strict --scripts-are-modules --cache-dir "$scratch/mypy" "${tools[@]}"
}

part_crates() { cargo test --locked --workspace ${filter:+"$filter"}; }

part_setup() {
  runs_whole
  command -v apt-get >/dev/null || cannot_run "it needs apt"
  tests/setup/run
}

# One host.

part_agent() { run_tests agent; }
part_soak() { run_tests soak; }
part_model() { run_tests_as_root model --nocapture; }

part_operations() {
  needs_user_namespaces
  run_tests operations
}

part_devices() {
  needs_device /dev/loop-control
  run_tests_as_root devices
}

part_openapi() {
  needs_user_namespaces
  scripts/setup api
  run_tests openapi
}

part_vault() {
  needs_micromamba Vault
  scripts/setup vault
  run_tests vault
}

part_backups() {
  needs_micromamba SeaweedFS
  scripts/setup s3
  run_tests backups
}

# A cluster.

part_controller() {
  start_cluster --bare
  scripts/setup vault
  run_cluster_tests controller
}

part_volumes() {
  start_cluster --parity 0
  run_cluster_tests volumes
}

part_mirrors() {
  start_cluster --bare
  run_cluster_tests mirrors --skip random_faults::
}

part_faults() {
  start_cluster --bare
  filter=random_faults::$filter run_cluster_tests mirrors --nocapture
}

# `recovery` comes last, since it replaces etcd.
features=(moves replication balance backup_kinds recovery)

# The tests of those parts that are not slow.
part_features() {
  local program failed=0
  runs_whole
  start_cluster --bare --hosts 4
  scripts/setup s3
  for program in "${features[@]}"; do
    (selection=() && run_cluster_tests "$program") || failed=1
  done
  return "$failed"
}

part_moves() {
  start_cluster --bare --hosts 4
  run_cluster_tests moves
}

part_replication() {
  start_cluster --bare --hosts 4
  run_cluster_tests replication
}

part_balance() {
  start_cluster --bare
  scripts/setup metrics
  run_cluster_tests balance
}

part_backup_kinds() {
  start_cluster --bare
  scripts/setup s3
  run_cluster_tests backup_kinds
}

part_recovery() {
  start_cluster --bare
  run_cluster_tests recovery
}

part_chart() { run_pods_story chart; }
part_pods() { run_pods_story namespaces; }

part_conversion() {
  scripts/setup release
  run_tests_as_root conversion --nocapture
}

part_upgrade() {
  scripts/setup release
  start_cluster --bare --hosts 4 --release
  run_cluster_tests upgrade
}

# A VM.

part_kernel() {
  scripts/setup vm
  # The guests run those.
  run_tests kernel --skip in_guest::
}

part_package() {
  scripts/setup vm
  run_tests package
}

part_snode() {
  scripts/setup vm snode
  run_tests snode
}

part_mount() {
  local package
  runs_whole
  needs_guest
  needs_programs
  package=$(scripts/package --programs "$target/debug" --version 1 --output "$scratch")
  start_cluster --hosts 2
  scripts/cluster exec tests/client/mount "$package"
}

part_failover() {
  runs_whole
  needs_guest
  start_cluster --parity 1
  scripts/cluster exec tests/client/failover
}

part_cutover() {
  runs_whole
  needs_guest
  start_cluster --bare --hosts 2
  scripts/cluster exec tests/client/cutover
}

part_worker() {
  needs_guest
  run_pods_story vm
}
