apiVersion: apps/v1
kind: Deployment
metadata:
  name: davit-controller
  namespace: {{ quote .Release.Namespace }}
spec:
  {{- include "davit.replicas" . | nindent 2 }}
  selector:
    matchLabels: {app: davit-controller}
  template:
    metadata:
      labels: {app: davit-controller}
    spec:
      serviceAccountName: davit-controller
      priorityClassName: system-cluster-critical
      {{- include "davit.pullSecrets" . | nindent 6 }}
      {{- include "davit.controllerPlacement" . | nindent 6 }}
      {{- include "davit.spread" "davit-controller" | nindent 6 }}
      containers:
        - name: controller
          {{- include "davit.container" . | nindent 10 }}
          {{- include "davit.unprivileged" . | nindent 10 }}
          command:
            - davit-controller
            - {{ printf "--image=%s" (include "davit.image" .) | quote }}
            {{- range .Values.trustedRepositories }}
            - {{ printf "--trusted-repository=%s" . | quote }}
            {{- end }}
            {{- range .Values.image.pullSecrets }}
            - {{ printf "--pull-secret=%s" . | quote }}
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports: [{name: webhook, containerPort: 9443}]
          readinessProbe:
            httpGet: {scheme: HTTPS, port: webhook, path: /readyz}
            timeoutSeconds: 5
          resources: {{ toJson .Values.controller.resources }}
---
{{ include "davit.budget" (list . "davit-controller") }}
---
apiVersion: storage.simplyblock.io/v1alpha1
kind: ControlPlane
metadata:
  name: simplyblock
  namespace: {{ quote .Release.Namespace }}
spec:
  image: {{ include "davit.image" . | quote }}
