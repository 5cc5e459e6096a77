apiVersion: v1
kind: Service
metadata:
  name: davit-controller
  namespace: {{ quote .Release.Namespace }}
spec:
  selector: {app: davit-controller}
  ports: [{name: webhook, port: 443, targetPort: 9443}]
---
# The controller fills caBundle in. While it is down, what it would refuse gets a condition later.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: davit-controller
webhooks:
  - name: resources.davit.internal
    {{- include "davit.webhook" . | nindent 4 }}
    rules:
      - apiGroups: [storage.simplyblock.io]
        apiVersions: [v1alpha1]
        operations: [CREATE, UPDATE]
        resources: [storagenodesets, storagepools, replicationpolicies]
      - apiGroups: [storage.simplyblock.io]
        apiVersions: [v1alpha1]
        operations: [CREATE]
        resources: [storagenodes, storagenodeops, replicationops]
  - name: claims.davit.internal
    {{- include "davit.webhook" . | nindent 4 }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [persistentvolumeclaims]
    matchConditions:
      - name: pinned
        expression: >-
          has(object.metadata.annotations) &&
          'simplyblock.io/selected-storage-node' in object.metadata.annotations

{{- define "davit.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: None
failurePolicy: Ignore
timeoutSeconds: 5
clientConfig:
  service: {namespace: {{ quote .Release.Namespace }}, name: davit-controller, path: /validate}
{{- end }}
