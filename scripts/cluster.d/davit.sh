# shellcheck shell=bash disable=SC2154
# Davit's chart, its controller and the first resources.

agent_secret=/api/v1/namespaces/davit/secrets/simplyblock-storage-node-api-tls

# A copy, so that a build meanwhile changes nothing.
take_programs() {
  local program folder
  for program; do
    folder=$state/release/bin
    [ -f "$folder/$program" ] || folder=$state/programs
    install "$folder/$program" "$state/bin"
  done
}

deploy_folder() { if [ -d "$state/release" ]; then echo "$state/release/source/deploy"; else echo "$root/deploy"; fi; }

upgrade_controller() {
  [ -d "$state/release" ] || die "only a cluster that came up with --release can be upgraded, and only once"
  rm "$state/release"
  apply_schemas
  helm upgrade davit "$root/deploy/chart" --reset-then-reuse-values &>>"$state/log/helm" ||
    die "cannot upgrade the chart: $(<"$state/log/helm")"
  end controller
  start_controller
}

# The hosts share their programs, but an agent runs the old one until it is restarted.
upgrade_agent() {
  check_power "$1"
  [ ! -d "$state/release" ] || die "upgrade the controller first"
  take_programs davit davit-sidecar
  end "$1-agent"
  start_host "$1"
}

hosts_up_to() { seq --format 'host%g' "$1"; }

start_davit() {
  local host started=()
  take_programs davit davit-sidecar volatile-disk
  install_chart
  start_controller
  mount_agent_secret
  for host in $(hosts_up_to "$1"); do
    { make_host "$host" && "$self" --call start_host "$host"; } &
    started+=($!)
  done
  for host in "${started[@]}"; do wait "$host"; done
}

# What kubelet does for a pod that mounts the Secret.
mount_agent_secret() {
  local key
  await "the agents' certificate" api "$agent_secret"
  for key in tls.crt tls.key ca.crt; do
    api "$agent_secret" | jq -r --arg key "$key" '.data[$key]' | base64 --decode >"$state/tls/$key"
  done
}

reinstall() {
  local host
  end controller
  kill_api
  rm -rf "$state/etcd"
  start_api
  kubectl create namespace davit >/dev/null
  apply_schemas
  install_chart
  start_controller
  mount_agent_secret
  for host in $(all_hosts); do
    register "$host"
    if is_running "$host"; then report "$host" True; else report "$host" Unknown; fi
  done
}

# The controller is a plain process, with the account that its pod would have, behind its Service.
install_chart() {
  helm install davit "$(deploy_folder)/chart" --skip-crds --set controller.replicas=0,csi.enabled=false --set 'storageNamespaces={*}' \
    &>"$state/log/helm" || die "cannot install the chart: $(<"$state/log/helm")"
  kubeconfig "$(kubectl create token davit-controller --duration 8760h)" >"$state/controller.kubeconfig"
  api /apis/discovery.k8s.io/v1/namespaces/davit/endpointslices -o /dev/null --json @- <<TEXT
{"metadata": {"name": "davit-controller", "labels": {"kubernetes.io/service-name": "davit-controller"}},
 "addressType": "IPv4", "ports": [{"name": "webhook", "port": 9443}],
 "endpoints": [{"addresses": ["$gateway"], "conditions": {"ready": true}}]}
TEXT
}

start_controller() {
  local options
  ! is_running controller || return 0
  read -ra options <<<"${DAVIT_CONTROLLER_OPTIONS:-}"
  take_programs davit-controller
  KUBECONFIG=$state/controller.kubeconfig spawn controller davit-controller \
    --namespace davit --identity main --external-agents "${options[@]}"
  await "the controller" answers_or_has_ended
  is_running controller || die "the controller has ended: $(tail -n 5 "$state/log/controller")"
}

answers_or_has_ended() { has_ended controller || curl --fail --insecure "https://$gateway:9443/readyz"; }

# apply_storage HOSTS PARITY
apply_storage() {
  kubectl apply --filename - >/dev/null <<TEXT
apiVersion: storage.simplyblock.io/v1alpha1
kind: StorageCluster
metadata: {name: local}
spec:
  stripe: {dataChunks: 1, parityChunks: $2}
  vcpuCount: 1
  maxSubsystemCount: 32
---
apiVersion: storage.simplyblock.io/v1alpha1
kind: StorageNodeSet
metadata: {name: local}
spec:
  clusterName: local
  workerNodes: [$(hosts_up_to "$1" | paste -sd ,)]
  maxParallelNodeAdds: $1
  hugepages: "off"
  deviceFiles: [{path: /var/lib/davit-drives/a.img, size: 16Gi}]
---
apiVersion: storage.simplyblock.io/v1alpha1
kind: StoragePool
metadata: {name: default}
spec: {clusterName: local}
TEXT
  await "the nodes" has_status storagenodesets/local ".onlineNodes == $1"
  await "the cluster" has_status storageclusters/local '.status == "active"'
  await "the pool" has_status storagepools/default '.status == "active"'
}

has_status() { api "/apis/storage.simplyblock.io/v1alpha1/namespaces/davit/$1" | jq -e ".status | $2"; }
