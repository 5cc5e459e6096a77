# It brings the StorageClass simplyblock-davit-local-default.
apiVersion: storage.simplyblock.io/v1alpha1
kind: StoragePool
metadata:
  name: default
  namespace: davit
spec:
  clusterName: local
