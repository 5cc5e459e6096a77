# Generated from kubernetes/resources by `cargo run --bin davit-crds deploy/crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: replicationops.storage.simplyblock.io
spec:
  group: storage.simplyblock.io
  names:
    kind: ReplicationOps
    plural: replicationops
    shortNames:
    - replops
    singular: replicationops
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.action
      name: Action
      priority: 0
      type: string
    - jsonPath: .spec.scope
      name: Scope
      priority: 0
      type: string
    - jsonPath: .spec.ref
      name: Ref
      priority: 0
      type: string
    - jsonPath: .status.phase
      name: Phase
      priority: 0
      type: string
    - jsonPath: .status.subphase
      name: Subphase
      priority: 0
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One failover, failback or cutover. It runs once.
        properties:
          spec:
            properties:
              action:
                enum:
                - failover
                - failback
                - migration
                type: string
              deleteSource:
                type: boolean
              ref:
                type: string
              scope:
                enum:
                - target
                - policy
                - volume
                type: string
              sourceClusterID:
                type: string
              startingDeadlineSeconds:
                description: It fails if it has not started this long after it was made. By default 600.
                format: int64
                minimum: 1.0
                type: integer
            required:
            - action
            - ref
            - scope
            type: object
            x-kubernetes-validations:
            - fieldPath: .action
              message: field is immutable
              rule: "!has(oldSelf.action) || has(self.action) && self.action == oldSelf.action"
            - fieldPath: .scope
              message: field is immutable
              rule: "!has(oldSelf.scope) || has(self.scope) && self.scope == oldSelf.scope"
            - fieldPath: .ref
              message: field is immutable
              rule: "!has(oldSelf.ref) || has(self.ref) && self.ref == oldSelf.ref"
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
              message:
                type: string
              observedGeneration:
                format: int64
                type: integer
              phase:
                enum:
                - Pending
                - Running
                - Succeeded
                - Failed
                type: string
              results:
                items:
                  properties:
                    detail:
                      type: string
                    slotRef:
                      type: string
                    status:
                      enum:
                      - succeeded
                      - skipped
                      - failed
                      type: string
                    targetLvolID:
                      type: string
                  required:
                  - slotRef
                  - status
                  type: object
                type: array
              slots:
                description: The slots that were in scope when the operation started.
                items:
                  type: string
                type: array
              startedAt:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON. Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                type: string
              subphase:
                type: string
            type: object
        title: ReplicationOps
        type: object
        x-kubernetes-validations:
        - message: spec has immutable fields and cannot be removed
          rule: "!has(oldSelf.spec) || has(self.spec)"
    served: true
    storage: true
    subresources:
      status: {}
