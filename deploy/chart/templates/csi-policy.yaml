{{- if .Values.csi.enabled }}
# Every worker holds this account's token, and RBAC cannot grant a single field.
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
  validations:
    - message: a worker may change only spec.content
      expression: >-
        dyn(object.spec).all(key, key == 'content' || key in dyn(oldObject.spec) && dyn(object.spec)[key] == dyn(oldObject.spec)[key]) &&
        dyn(oldObject.spec).all(key, key in dyn(object.spec)) &&
        object.?status == oldObject.?status &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: davit-csi-node
spec:
  policyName: davit-csi-node
  validationActions: [Deny]
{{- end }}
