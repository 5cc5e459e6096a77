# Generated from kubernetes/resources by `cargo run --bin davit-crds deploy/crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tasks.storage.simplyblock.io
spec:
  group: storage.simplyblock.io
  names:
    kind: Task
    plural: tasks
    singular: task
  scope: Namespaced
  versions:
  - additionalPrinterColumns: []
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A view of a cluster's background work.
        properties:
          spec:
            properties:
              clusterName:
                description: The StorageCluster, in this namespace.
                type: string
              subtasks:
                type: boolean
              taskID:
                description: Show this task alone.
                type: string
            required:
            - clusterName
            type: object
          status:
            properties:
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
              tasks:
                items:
                  properties:
                    canceled:
                      type: boolean
                    parentTask:
                      type: string
                    retried:
                      format: int32
                      type: integer
                    startedAt:
                      description: >-
                        Time is a wrapper around time.Time which supports correct marshaling to YAML
                        and JSON. Wrappers are provided for many of the factory methods that the time
                        package offers.
                      format: date-time
                      type: string
                    taskResult:
                      type: string
                    taskStatus:
                      type: string
                    taskType:
                      type: string
                    uuid:
                      type: string
                  type: object
                type: array
            type: object
        required:
        - spec
        title: Task
        type: object
    served: true
    storage: true
    subresources:
      status: {}
