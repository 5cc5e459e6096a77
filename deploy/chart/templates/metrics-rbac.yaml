# The controller asks Kubernetes who scrapes it, and whether they may.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: davit-auth-delegator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects: [{kind: ServiceAccount, name: davit-controller, namespace: {{ quote .Release.Namespace }}}]
---
# Bind this to the account of your Prometheus.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: davit-metrics-reader
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
