# shellcheck shell=bash disable=SC2034,SC2154
# One story, in this order: the manual's examples on a worker with systemd, hugepages and PCIe drives.
# shellcheck source=tests/pods/vm/lib.sh
source "$root/tests/pods/vm/lib.sh"

steps=(
  a_worker_joins
  the_node_comes_online_on_a_pcie_drive
  a_pod_writes_to_its_claim
  it_writes_on_while_the_agent_and_the_controller_are_replaced
  its_data_outlasts_a_reboot
  it_follows_its_node_to_another_port
  a_copy_is_read_whole_and_cannot_be_written
  a_backup_on_the_workers_file_system_is_restored_and_mounted
  a_worker_that_lost_the_volume_gives_up_its_writes
  uninstalling_gives_drive_and_pages_back
)

a_worker_joins() {
  make_images
  ip tuntap add worker1 mode tap
  ip link set worker1 master lan up
  ip route add 10.244.1.0/24 via 192.0.2.11
  start_worker
  await holds ".items | length == 1 and all($is_ready)" nodes
  chart install 1
}

the_node_comes_online_on_a_pcie_drive() {
  # There is only one worker.
  sed 's/parityChunks: 1/parityChunks: 0/' "$root/deploy/examples/cluster.yaml" | kubectl apply --filename - >/dev/null
  sed 's/, worker2//' "$root/deploy/examples/nodes.yaml" | kubectl apply --filename - >/dev/null
  kubectl apply --filename "$root/deploy/examples/pool.yaml" >/dev/null
  await node_is_online
  drive_has vfio-pci
  pages=$(hugepages)
  ((pages > 0))
  holds '.items[0].spec.containers[0].resources.limits | keys | any(startswith("hugepages-"))' pods --selector "$sidecar_pods"
  await holds '.status.status == "active"' storagepool default
}

a_pod_writes_to_its_claim() {
  kubectl apply --filename "$root/deploy/examples/claim.yaml" >/dev/null
  provision data ReadWriteOnce Filesystem
  attach pv-data
  await written
  [[ $(kubectl exec writer -- cat /proc/mounts) == *'/dev/nvme'*' /data xfs '* ]]
  writing_goes_on
  on_worker 'grep _netdev /run/mount/utab' >/dev/null
  holds '.status.authentication == "mutual"' volume pv-data
  on_worker 'grep -q ^DHHC-1: /sys/class/nvme/*/dhchap_secret' >/dev/null
  [[ $(! kubectl --as system:serviceaccount:davit:davit-csi-node patch volume pv-data --type merge \
    --patch '{"spec": {"allowedHosts": ["nqn.2026-01.com.example:a"]}}' 2>&1) == *'a worker may change only'* ]]
}

it_writes_on_while_the_agent_and_the_controller_are_replaced() {
  local sidecar
  sidecar=$(on_worker 'pidof davit-sidecar')
  kubectl scale deployment davit-controller --replicas 0 >/dev/null
  await pods_are_ready 0 app=davit-controller
  kubectl delete daemonset simplyblock-storage-node-ds-local davit-csi-node >/dev/null
  await pods_are_ready 0 'app in (storage-node, davit-csi-node)'
  writing_goes_on
  kubectl scale deployment davit-controller --replicas 2 >/dev/null
  chart upgrade 1
  await pods_are_ready 4 'app in (storage-node, davit-csi-node, davit-controller)'
  await node_is_online
  writing_goes_on
  [[ $(on_worker 'pidof davit-sidecar') == "$sidecar" && $(on_worker dmesg) != *'error recovery'* ]]
  holds '.status.containerStatuses[0].restartCount == 0' pod writer
}

its_data_outlasts_a_reboot() {
  local before
  before=$(written)
  stop_workers
  start_worker
  await has_written_past "$before"
  await kubectl exec deployment/davit-controller -- davit --version
  await node_is_online
  # kubelet found the pages at its first start, and was not restarted for them.
  [[ $(hugepages) == "$pages" && $(on_worker 'journalctl --unit kubelet | grep -c Started') == 1 ]]
}

