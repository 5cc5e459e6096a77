# Gives workers their drives, pages and kubelet settings back. If it fails, Davit stays installed.
apiVersion: batch/v1
kind: Job
metadata:
  name: davit-uninstall
  namespace: {{ quote .Release.Namespace }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: davit-controller
      {{- include "davit.pullSecrets" . | nindent 6 }}
      {{- include "davit.controllerPlacement" . | nindent 6 }}
      containers:
        - name: uninstall
          {{- include "davit.container" . | nindent 10 }}
          {{- include "davit.unprivileged" . | nindent 10 }}
          command: [davit-controller, --uninstall]
          env: [{name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]
