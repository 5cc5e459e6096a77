{{- define "davit.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "davit.container" -}}
image: {{ include "davit.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "davit.pullSecrets" -}}
imagePullSecrets: [{{ range .Values.image.pullSecrets }}{name: {{ quote . }}}, {{ end }}]
{{- end }}

{{- define "davit.unprivileged" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "davit.controllerPlacement" -}}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux" "kubernetes.io/arch" "amd64") .Values.controller.nodeSelector | toJson }}
tolerations: {{ toJson .Values.controller.tolerations }}
{{- end }}

{{- define "davit.replicas" -}}
replicas: {{ .Values.controller.replicas }}
strategy:
  rollingUpdate: {maxSurge: 1, maxUnavailable: {{ gt (int .Values.controller.replicas) 1 | ternary 1 0 }}}
{{- end }}

{{/*
Takes the app's label. Cordoned and lost hosts count too, so a replica waits for a host of its own
unless the cluster has just one. A new revision may start beside the old.
*/}}
{{- define "davit.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: DoNotSchedule
    nodeTaintsPolicy: Ignore
    labelSelector:
      matchLabels: {app: {{ . }}}
    matchLabelKeys: [pod-template-hash]
{{- end }}

{{/* Takes a list of the top context and the app's label. */}}
{{- define "davit.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ index . 1 }}
  namespace: {{ quote (index . 0).Release.Namespace }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: {{ index . 1 }}}
{{- end }}

{{/* Takes a list of the top context, a role's kind, and the name that role and account share. */}}
{{- define "davit.binding" -}}
{{- $namespace := (index . 0).Release.Namespace }}{{ $kind := index . 1 }}{{ $name := index . 2 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ quote $namespace }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $namespace }}}]
{{- end }}
