{{- if .Values.csi.enabled }}
# Every worker holds a token of this account, and RBAC can grant neither a field nor a worker's own volumes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: davit-csi-node
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [davit.internal], apiVersions: ["*"], operations: [UPDATE], resources: [volumes]}
  matchConditions:
    - name: from-a-worker
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:davit-csi-node'
  variables:
    # A pod's token names the pod's Node.
    - name: workers
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
    - name: versions
      expression: "[[dyn(object), dyn(oldObject)], [dyn(oldObject), dyn(object)]]"
  validations:
    - message: a worker may change only a Volume that is attached to it
      expression: variables.workers.exists(worker, worker in dyn(oldObject).spec.?attachments.orValue({}))
    - message: a worker may change only spec.content and its own entry in spec.secretRequests
      expression: >-
        variables.versions.all(pair,
          pair[0].spec.all(key, key in ['content', 'secretRequests'] || pair[1].spec[?key] == pair[0].spec[?key]) &&
          pair[0].spec.?secretRequests.orValue({}).all(key,
            key in variables.workers || pair[1].spec.?secretRequests[?key] == pair[0].spec.?secretRequests[?key]) &&
          pair[0].metadata.all(key,
            key in ['generation', 'managedFields', 'resourceVersion'] || pair[1].metadata[?key] == pair[0].metadata[?key]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: davit-csi-node
spec:
  policyName: davit-csi-node
  validationActions: [Deny]
{{- end }}
