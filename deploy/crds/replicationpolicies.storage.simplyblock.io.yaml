# Generated from kubernetes/resources by `cargo run --bin davit-crds deploy/crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: replicationpolicies.storage.simplyblock.io
spec:
  group: storage.simplyblock.io
  names:
    kind: ReplicationPolicy
    plural: replicationpolicies
    shortNames:
    - repl
    singular: replicationpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.pairRef
      name: Pair
      priority: 0
      type: string
    - jsonPath: .spec.mode
      name: Mode
      priority: 0
      type: string
    - jsonPath: .spec.interval
      name: Interval
      priority: 0
      type: string
    - jsonPath: .status.ready
      name: Ready
      priority: 0
      type: boolean
    - jsonPath: .status.slotCount
      name: Slots
      priority: 0
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: How volumes are replicated over a pair.
        properties:
          spec:
            properties:
              interval:
                default: 5m
                type: string
              mode:
                default: failover
                enum:
                - failover
                - migration
                type: string
              pairRef:
                type: string
              snapshotRetention:
                default: 3
                format: int32
                minimum: 2.0
                type: integer
            required:
            - pairRef
            type: object
          status:
            properties:
              activeOpsRef:
                type: string
              backendPolicyID:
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
              observedGeneration:
                format: int64
                type: integer
              ready:
                type: boolean
              slotCount:
                format: int32
                type: integer
            type: object
        title: ReplicationPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
