# Generated from kubernetes/resources by `cargo run --bin davit-crds deploy/crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: replicationpairs.storage.simplyblock.io
spec:
  group: storage.simplyblock.io
  names:
    kind: ReplicationPair
    plural: replicationpairs
    shortNames:
    - relpair
    singular: replicationpair
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.sourceCluster
      name: Source
      priority: 0
      type: string
    - jsonPath: .spec.targetCluster
      name: Target
      priority: 0
      type: string
    - jsonPath: .status.ready
      name: Ready
      priority: 0
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A cluster, and the one that it replicates to.
        properties:
          spec:
            properties:
              sourceCluster:
                type: string
              targetCluster:
                type: string
            required:
            - sourceCluster
            - targetCluster
            type: object
            x-kubernetes-validations:
            - fieldPath: .targetCluster
              message: field is immutable
              rule: "!has(oldSelf.targetCluster) || has(self.targetCluster) && self.targetCluster == oldSelf.targetCluster"
          status:
            properties:
              activeOpsRef:
                type: string
              backendTargetID:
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
              ready:
                type: boolean
            type: object
        title: ReplicationPair
        type: object
        x-kubernetes-validations:
        - message: spec has immutable fields and cannot be removed
          rule: "!has(oldSelf.spec) || has(self.spec)"
    served: true
    storage: true
    subresources:
      status: {}
