# shellcheck shell=bash disable=SC2034,SC2154
# What the stories share: the images, the chart, and ways to ask Kubernetes.
# shellcheck source=tests/story.sh
source "$(dirname "$0")/../story.sh"
# shellcheck source=scripts/oci.sh
source "$root/scripts/oci.sh"

await_seconds=240
workers=$DAVIT_CLUSTER/workers
image=localhost/davit
sidecar_pods=role=simplyblock-storage-node

# holds FILTER ARGUMENT...: what `kubectl get` prints for the arguments satisfies the jq filter.
holds() { kubectl get --output json "${@:2}" | jq -e "$1" >/dev/null; }
is_ready='(.metadata.deletionTimestamp | not) and (.status.conditions | any(.type == "Ready" and .status == "True"))'
pods_are_ready() { holds ".items | length == $1 and all($is_ready)" pods --selector "$2"; }
a_node_says() { holds ".items | any(.status.conditions | any(.message | test(\"$1\")))" storagenodes; }

# chart install|upgrade TAG [OPTION...]
chart() {
  helm "$1" davit "$root/deploy/chart" --set "image.tag=$2,image.pullPolicy=Never" "${@:3}" \
    --set csi.sidecars.provisioner=,csi.sidecars.attacher=,csi.sidecars.resizer= &>>"$DAVIT_CLUSTER/log/helm"
}

make_images() {
  local tool
  cp "$DAVIT_CLUSTER/programs/davit" "$DAVIT_CLUSTER/bin"
  install -D --mode 644 "$archive" "$workers/davit.tar"
  install -D -t "$workers/busybox/bin" "$(command -v busybox)"
  for tool in cat date sh sleep sync true; do ln -s busybox "$workers/busybox/bin/$tool"; done
  pack_image "$workers/busybox" docker.io/library/busybox:latest "$workers/busybox.tar" sleep 999d
}
