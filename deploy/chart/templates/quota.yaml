# GKE admits pods of these classes only where a quota names them. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: davit-critical-pods
  namespace: {{ quote .Release.Namespace }}
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}
