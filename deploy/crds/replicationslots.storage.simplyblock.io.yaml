# Generated from kubernetes/resources by `cargo run --bin davit-crds deploy/crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: replicationslots.storage.simplyblock.io
spec:
  group: storage.simplyblock.io
  names:
    kind: ReplicationSlot
    plural: replicationslots
    shortNames:
    - relslot
    singular: replicationslot
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.policyRef
      name: Policy
      priority: 0
      type: string
    - jsonPath: .spec.pvcRef
      name: PVC
      priority: 0
      type: string
    - jsonPath: .status.state
      name: State
      priority: 0
      type: string
    - jsonPath: .status.direction
      name: Direction
      priority: 0
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The replication of one claim.
        properties:
          spec:
            properties:
              policyRef:
                type: string
              pvcRef:
                type: string
              volumeID:
                type: string
            required:
            - policyRef
            - pvcRef
            - volumeID
            type: object
            x-kubernetes-validations:
            - fieldPath: .policyRef
              message: field is immutable
              rule: "!has(oldSelf.policyRef) || has(self.policyRef) && self.policyRef == oldSelf.policyRef"
            - fieldPath: .pvcRef
              message: field is immutable
              rule: "!has(oldSelf.pvcRef) || has(self.pvcRef) && self.pvcRef == oldSelf.pvcRef"
            - fieldPath: .volumeID
              message: field is immutable
              rule: "!has(oldSelf.volumeID) || has(self.volumeID) && self.volumeID == oldSelf.volumeID"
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
              direction:
                enum:
                - source
                - target
                type: string
              lagSeconds:
                description: >-
                  The age of that snapshot, while snapshots are being sent. It may be half a
                  minute behind.
                format: int64
                type: integer
              lastOperation:
                description: How an operation has ended on one slot.
                properties:
                  detail:
                    type: string
                  operation:
                    description: The UID of the ReplicationOps.
                    type: string
                  outcome:
                    enum:
                    - succeeded
                    - skipped
                    - failed
                    type: string
                required:
                - detail
                - operation
                - outcome
                type: object
              lastReplicatedAt:
                description: When the newest snapshot that has arrived whole was taken.
                format: date-time
                type: string
              message:
                type: string
              observedGeneration:
                format: int64
                type: integer
              shipping:
                properties:
                  base:
                    description: The newest snapshot that both copies have.
                    properties:
                      bytes:
                        description: How many bytes its last attempt sent.
                        format: int64
                        type: integer
                      content:
                        enum:
                        - New
                        - Used
                        - Formatting
                        type: string
                      number:
                        description: The number of the round that sent it.
                        format: int64
                        type: integer
                      onlyOnTarget:
                        description: >-
                          It was found on the target after the status was lost. It serves a failover, but
                          no further round.
                        type: boolean
                      takenAt:
                        description: When the snapshot was taken.
                        format: date-time
                        type: string
                    required:
                    - bytes
                    - content
                    - number
                    - takenAt
                    type: object
                  kept:
                    description: The rounds whose snapshots the target keeps, oldest first.
                    items:
                      format: int64
                      type: integer
                    type: array
                  label:
                    description: The UID of an earlier slot, whose Volumes and Snapshots this one has taken over.
                    type: string
                  primary:
                    description: The copy that serves clients.
                    properties:
                      cluster:
                        format: uuid
                        type: string
                      name:
                        type: string
                      namespace:
                        type: string
                      pool:
                        type: string
                    required:
                    - cluster
                    - name
                    - namespace
                    - pool
                    type: object
                  round:
                    description: The sending of one snapshot.
                    properties:
                      attempt:
                        format: int64
                        type: integer
                      bytes:
                        description: Set once the whole snapshot has arrived and is durable.
                        format: int64
                        type: integer
                      failure:
                        description: Why the last attempt failed.
                        type: string
                      kind:
                        enum:
                        - Full
                        - Incremental
                        - Repair
                        type: string
                      number:
                        format: int64
                        type: integer
                      offset:
                        description: >-
                          The offset up to which the snapshot has arrived and is durable. The next
                          attempt starts there.
                        format: int64
                        type: integer
                      retryAt:
                        description: When the next attempt may begin.
                        format: date-time
                        type: string
                    required:
                    - attempt
                    - kind
                    - number
                    type: object
                  serial:
                    description: The last number that a round or a copy was given.
                    format: int64
                    type: integer
                  stance:
                    description: Which side is primary, and why.
                    enum:
                    - Source
                    - FailedOver
                    - CutOver
                    type: string
                  standby:
                    description: A Volume, and where it lies.
                    properties:
                      cluster:
                        format: uuid
                        type: string
                      name:
                        type: string
                      namespace:
                        type: string
                      pool:
                        type: string
                    required:
                    - cluster
                    - name
                    - namespace
                    - pool
                    type: object
                  strayed:
                    description: The standby may differ from the base by more than what the present round writes.
                    type: boolean
                  switch:
                    description: A change of roles that a ReplicationOps has asked for.
                    properties:
                      action:
                        enum:
                        - failover
                        - failback
                        - migration
                        type: string
                      deleteSource:
                        type: boolean
                      operation:
                        description: The UID of the ReplicationOps.
                        type: string
                      stage:
                        description: In their order. A failover goes from `Repairing` to `Promoting`.
                        enum:
                        - Repairing
                        - CatchingUp
                        - Freezing
                        - Connecting
                        - Finishing
                        - Promoting
                        - Settling
                        type: string
                      troubledSince:
                        description: When this stage was first blocked.
                        format: date-time
                        type: string
                    required:
                    - action
                    - deleteSource
                    - operation
                    - stage
                    type: object
                  term:
                    description: How often the two have swapped roles.
                    format: int64
                    type: integer
                  uuid:
                    description: The UUID of both copies.
                    format: uuid
                    type: string
                required:
                - primary
                - serial
                - stance
                - strayed
                - uuid
                type: object
              sourceLvolID:
                type: string
              state:
                enum:
                - attaching
                - replicating
                - cutover_pending
                - cutover_done
                - failed_over
                - detaching
                - error
                type: string
              targetLvolID:
                type: string
              targetNQN:
                type: string
            type: object
        title: ReplicationSlot
        type: object
        x-kubernetes-validations:
        - message: spec has immutable fields and cannot be removed
          rule: "!has(oldSelf.spec) || has(self.spec)"
    served: true
    storage: true
    subresources:
      status: {}
