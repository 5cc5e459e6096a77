# Generated from kubernetes/resources by `cargo run --bin davit-crds deploy/crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: backuppolicies.storage.simplyblock.io
spec:
  group: storage.simplyblock.io
  names:
    kind: BackupPolicy
    plural: backuppolicies
    singular: backuppolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      priority: 0
      type: string
    - jsonPath: .spec.clusterName
      name: Cluster
      priority: 0
      type: string
    - jsonPath: .spec.schedule
      name: Schedule
      priority: 0
      type: string
    - jsonPath: .spec.maxVersions
      name: MaxVersions
      priority: 0
      type: integer
    - jsonPath: .spec.maxAge
      name: MaxAge
      priority: 0
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: When claims are backed up, and how long backups are kept.
        properties:
          spec:
            properties:
              allowedNamespaces:
                description: The namespaces whose claims may use it, besides its own. With none, all may.
                items:
                  type: string
                type: array
              clusterName:
                description: The StorageCluster, in this namespace.
                type: string
              maxAge:
                description: Older backups are deleted, but never a volume's last. Like `30d`.
                pattern: ^[1-9]\d*[mhdw]$
                type: string
              maxVersions:
                description: How many of its backups of each volume are kept. 0 is no limit.
                format: int64
                type: integer
              schedule:
                description: Tiers of `interval,keep`, like `15m,4 24h,7`.
                pattern: ^(\d+[mhdw],\d+)( +\d+[mhdw],\d+)*$
                type: string
              startingDeadlineSeconds:
                description: >-
                  A run that cannot start within this time is skipped and reported. By default it
                  starts late.
                format: int64
                minimum: 10.0
                type: integer
              verifyInterval:
                description: How often each volume's newest backup is read in full. By default `1w`.
                pattern: ^[1-9]\d*[mhdw]$
                type: string
            required:
            - clusterName
            type: object
            x-kubernetes-validations:
            - fieldPath: .clusterName
              message: field is immutable
              rule: "!has(oldSelf.clusterName) || has(self.clusterName) && self.clusterName == oldSelf.clusterName"
            - fieldPath: .maxVersions
              message: field is immutable
              rule: "!has(oldSelf.maxVersions) || has(self.maxVersions) && self.maxVersions == oldSelf.maxVersions"
            - fieldPath: .maxAge
              message: field is immutable
              rule: "!has(oldSelf.maxAge) || has(self.maxAge) && self.maxAge == oldSelf.maxAge"
            - fieldPath: .schedule
              message: field is immutable
              rule: "!has(oldSelf.schedule) || has(self.schedule) && self.schedule == oldSelf.schedule"
          status:
            properties:
              attachedLvols:
                items:
                  properties:
                    lastMissedAt:
                      description: When the latest run that was skipped was due.
                      format: date-time
                      type: string
                    lastSoundBackup:
                      description: The newest StorageBackup that has passed verification. It is never pruned.
                      type: string
                    lvolID:
                      type: string
                    nextRunAt:
                      description: When the next run is due.
                      format: date-time
                      type: string
                    pvcName:
                      type: string
                    pvcNamespace:
                      type: string
                  required:
                  - lvolID
                  - pvcName
                  - pvcNamespace
                  type: object
                type: array
              clusterUUID:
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
              message:
                type: string
              observedGeneration:
                format: int64
                type: integer
              phase:
                type: string
              policyID:
                type: string
            type: object
        required:
        - spec
        title: BackupPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
