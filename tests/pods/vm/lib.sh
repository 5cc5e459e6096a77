# shellcheck shell=bash disable=SC2034,SC2154
# A worker in the VM, and the parts of Kubernetes' provisioner and attacher.

await_seconds=600
vm=''

start_worker() {
  "$root/tests/vm/boot" --systemd --tap worker1 --memory 3072 --timeout 7200 --dir "$workers/vm" \
    "$root/tests/pods/vm/worker" "$cache" "$DAVIT_CLUSTER" &>>"$DAVIT_CLUSTER/log/worker1" &
  vm=$!
  await on_worker true
}

# The guest gets no warning.
stop_workers() {
  [ -z "$vm" ] || { kill "$vm" && wait "$vm"; } || true
  vm=''
}

on_worker() { in_guest 192.0.2.11 "$1"; }

# Either replica will do.
csi_call() {
  on_worker "set -- /var/lib/kubelet/pods/*/volumes/*empty-dir/socket/csi.sock && ln -sf \$1 /run/csi.sock &&
    ${DAVIT_PROGRAMS@Q}/csi-call /run/csi.sock ${*@Q}"
}

class=simplyblock-davit-local-default

# provision CLAIM ACCESS_MODE VOLUME_MODE [from=HANDLE]
provision() {
  local parameters call handle
  mapfile -t parameters < <(kubectl get storageclass "$class" --output json |
    jq -r '.parameters | to_entries[] | select(.key | startswith("csi.") | not) | "\(.key)=\(.value)"')
  call=(csi_call create "pv-$1" $((1 << 30)) "${parameters[@]}" "${@:4}")
  await "${call[@]}"
  handle=$("${call[@]}")
  kubectl create --filename - >/dev/null <<TEXT
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-$1}
spec:
  storageClassName: $class
  accessModes: [$2]
  volumeMode: $3
  capacity: {storage: 1Gi}
  claimRef: {namespace: davit, name: $1}
  csi: {driver: csi.simplyblock.io, volumeHandle: "$handle",
    fsType: $(kubectl get storageclass "$class" --output json | jq '.parameters["csi.storage.k8s.io/fstype"]')}
TEXT
}

# claim NAME VOLUME_MODE
claim() {
  echo "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: $1}, spec: {storageClassName: $class,
    volumeMode: $2, accessModes: [ReadOnlyMany], resources: {requests: {storage: 1Gi}}}}"
}

handle_of() { kubectl get persistentvolume "$1" --output 'jsonpath={.spec.csi.volumeHandle}'; }

attachment_of() {
  kubectl get volumeattachments --output json |
    jq -er --arg name "$1" '.items[] | select(.spec.source.persistentVolumeName == $name) | .metadata.name'
}

attach() {
  await attachment_of "$1"
  await csi_call publish "$(handle_of "$1")" worker1
  kubectl patch volumeattachment "$(attachment_of "$1")" --subresource status --type merge \
    --patch '{"status": {"attached": true}}' >/dev/null
}

# The ports of all of the worker's NVMe/TCP connections.
connections_lead_to() {
  local addresses
  addresses=$(on_worker 'cat /sys/class/nvme/*/address') && [[ $(grep -oP 'trsvcid=\K\d+' <<<"$addresses") == "$1" ]]
}
node_is_online() { holds '.items | length == 1 and all(.status.status == "online")' storagenodes; }
drive_has() { [[ $(on_worker 'readlink /sys/bus/pci/devices/0000:41:00.0/driver') == */$1 ]]; }
hugepages() { on_worker "awk '/^Hugetlb/ {print \$2}' /proc/meminfo"; }

# What the example's pod has written and flushed.
# shellcheck disable=SC2016
written() { kubectl exec writer -- sh -c 'text=$(cat /data/log) && sync /data/log && echo "$text"'; }
has_written_past() {
  local now
  now=$(written) && [[ $now == "$1"?* ]]
}
writing_goes_on() { await has_written_past "$(written)"; }
