apiVersion: storage.simplyblock.io/v1alpha1
kind: StorageNodeSet
metadata:
  name: local
  namespace: davit
spec:
  clusterName: local
  workerNodes: [worker1, worker2]
  # A drive that is in use, or that holds another's data, is refused.
  pcieAllowList: ["0000:41:00.0"]
  # To try Davit without a spare drive, give this instead:
  # deviceFiles: [{path: /var/lib/davit-drives/a.img, size: 16Gi}]
