# shellcheck shell=bash disable=SC2034,SC2154
# The long story on two workers in namespaces, in this order.
# shellcheck source=tests/pods/namespaces/lib.sh
source "$root/tests/pods/namespaces/lib.sh"

steps=(
  the_chart_is_installed_and_upgraded_on_one_worker
  replicas_spread_when_a_second_worker_joins
  kubelets_wait_for_their_turn_to_restart
  nodes_come_online_on_cores_of_their_own
  pods_on_the_hosts_network_ask_the_clusters_dns
  sidecars_outlive_agents_and_the_controller
  a_crashed_sidecar_returns_in_the_same_container
  an_upgrade_stops_at_its_first_failure
  an_upgrade_replaces_every_pod
  nodes_follow_the_first_into_an_unknown_protocol
  a_known_change_of_protocol_replaces_all_pods_together
  a_drain_needs_no_force_and_waits_for_the_mirrors
  uninstalling_refuses_while_a_volume_is_attached
  uninstalling_restores_the_workers
  installing_again_adopts_the_volumes
  a_lost_control_plane_is_recovered_as_the_manual_says
  deleting_the_set_restores_the_workers
  a_set_in_another_namespace_gets_its_critical_pods
  openshift_gets_a_pool_of_machines_instead
)

# apply_set FIELDS: the example, on files.
apply_set() {
  kubectl patch --local --filename "$root/deploy/examples/nodes.yaml" --output json --type merge --patch '{"spec": {
    "pcieAllowList": null, "deviceFiles": [{"path": "/var/lib/davit-drives/a.img", "size": "2Gi"}], "hugepages": "off",
    "imagePullPolicy": "Never", "enableCpuTopology": true, "reservedSystemCPU": "0", '"$1"'}}' |
    kubectl apply --filename - >/dev/null
}

the_chart_is_installed_and_upgraded_on_one_worker() {
  make_images
  make_image_of_another_protocol
  echo 1 >/proc/sys/net/ipv4/ip_forward
  define_openshift_kinds
  cluster save "$DAVIT_CLUSTER/empty.db"
  start_worker 1
  await holds ".items | length == 1 and all($is_ready)" nodes
  chart install 2 --wait
  chart upgrade 1 --wait
  await pods_are_ready 4 "$controller_pods"
}

replicas_spread_when_a_second_worker_joins() {
  start_worker 2
  await replicas_are_apart
  await drivers_are_registered
}

kubelets_wait_for_their_turn_to_restart() {
  kubectl create --filename - >/dev/null <<TEXT
{apiVersion: v1, kind: Node, metadata: {name: other, labels: {davit.internal/restarting-kubelet: "true"}}}
TEXT
  kubectl apply --filename "$root/deploy/examples/cluster.yaml" --filename "$root/deploy/examples/pool.yaml" >/dev/null
  apply_set '"workerNodes": ["worker1", "worker2"], "nodeConfigs": {"worker2": {"ubuntuHost": true}},
    "clusterImage": "quay.io/simplyblock-io/simplyblock:26"'
  await holds '[.items[].status.conditions[] | select(.message | test("waits for that of other"))] | length == 2' storagenodes
  [[ ! -e $workers/worker1/run/restarts && ! -e $workers/worker2/run/restarts ]]
  kubectl delete node other >/dev/null
}

