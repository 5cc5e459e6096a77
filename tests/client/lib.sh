# shellcheck shell=bash disable=SC2154
# A client in the VM, ways to ask it and Kubernetes, and the steps that the stories share.
# shellcheck source=tests/story.sh
source "$(dirname "$0")/../story.sh"

state=$DAVIT_CLUSTER
await_seconds=180
boot_options=(--memory 512)
started=()

on_client() { in_guest 192.0.2.9 "$1"; }

# field OBJECT FILTER; fails if the filter gives false or null.
field() { kubectl get --output json "$1" | jq -er "$2"; }

# Both halves of the driver get the rights that the chart gives them.
start_driver_and_client() {
  local role
  install "$state"/programs/{davit-csi,csi-call} "$state/bin"
  helm template davit "$root/deploy/chart" --show-only templates/csi-rbac.yaml | kubectl apply --filename - >/dev/null
  for role in controller node; do
    kubectl config view --flatten --output json |
      jq --arg token "$(kubectl create token "davit-csi-$role")" '.users[0].user = {$token}' >"$state/csi-$role.kubeconfig"
  done
  kubectl create --filename - <<<'{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "client"}}' >/dev/null
  KUBECONFIG=$state/csi-controller.kubeconfig davit-csi controller --socket "$state/csi.sock" &>>"$state/log/csi" &
  started+=($!)
  ip tuntap add client mode tap
  ip link set client master lan up
  "$root/tests/vm/boot" --tap client --no-iommu --slots -,-,- "${boot_options[@]}" --dir "$state/vm" \
    "$root/tests/client/guest" "$state" &>>"$state/log/client" &
  started+=($!)
  await on_client 'test -S /run/csi.sock'
}

clean_up() {
  kill "${started[@]}" || true
  wait
}

head_host() { field volume/v .status.head; }
# shellcheck disable=SC2016 # The variable is jq's.
other_host() { field volume/v '.status | .head as $head | .legs[].host | select(. != $head)'; }
is_in_sync() { field volume/v '.status.legs | length == 2 and all(.state == "InSync")' >/dev/null; }
node_on() { field storagenodes ".items[] | select(.spec.workerNode == \"$1\") | .status.uuid"; }

# The client's live connections are the paths of this Volume, or of v, and it has no others.
connections_match() {
  local connections
  # shellcheck disable=SC2016
  connections=$(on_client 'for connection in /sys/class/nvme/*; do echo "$(<"$connection/state") $(<"$connection/address")"; done')
  diff <(cut -d, -f1 <<<"$connections" | sort) <(field "volume/${1:-v}" '.status.connections[] | "live traddr=\(.ip)"' | sort)
}

writes_done() { on_client "awk '{print \$5}' /sys/block/${device##*/}/stat"; }
has_written_past() { (($(writes_done) > $1 + 20)); }

# fio repeats its patterns, so each step also leaves one of its own, which no older data passes for.
stamps=0
io_goes_on() {
  local pattern="for i in \$(seq $((stamps + 1))); do yes stamp\$i | head -c 4096; done"
  await has_written_past "$(writes_done)"
  on_client "$pattern >/run/stamps &&
    dd if=/run/stamps of=$device bs=4k skip=$stamps seek=$((8192 + stamps)) oflag=direct conv=fsync status=none &&
    dd if=$device bs=4k skip=8192 count=$((stamps + 1)) iflag=direct status=none | cmp - /run/stamps" >/dev/null
  stamps=$((stamps + 1))
}

fio_starts() {
  on_client "{ fio --name=verify --filename=$device --size=8M --rw=randwrite --bs=4k --direct=1 --ioengine=libaio \
    --iodepth=4 --rate_iops=40 --fsync=16 --verify=crc32c --verify_backlog=16 --verify_fatal=1 --verify_state_save=0 \
    --time_based --runtime=1h --thread --output-format=json --output=/run/fio.json & } &>/run/fio.log; echo \$! >/run/fio.pid" >/dev/null
  io_goes_on
}

# shellcheck disable=SC2016 # The client's shell expands these.
fio_has_seen_no_error() {
  on_client 'kill -INT "$(</run/fio.pid)"' >/dev/null
  await on_client 'grep -q total_ios /run/fio.json'
  on_client 'sed -n "/^{/,\$p" /run/fio.json' | jq -er '.jobs[0] | select(.error == 0 and .read.total_ios > 0) |
    "fio wrote \(.write.total_ios) blocks and verified \(.read.total_ios); the longest wait was \(
      [.write.lat_ns.max, .read.lat_ns.max, .sync.lat_ns.max] | max / 1e6 | round) ms"'
  # A path's own errors are named after its hidden disk, and are retried on another.
  on_client "! dmesg | grep -E 'I/O error,? (on )?dev ${device##*/}|failing I/O'" >&2
}

unstaging_leaves_no_connection() {
  await on_client "csi-call /run/csi.sock unstage $handle /run/staged"
  [[ -z $(on_client 'ls /sys/class/nvme') ]]
}

show_state() {
  field volume/v .status
  field storagecluster/local .status.actionStatus
  on_client 'cat /run/fio.log; dmesg | tail -n 40'
  tail -n 20 "$state"/log/{client,controller}
}
