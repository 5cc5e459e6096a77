# Generated from kubernetes/resources by `cargo run --bin davit-crds deploy/crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: snapshots.davit.internal
spec:
  group: davit.internal
  names:
    kind: Snapshot
    plural: snapshots
    singular: snapshot
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.volume
      name: Volume
      priority: 0
      type: string
    - jsonPath: .status.state
      name: State
      priority: 0
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      priority: 0
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    - jsonPath: .status.uuid
      name: UUID
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A volume's content at one moment. It outlives the volume.
        properties:
          spec:
            properties:
              volume:
                description: The Volume, in this namespace.
                maxLength: 253
                minLength: 1
                type: string
            required:
            - volume
            type: object
            x-kubernetes-validations:
            - fieldPath: .volume
              message: field is immutable
              rule: "!has(oldSelf.volume) || has(self.volume) && self.volume == oldSelf.volume"
          status:
            properties:
              arriving:
                description: A further copy that is being made, once its volume is gone.
                properties:
                  failedAt:
                    description: >-
                      Set when the task has failed. The next attempt goes to another node, if there
                      is one.
                    format: date-time
                    type: string
                  failures:
                    description: How many attempts have failed in a row. Each doubles the pause before the next.
                    format: int32
                    type: integer
                  host:
                    description: The name of the worker.
                    type: string
                  message:
                    type: string
                  node:
                    description: The UUID of the storage node.
                    format: uuid
                    type: string
                  task:
                    description: The task of that worker's agent.
                    format: uuid
                    type: string
                required:
                - host
                - node
                - task
                type: object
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
              content:
                description: How far a client had come with the volume.
                enum:
                - New
                - Used
                - Formatting
                type: string
              createdAt:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON. Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                type: string
              handle:
                description: The CSI snapshot handle.
                type: string
              legs:
                items:
                  description: One copy of a volume or snapshot.
                  properties:
                    host:
                      description: The name of the worker.
                      type: string
                    morePaths:
                      description: Those of its node's further interfaces, which only clients use.
                      items:
                        properties:
                          ip:
                            type: string
                          port:
                            format: int32
                            type: integer
                          transport:
                            type: string
                        required:
                        - ip
                        - port
                        - transport
                        type: object
                      type: array
                    node:
                      description: The UUID of the storage node.
                      format: uuid
                      type: string
                    path:
                      properties:
                        ip:
                          type: string
                        port:
                          format: int32
                          type: integer
                        transport:
                          type: string
                      required:
                      - ip
                      - port
                      - transport
                      type: object
                    remaining:
                      description: The bytes that are yet to be copied to it, at most.
                      format: int64
                      type: integer
                    retryAt:
                      description: When its next resync may begin.
                      format: date-time
                      type: string
                    seat:
                      description: Its place among the legs, from 0, which gives its range of NVMe controller ids.
                      format: int32
                      type: integer
                    since:
                      description: When it last went out, unless it is in sync again.
                      format: date-time
                      type: string
                    state:
                      enum:
                      - InSync
                      - Syncing
                      - Out
                      type: string
                  required:
                  - host
                  - node
                  - state
                  type: object
                type: array
              observedGeneration:
                format: int64
                type: integer
              pool:
                description: The StoragePool of its volume.
                type: string
              size:
                description: In bytes.
                format: int64
                type: integer
              state:
                enum:
                - Online
                - Pending
                - Locked
                - Offline
                - Lost
                type: string
              uuid:
                description: Set once it is taken. From then on it is never taken again.
                format: uuid
                type: string
              volumeHandle:
                type: string
              volumeUUID:
                format: uuid
                type: string
            type: object
        required:
        - spec
        title: Snapshot
        type: object
    selectableFields:
    - jsonPath: .status.uuid
    - jsonPath: .status.volumeUUID
    served: true
    storage: true
    subresources:
      status: {}
