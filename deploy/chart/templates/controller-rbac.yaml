apiVersion: v1
kind: ServiceAccount
metadata:
  name: davit-controller
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: davit-controller
rules:
  - apiGroups: [storage.simplyblock.io, davit.internal]
    resources: ["*"]
    verbs: [get, list, watch, patch]
  - apiGroups: [storage.simplyblock.io, davit.internal]
    resources: ["*/finalizers"]
    verbs: [update]
  - apiGroups: [storage.simplyblock.io]
    resources: [storagenodes, storagenodeops, volumemigrations]
    verbs: [create, delete]
  - apiGroups: [storage.simplyblock.io]
    resources: [storagebackups, replicationslots]
    verbs: [create, delete]
  - apiGroups: [davit.internal]
    resources: [volumes, snapshots]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list, watch, create, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch, patch, create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [simplyblock-storage-node-api-tls]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [davit-vault]
    verbs: [get, list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [davit-controller]
    verbs: [get, list, watch, patch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
  {{- if .Capabilities.APIVersions.Has "machineconfiguration.openshift.io/v1" }}
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfigpools, machineconfigs, kubeletconfigs]
    verbs: [get, create, patch]
  {{- end }}
---
{{ include "davit.binding" (list . "ClusterRole" "davit-controller") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: davit-controller
  namespace: {{ quote .Release.Namespace }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [davit-controller]
    verbs: [get, patch]
---
{{ include "davit.binding" (list . "Role" "davit-controller") }}
---
# For agents and sidecars. This is as good as the rights of every account in a namespace that grants it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: davit-workloads
rules:
  - {apiGroups: [apps], resources: [daemonsets], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [create, patch, delete]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [secrets, serviceaccounts, resourcequotas], verbs: [create]}
  # A cluster names the Secret of its bucket.
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [simplyblock-storage-node-api-tls], verbs: [update]}
  - {apiGroups: [""], resources: [serviceaccounts], resourceNames: [simplyblock-storage-node-sa], verbs: [delete]}
  - {apiGroups: [""], resources: [resourcequotas], resourceNames: [davit-storage-nodes], verbs: [delete]}
{{- $namespaces := append .Values.storageNamespaces .Release.Namespace | uniq }}
{{- range $namespace := has "*" $namespaces | ternary (list "") $namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if not $namespace }}Cluster{{ end }}RoleBinding
metadata:
  name: davit-workloads
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: davit-workloads}
subjects: [{kind: ServiceAccount, name: davit-controller, namespace: {{ quote $.Release.Namespace }}}]
{{- end }}
