apiVersion: storage.simplyblock.io/v1alpha1
kind: StorageCluster
metadata:
  name: local
  namespace: davit
spec:
  # Two copies of each volume, which takes two workers. With parityChunks 0 there is one.
  stripe: {dataChunks: 1, parityChunks: 1}
  vcpuCount: 1
  maxSubsystemCount: 75