nodes_come_online_on_cores_of_their_own() {
  local worker granted
  await nodes_are_online
  for worker in "$workers"/worker?; do
    [[ $(<"$worker/run/restarts") == kubelet ]]
    granted=$(jq -er '.entries[].sidecar' "$worker/var/lib/kubelet/cpu_manager_state")
    jq -e ".cpus == [$granted]" "$worker"/var/lib/davit/nodes/*/launch.json >/dev/null
  done
  holds '.status.conditions | any(.reason == "UntrustedImage")' storagenodeset local
  images_are 1 1
  [[ ! -e $workers/worker1/run/apt-calls && $(<"$workers/worker2/run/apt-calls") == *"linux-modules-extra-$(uname -r)" ]]
  kubectl create --filename - >/dev/null <<<'{apiVersion: davit.internal/v1, kind: Volume, metadata: {name: kept}, spec: {pool: default, size: 64Mi}}'
  await ask_agents 'length == 2 and .[0].uuid == .[1].uuid and all(.status == "online")' volume list
  volumes=$(ask_agents 'map({uuid, created, status})' volume list)
}

pods_on_the_hosts_network_ask_the_clusters_dns() {
  local program pid
  for program in 'davit agent' 'davit launcher' 'davit-csi node'; do
    pid=$(pgrep --newest --full "^$program")
    grep -qx 'nameserver 192.0.2.1' "/proc/$pid/root/etc/resolv.conf"
    grep -q '^search .* cluster.local' "/proc/$pid/root/etc/resolv.conf"
  done
}

volumes_are_served() { ask_agents "map({uuid, created, status}) == $volumes" volume list; }

sidecars_outlive_agents_and_the_controller() {
  local before
  before=$(sidecars)
  kubectl scale deployment davit-controller --replicas 0 >/dev/null
  await pods_are_ready 0 app=davit-controller
  kubectl delete daemonset simplyblock-storage-node-ds-local >/dev/null
  await pods_are_ready 0 app=storage-node
  kubectl scale deployment davit-controller --replicas 2 >/dev/null
  await pods_are_ready 2 app=storage-node
  await volumes_are_served
  [[ $(sidecars) == "$before" ]]
}

a_crashed_sidecar_returns_in_the_same_container() {
  sidecars | xargs kill -KILL
  await ask_agents 'length == 2 and all(.crashes == 1 and .status == "online")' node list
  holds '.items | all(.status.containerStatuses[0].restartCount == 0)' pods --selector "$sidecar_pods"
}

an_upgrade_stops_at_its_first_failure() {
  local before
  before=$(sidecars)
  change_set "\"spdkImage\": \"$image:absent\""
  await a_node_says 'does not run.*absent'
  await a_node_says 'will be replaced once'
  images_are 1 absent
  [[ $(sidecars | wc -l) == 1 ]]
  grep -qx "$(sidecars)" <<<"$before"
  change_set '"spdkImage": null'
  await images_are 1 1
  await nodes_are_online
}

an_upgrade_replaces_every_pod() {
  chart upgrade 2
  await images_are 2 2
  await pods_are_ready 2 "$sidecar_pods"
  await nodes_are_online
  await volumes_are_served
  ask_agents 'all(.crashes == 0)' node list >/dev/null
}

nodes_follow_the_first_into_an_unknown_protocol() {
  await legs_are_in_sync
  change_set "\"spdkImage\": \"$image:other\""
  await images_are other other
  await ask_agents 'length == 2 and all(.status == "online" and .sidecar.peerProtocol == 1)' node list
  await pods_are_ready 2 "$sidecar_pods"
  await legs_are_in_sync
}

# While a finalizer keeps one old pod, a rollout by turns would never reach the other.
a_known_change_of_protocol_replaces_all_pods_together() {
  local epoch
  epoch=$(kubectl get volume kept --output 'jsonpath={.status.epoch}')
  set_finalizers '["davit.internal/test"]'
  change_set '"spdkImage": null'
  await holds '.items | length == 2 and all(.metadata.deletionTimestamp)' pods --selector "$sidecar_pods"
  holds ".status.epoch == $epoch" volume kept
  set_finalizers null
  await images_are 2 2
  await ask_agents 'length == 2 and all(.status == "online" and .sidecar.peerProtocol == .agentPeerProtocol)' node list
  await pods_are_ready 2 "$sidecar_pods"
  await legs_are_in_sync
}

a_drain_needs_no_force_and_waits_for_the_mirrors() {
  local drain=(kubectl drain --ignore-daemonsets --delete-emptydir-data)
  await replicas_are_apart
  "${drain[@]}" worker1 --timeout 4m &>>"$DAVIT_CLUSTER/log/drain"
  holds '.status.drainCoordination[0].phase == "draining"' storagenodeset local
  holds '.status | .state == "Online" and .head == "worker2"' volume kept
  holds '[.items[].spec.nodeName] == ["worker2"]' pods --selector "$sidecar_pods"

  # The other has the last leg, and the last controller.
  if "${drain[@]}" worker2 --timeout 6s &>>"$DAVIT_CLUSTER/log/drain"; then false; fi
  grep -q 'evicting pods/"davit-node-.*disruption budget' <(sed -n '/worker2 cordoned/,$p' "$DAVIT_CLUSTER/log/drain")
  pods_are_ready 1 "$sidecar_pods"
  holds "[.items[] | select(.status.phase == \"Running\" and $is_ready)] | length == 2" pods --selector "$controller_pods"
  kubectl uncordon worker2 worker1 >/dev/null
  await holds '.status.drainCoordination | length == 0' storagenodeset local
  await legs_are_in_sync
  await replicas_are_apart
}

uninstalling_refuses_while_a_volume_is_attached() {
  kubectl create --filename - >/dev/null <<TEXT
{apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: used},
 spec: {attacher: csi.simplyblock.io, nodeName: worker1, source: {persistentVolumeName: data}}}
TEXT
  if helm uninstall davit &>>"$DAVIT_CLUSTER/log/helm"; then false; fi
  [[ $(kubectl logs job/davit-uninstall) == *'volume data is in use on worker1'* ]]
  volumes_are_served >/dev/null
  kubectl delete volumeattachment used >/dev/null
}

uninstalling_restores_the_workers() {
  helm uninstall davit &>>"$DAVIT_CLUSTER/log/helm"
  await holds '.items == []' pods,resourcequotas
  kubelets_are_as_found
  [[ -z $(sidecars || true) ]]
}

installing_again_adopts_the_volumes() {
  chart install 2
  await volumes_are_served
  await pods_are_ready 2 "$sidecar_pods"
}

apply_claim() {
  kubectl apply --filename - >/dev/null <<TEXT
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: kept},
 spec: {accessModes: [ReadWriteOnce], storageClassName: kept, resources: {requests: {storage: 64Mi}}}}
TEXT
  await holds '.status.phase == "Bound" and .spec.volumeName == "kept"' pvc kept
}

a_lost_control_plane_is_recovered_as_the_manual_says() {
  local handle worker
  handle=$(kubectl get volume kept --output 'jsonpath={.status.handle}')
  kubectl create --filename - >/dev/null <<TEXT
{apiVersion: v1, kind: PersistentVolume, metadata: {name: kept}, spec: {accessModes: [ReadWriteOnce],
 capacity: {storage: 64Mi}, storageClassName: kept, csi: {driver: csi.simplyblock.io, volumeHandle: "$handle"}}}
TEXT
  apply_claim
  for worker in "$workers"/worker?; do await grep -rq claimRef "$worker/var/lib/davit/witness"; done

  cluster restore "$DAVIT_CLUSTER/empty.db"
  restart_kubelets
  await holds ".items | length == 2 and all($is_ready)" nodes
  chart install 2 --wait
  kubectl apply --filename "$root/deploy/examples/cluster.yaml" --filename "$root/deploy/examples/pool.yaml" >/dev/null
  apply_set '"workerNodes": ["worker1", "worker2"]'
  await holds '.status.status == "active"' storagecluster local
  bash -euc "$(grep -m 1 '^kubectl exec .* --recover$' "$root/docs/tasks/recovery.md")"
  apply_claim
  await legs_are_in_sync
  holds ".status.handle == \"$handle\"" volume kept
  volumes_are_served >/dev/null
}

deleting_the_set_restores_the_workers() {
  kubectl delete storagenodeset local --cascade=foreground --timeout 4m >/dev/null
  await holds '.items == []' pods --selector app.kubernetes.io/managed-by=davit-controller
  kubelets_are_as_found
}

a_set_in_another_namespace_gets_its_critical_pods() {
  kubectl create namespace other >/dev/null
  chart upgrade 2 --set 'storageNamespaces={other}'
  kubectl create --namespace other --filename - >/dev/null <<TEXT
{apiVersion: storage.simplyblock.io/v1alpha1, kind: StorageCluster, metadata: {name: s},
 spec: {stripe: {parityChunks: 0}, vcpuCount: 1, maxSubsystemCount: 8}}
---
{apiVersion: storage.simplyblock.io/v1alpha1, kind: StorageNodeSet, metadata: {name: s},
 spec: {clusterName: s, workerNodes: [worker2], hugepages: "off", deviceFiles: [{path: /var/lib/davit-drives/b.img, size: 1Gi}]}}
TEXT
  await holds '.items[0].status.status == "online"' storagenodes --namespace other
  kubectl delete --namespace other storagenodeset s --timeout 4m >/dev/null
}

openshift_gets_a_pool_of_machines_instead() {
  local pool hosts='.spec.nodeSelector.matchExpressions[0].values' group=machineconfiguration.openshift.io
  pool=storage-$(kubectl get storagecluster local --output 'jsonpath={.status.uuid}' | cut -c -6)
  apply_set '"workerNodes": ["worker1"], "openShiftCluster": true'
  await a_node_says "$pool has yet to update worker1"
  holds "$hosts == [\"worker1\"]" machineconfigpool "$pool"
  holds '.items[0].spec.kubeletConfig | .cpuManagerPolicy == "static" and .reservedSystemCPUs == "0"' kubeletconfigs
  # What the operator would say.
  kubectl patch machineconfigpool "$pool" --type merge --patch "{\"spec\": {\"configuration\":
    {\"name\": \"rendered-$pool-1\", \"source\": [{\"name\": \"99-$pool-generated-kubelet\"}]}}}" >/dev/null
  kubectl annotate node worker1 "$group/currentConfig=rendered-$pool-1" "$group/state=Done" >/dev/null
  await holds '.items[0].status.status == "online"' storagenodes
  kubelets_are_as_found
  kubectl delete storagenodeset local --timeout 4m >/dev/null
  holds "$hosts == null" machineconfigpool "$pool"
}
