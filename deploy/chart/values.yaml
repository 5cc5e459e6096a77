image:
  # Where you pushed the image that scripts/image made.
  repository: localhost/davit
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets. The namespace of each StorageNodeSet needs them too.
  pullSecrets: []

# Resources may name images from these, beside image.repository. Such images run as root on workers.
trustedRepositories: []

# The namespaces beside the release's that may hold StorageNodeSets, or "*" for all. The controller
# may make privileged pods only there.
storageNamespaces: []

controller:
  # Of the controller and of the CSI controller. One leads, and the others stand by on other hosts.
  replicas: 2
  resources:
    requests: {memory: 64Mi}
  nodeSelector: {}
  tolerations:
    # So that a cluster with one worker has a second host for them.
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    # Kubernetes would wait five minutes before it replaced the replica of a lost host.
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}

csi:
  enabled: true
  kubeletDir: /var/lib/kubelet
  # The workers that may mount volumes.
  nodeSelector: {}
  tolerations:
    - operator: Exists
  # Kubernetes' standard containers. An empty name leaves one out.
  sidecars:
    provisioner: registry.k8s.io/sig-storage/csi-provisioner:v5.3.0
    attacher: registry.k8s.io/sig-storage/csi-attacher:v4.9.0
    resizer: registry.k8s.io/sig-storage/csi-resizer:v1.14.0
    # It runs only where the VolumeSnapshot kinds are installed.
    snapshotter: registry.k8s.io/sig-storage/csi-snapshotter:v8.3.0