it_follows_its_node_to_another_port() {
  kubectl patch storagecluster local --type merge --patch '{"spec": {"nvmfBasePort": 4430}}' >/dev/null
  await connections_lead_to 4430
  writing_goes_on
}

a_copy_is_read_whole_and_cannot_be_written() {
  local before
  # Its name is then in the journal, and nowhere else.
  kubectl exec writer -- sh -c 'echo late >/data/late && sync /data/late'
  before=$(written)
  provision files ReadOnlyMany Filesystem "from=$(handle_of pv-data)"
  provision raw ReadOnlyMany Block "from=$(handle_of pv-data)"
  kubectl create --filename - >/dev/null <<TEXT
$(claim files Filesystem)
---
$(claim raw Block)
---
apiVersion: v1
kind: Pod
metadata: {name: reader}
spec:
  terminationGracePeriodSeconds: 1
  volumes: [{name: files, persistentVolumeClaim: {claimName: files}}, {name: raw, persistentVolumeClaim: {claimName: raw}}]
  containers:
    - {name: reader, image: busybox, imagePullPolicy: Never,
       volumeMounts: [{name: files, mountPath: /data}], volumeDevices: [{name: raw, devicePath: /raw}]}
TEXT
  attach pv-files
  attach pv-raw
  await kubectl exec reader -- true
  [[ $(kubectl exec reader -- cat /data/late /data/log) == late$'\n'"$before"* ]]
  [[ $(kubectl exec reader -- busybox head -c 4 /raw) == XFSB ]]
  kubectl exec reader -- sh -c '! (echo >/raw) && ! (echo >/data/late)' 2>/dev/null
  kubectl delete pod reader --timeout 10m >/dev/null
}

a_backup_on_the_workers_file_system_is_restored_and_mounted() {
  local before restored
  before=$(written)
  on_worker 'cd /var/lib && mkdir davit-backups && mount -t tmpfs share davit-backups && mkdir davit-backups/site' >/dev/null
  kubectl patch storagecluster local --type merge --patch \
    '{"spec": {"backup": {"secondaryTarget": 1, "bucket": "site", "credentialsSecretRef": {"name": "none"}}}}' >/dev/null
  kubectl create --filename - >/dev/null <<TEXT
apiVersion: storage.simplyblock.io/v1alpha1
kind: StorageBackup
metadata: {name: data}
spec: {clusterName: local, pvcRef: {name: data}}
---
apiVersion: storage.simplyblock.io/v1alpha1
kind: BackupRestore
metadata: {name: data}
spec: {clusterName: local, backupRef: {name: data}, pvcTemplate: {spec: {resources: {requests: {storage: 1Gi}}}}}
---
apiVersion: v1
kind: Pod
metadata: {name: restored}
spec:
  terminationGracePeriodSeconds: 1
  volumes: [{name: data, persistentVolumeClaim: {claimName: data-restored}}]
  containers: [{name: restored, image: busybox, imagePullPolicy: Never, volumeMounts: [{name: data, mountPath: /data}]}]
TEXT
  await holds '.status.phase == "Done"' backuprestore data
  on_worker 'ls /var/lib/davit-backups/site/davit/backups/*/*.done' >/dev/null
  restored=$(kubectl get backuprestore data --output 'jsonpath={.status.pvName}')
  attach "$restored"
  await kubectl exec restored -- true
  [[ $(kubectl exec restored -- cat /data/log) == "$before"* ]]
  kubectl delete pod restored --timeout 10m >/dev/null
}

a_worker_that_lost_the_volume_gives_up_its_writes() {
  kubectl patch volume pv-data --type merge --patch '{"spec": {"attachments": null}}' >/dev/null
  await connections_lead_to ''
  kubectl delete pod writer --timeout 10m >/dev/null
}

uninstalling_gives_drive_and_pages_back() {
  await holds '.items == []' volumeattachments
  helm uninstall davit --timeout 20m &>>"$DAVIT_CLUSTER/log/helm"
  await holds '.items == []' pods
  drive_has nvme
  [[ $(hugepages) == 0 ]]
  on_worker '! find /etc /var/lib/kubelet/plugins* -maxdepth 4 -name "davit*" -o -name "*.sock" | grep .' >/dev/null
}
