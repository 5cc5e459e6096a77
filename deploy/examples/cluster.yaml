apiVersion: storage.simplyblock.io/v1alpha1
kind: StorageCluster
metadata:
  name: local
  namespace: davit
spec:
  # One copy of each volume.
  stripe: {dataChunks: 1, parityChunks: 0}
  vcpuCount: 1
  maxSubsystemCount: 75
