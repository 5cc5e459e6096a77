# The controller would go with its namespace, and nobody would be left to free the workers or to
# remove the finalizers. Uninstalling does both, and takes this policy away.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: davit-namespace
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [DELETE]
        resources: [namespaces]
  validations:
    - expression: oldObject.metadata.name != '{{ .Release.Namespace }}'
      message: Davit is installed in this namespace; uninstall the release {{ .Release.Name }} first
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: davit-namespace
spec:
  policyName: davit-namespace
  validationActions: [Deny]
