# shellcheck shell=bash
# On a worker: the settings and images of containerd and kubelet.

# configure_runtime WORKER_NUMBER
configure_runtime() {
  mkdir -p /etc/cni/net.d /var/lib/kubelet
  cat >/etc/containerd.toml <<TEXT
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "docker.io/library/busybox:latest"
  disable_apparmor = true
  restrict_oom_score_adj = true
  cni.bin_dir = "/usr/runtime/lib/cni"
TEXT
  cat >/etc/cni/net.d/pods.conflist <<TEXT
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp",
  "ipam": {"type": "host-local", "subnet": "10.244.$1.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
TEXT
  cat >/var/lib/kubelet/config.yaml <<TEXT
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Only the test's own network can reach it.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [192.0.2.1]
clusterDomain: cluster.local
cpuManagerReconcilePeriod: 0s
evictionHard: {memory.available: 50Mi}
failSwapOn: false
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
oomScoreAdj: 0
resolvConf: ""
TEXT
}

# import_images FOLDER
import_images() {
  local archive
  for archive in "$1"/*.tar; do
    until ctr --namespace k8s.io images import "$archive"; do sleep 0.2; done
  done
  ctr --namespace k8s.io images tag localhost/davit:{1,2}
}
