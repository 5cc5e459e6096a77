# shellcheck shell=bash disable=SC2034,SC2154
# Two workers in namespaces, and ways to ask after them.

started=()
# The cgroup controllers that we have switched on at the top.
switched_on=()
controller_pods='app in (davit-controller, davit-csi-controller)'

replicas_are_apart() {
  pods_are_ready 4 "$controller_pods" &&
    holds '[.items[] | [.metadata.labels.app, .spec.nodeName]] | unique | length == 4' pods --selector "$controller_pods"
}

drivers_are_registered() { holds '.items | length == 2 and all(.spec.drivers[0].name == "csi.simplyblock.io")' csinodes; }
nodes_are_online() { holds '.items | length == 2 and all(.status.status == "online")' storagenodes; }
images_are() { holds "[.items[].spec.containers[0].image] | sort == [\"$image:$1\", \"$image:$2\"]" pods --selector "$sidecar_pods"; }
change_set() { kubectl patch storagenodeset local --type merge --patch "{\"spec\": {$1}}" >/dev/null; }
legs_are_in_sync() { holds '.status | .state == "Online" and ([.legs[].state] == ["InSync", "InSync"])' volume kept; }

set_finalizers() {
  kubectl get pods --selector "$sidecar_pods" --output name |
    xargs kubectl patch --type merge --patch "{\"metadata\": {\"finalizers\": $1}}" >/dev/null
}

# Its sidecar stands in for one with version 1 of the protocol between legs.
make_image_of_another_protocol() {
  local tree=$workers/other layer
  # The one layer is by far the largest blob.
  layer=$(tar --list --verbose --file "$archive" | sort -nk 3 | awk 'END {print $NF}')
  mkdir "$tree"
  tar --extract --to-stdout --file "$archive" "$layer" | tar --extract --directory "$tree"
  install "$(command -v busybox)" "$tree/usr/bin/sh"
  mv "$tree"/usr/bin/{davit,real}-sidecar
  printf '#!/bin/sh\nDAVIT_PEER_PROTOCOL=1 exec /usr/bin/real-sidecar\n' | install /dev/stdin "$tree/usr/bin/davit-sidecar"
  pack_image "$tree" "$image:other" "$workers/other.tar" davit --help
  rm -r "$tree"
}

# This PID namespace holds only the test's own processes.
sidecars() { pidof davit-sidecar | xargs -n 1 | sort -n; }

restart_kubelets() { pidof kubelet | xargs kill; }

# ask_agents FILTER ARGUMENT...: the jq filter on the list of what `davit` prints on each worker.
ask_agents() {
  local worker
  for worker in "$workers"/worker?; do davit --json --socket "$worker/run/davit/agent.sock" "${@:2}"; done | jq -ces "add | $1"
}

has_cgroup_v2() { [ -e /sys/fs/cgroup/cgroup.controllers ]; }

# With version 1, one below ours in each hierarchy, so that our limits hold for the worker too. With
# version 2, ours cannot hand controllers down while it holds processes, so it is one at the top.
cgroups_of() {
  local controllers path
  if has_cgroup_v2; then
    echo "/sys/fs/cgroup/davit-test-$$-$1"
    return
  fi
  while IFS=: read -r _ controllers path; do
    [ -z "$controllers" ] || echo "/sys/fs/cgroup/${controllers#name=}${path%/}/davit-test-$$-$1"
  done </proc/$$/cgroup
}

switch_controllers_on() {
  local controller switches=/sys/fs/cgroup/cgroup.subtree_control
  for controller in cpu cpuset hugetlb memory pids; do
    if grep -qw "$controller" /sys/fs/cgroup/cgroup.controllers && ! grep -qw "$controller" "$switches"; then
      echo "+$controller" >"$switches" || die "workers need the cgroup controller $controller, which cannot be switched on"
      switched_on+=("$controller")
    fi
  done
}

start_worker() {
  local name=worker$1 cgroup leaf=''
  mkdir "$workers/$name"
  if has_cgroup_v2; then
    switch_controllers_on
    leaf=$(cgroups_of "$name")/init
  fi
  (
    for cgroup in $(cgroups_of "$name"); do
      mkdir "$cgroup"
      [[ -n $leaf || ! -e $cgroup/cpuset.cpus ]] || cp "$cgroup"/../cpuset.{cpus,mems} "$cgroup"
      echo "$BASHPID" >"$cgroup/cgroup.procs"
    done
    # Once that is the root of its namespace, it leaves it for a leaf, for the same reason.
    # shellcheck disable=SC2016
    exec unshare --cgroup bash -ec '[ -z "$0" ] || { mkdir "$0" && echo $$ >"$0/cgroup.procs"; }; exec "$@"' "$leaf" \
      unshare --ipc --mount --net --pid --uts --fork --kill-child --mount-proc \
      "$root/tests/pods/namespaces/worker" "$1" "$workers/$name"
  ) &>"$DAVIT_CLUSTER/log/$name" &
  started+=($!)
  disown
  await test ! "/proc/$!/ns/net" -ef /proc/self/ns/net
  ip link add "$name" type veth peer name eth0 netns $!
  ip link set "$name" master lan up
  ip route add "10.244.$1.0/24" via "192.0.2.1$1"
}

stop_workers() {
  local cgroup controller
  ((${#started[@]} == 0)) || kill -KILL "${started[@]}" || true
  for cgroup in $(cgroups_of worker1) $(cgroups_of worker2); do
    [ ! -d "$cgroup" ] || await find "$cgroup" -depth -type d -delete
  done
  for controller in "${switched_on[@]}"; do echo "-$controller" >/sys/fs/cgroup/cgroup.subtree_control; done
}

kubelets_are_as_found() {
  local worker
  for worker in "$workers"/worker?; do
    cmp "$worker"/{kubelet.yaml,var/lib/kubelet/config.yaml} || return
    [ ! -e "$worker/var/lib/kubelet/config.yaml.pre-davit.bak" ] || return
  done
  holds '.items == []' nodes --selector davit.internal/restarting-kubelet
}

# With no operator behind them.
define_openshift_kinds() {
  local kind
  for kind in MachineConfigPool MachineConfig KubeletConfig; do
    kubectl create --filename - >/dev/null <<TEXT
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ${kind,,}s.machineconfiguration.openshift.io}
spec:
  group: machineconfiguration.openshift.io
  scope: Cluster
  names: {kind: $kind, plural: ${kind,,}s}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
TEXT
  done
}
