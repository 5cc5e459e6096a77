# shellcheck shell=bash
# Packs a folder as a container image of one layer.

# oci_blob LAYOUT TYPE: stores standard input, and prints its descriptor.
oci_blob() {
  local hash
  cat >"$1/blob"
  hash=$(sha256sum <"$1/blob" | cut -c -64)
  jq -cn --arg type "application/vnd.oci.image.$2" --arg digest "sha256:$hash" \
    --argjson size "$(stat --format %s "$1/blob")" '{mediaType: $type, $digest, $size}'
  mv "$1/blob" "$1/blobs/sha256/$hash"
}

oci_tar() { tar --create --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --directory "$1" "${@:2}"; }

# pack_image TREE NAME ARCHIVE COMMAND...
pack_image() {
  local tree=$1 name=$2 archive=$3 layout layer config
  shift 3
  layout=$(mktemp -d)
  mkdir -p "$layout/blobs/sha256" "$(dirname "$archive")"
  layer=$(oci_tar "$tree" . | oci_blob "$layout" layer.v1.tar)
  config=$(printf '%s\0' "$@" | jq -cRs --argjson layer "$layer" '{
    architecture: "amd64", os: "linux", rootfs: {type: "layers", diff_ids: [$layer.digest]},
    config: {Env: ["PATH=/usr/sbin:/usr/bin:/sbin:/bin"], Cmd: split("\u0000") | map(select(. != ""))}}' |
    oci_blob "$layout" config.v1+json)
  jq -cn --argjson layer "$layer" --argjson config "$config" \
    '{schemaVersion: 2, mediaType: "application/vnd.oci.image.manifest.v1+json", $config, layers: [$layer]}' |
    oci_blob "$layout" manifest.v1+json |
    jq -c --arg name "$name" '{schemaVersion: 2, manifests: [.annotations =
      {"io.containerd.image.name": $name, "org.opencontainers.image.ref.name": $name}]}' >"$layout/index.json"
  echo '{"imageLayoutVersion":"1.0.0"}' >"$layout/oci-layout"
  oci_tar "$layout" oci-layout index.json blobs >"$archive"
  rm -r "$layout"
}
