# shellcheck shell=bash disable=SC2154

# Prints the name, licence and notices of each crate that is linked into the given packages.
crate_notices() (
  cd "$root" || exit
  cargo tree --quiet --locked "${@/#/--package=}" --edges normal,no-proc-macro \
    --prefix none --format '{p}' >"$work/linked"
  cargo metadata --quiet --locked --format-version 1 --filter-platform x86_64-unknown-linux-gnu |
    jq -r --rawfile linked "$work/linked" '.packages[] | "\(.name) v\(.version)" as $crate
      | select(.source and ($linked | split("\n") | index($crate))) | [$crate, .license, .manifest_path] | @tsv' |
    while IFS=$'\t' read -r crate licence manifest; do
      printf '\n===== %s: %s\n\n' "$crate" "$licence"
      find "${manifest%/*}" -maxdepth 1 -type f -iregex '.*/\(licen[cs]e\|copying\|notice\)[^/]*' -print0 |
        sort -z | xargs -0r cat
    done
)
