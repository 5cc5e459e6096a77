# Generated from kubernetes/resources by `cargo run --bin davit-crds deploy/crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: backupimports.storage.simplyblock.io
spec:
  group: storage.simplyblock.io
  names:
    kind: BackupImport
    plural: backupimports
    shortNames:
    - bi
    singular: backupimport
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      priority: 0
      type: string
    - jsonPath: .spec.sourceClusterName
      name: Source
      priority: 0
      type: string
    - jsonPath: .spec.targetClusterName
      name: Target
      priority: 0
      type: string
    - jsonPath: .status.storageBackupRef
      name: BackupRef
      priority: 0
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Makes a backup of one cluster known to another.
        properties:
          spec:
            properties:
              sourceBackupID:
                pattern: ^[a-zA-Z0-9_-]{1,128}$
                type: string
              sourceClusterName:
                type: string
              targetClusterName:
                type: string
            required:
            - sourceBackupID
            - sourceClusterName
            - targetClusterName
            type: object
            x-kubernetes-validations:
            - fieldPath: .sourceClusterName
              message: field is immutable
              rule: "!has(oldSelf.sourceClusterName) || has(self.sourceClusterName) && self.sourceClusterName == oldSelf.sourceClusterName"
            - fieldPath: .targetClusterName
              message: field is immutable
              rule: "!has(oldSelf.targetClusterName) || has(self.targetClusterName) && self.targetClusterName == oldSelf.targetClusterName"
          status:
            properties:
              completedAt:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON. Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                type: string
              conditions:
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed. If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              importedBackupID:
                type: string
              message:
                type: string
              observedGeneration:
                format: int64
                type: integer
              phase:
                type: string
              sourceClusterUUID:
                type: string
              storageBackupRef:
                type: string
              targetClusterUUID:
                type: string
            type: object
        required:
        - spec
        title: BackupImport
        type: object
    served: true
    storage: true
    subresources:
      status: {}
