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
    resources: [storagenodes]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [simplyblock-storage-node-api-tls]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [davit-vault]
    verbs: [get, list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [davit-controller]
    verbs: [get, list, watch, patch]
  # Agents and sidecars.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [create]
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [simplyblock-storage-node-sa]
    verbs: [delete]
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
    verbs: [get, create, update, delete]
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [davit-controller]
    verbs: [get, patch]
---
{{ include "davit.binding" (list . "Role" "davit-controller") }}
