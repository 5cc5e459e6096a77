{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
{{- range $constraint, $accounts := dict
  "privileged" (list "simplyblock-storage-node-sa" "davit-csi-node")
  "nonroot-v2" (list "davit-controller" "davit-csi-controller") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: davit-scc-{{ $constraint }}
  namespace: {{ quote $.Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:{{ $constraint }}"}
subjects:
  {{- range $accounts }}
  - {kind: ServiceAccount, name: {{ . }}, namespace: {{ quote $.Release.Namespace }}}
  {{- end }}
{{- end }}
{{- range without .Values.storageNamespaces "*" .Release.Namespace | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: davit-scc-privileged
  namespace: {{ quote . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:privileged"}
subjects: [{kind: ServiceAccount, name: simplyblock-storage-node-sa, namespace: {{ quote . }}}]
{{- end }}
{{- end }}
