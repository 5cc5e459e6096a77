# Generated from kubernetes/resources by `cargo run --bin davit-crds deploy/crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: storagenodeops.storage.simplyblock.io
spec:
  group: storage.simplyblock.io
  names:
    kind: StorageNodeOps
    plural: storagenodeops
    shortNames:
    - snops
    singular: storagenodeops
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.storageNodeRef
      name: Node
      priority: 0
      type: string
    - jsonPath: .spec.action
      name: Action
      priority: 0
      type: string
    - jsonPath: .status.phase
      name: Phase
      priority: 0
      type: string
    - jsonPath: .status.subPhase
      name: SubPhase
      priority: 0
      type: string
    - jsonPath: .status.message
      name: Message
      priority: 0
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One operation on one storage node. It runs once.
        properties:
          spec:
            properties:
              action:
                enum:
                - shutdown
                - restart
                - suspend
                - resume
                - remove
                - migrate
                - replace_drive
                type: string
              drain:
                properties:
                  systemVolumeFilterRegex:
                    description: "`remove` deletes the volumes of these names instead of moving them, but never a claim's."
                    type: string
                type: object
              drive:
                description: >-
                  The `id` of the drive that `replace_drive` gives up, from the node's
                  `status.drives`.
                format: uuid
                pattern: ^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$
                type: string
              force:
                type: boolean
              newSsdPcie:
                description: Further drives for `migrate` to take on the target.
                items:
                  type: string
                type: array
              reattachVolume:
                type: boolean
              startingDeadlineSeconds:
                description: It fails if it has not started this long after it was made. By default 600.
                format: int64
                minimum: 1.0
                type: integer
              storageNodeRef:
                description: The StorageNode, in this namespace.
                type: string
              targetWorkerNode:
                description: Where `migrate` takes the node.
                type: string
            required:
            - action
            - storageNodeRef
            type: object
            x-kubernetes-validations:
            - fieldPath: .storageNodeRef
              message: field is immutable
              rule: "!has(oldSelf.storageNodeRef) || has(self.storageNodeRef) && self.storageNodeRef == oldSelf.storageNodeRef"
            - fieldPath: .action
              message: field is immutable
              rule: "!has(oldSelf.action) || has(self.action) && self.action == oldSelf.action"
            - fieldPath: .targetWorkerNode
              message: field is immutable
              rule: "!has(oldSelf.targetWorkerNode) || has(self.targetWorkerNode) && self.targetWorkerNode == oldSelf.targetWorkerNode"
            - fieldPath: .drive
              message: field is immutable
              rule: "!has(oldSelf.drive) || has(self.drive) && self.drive == oldSelf.drive"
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
              startedAt:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON. Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                type: string
              subPhase:
                enum:
                - Validating
                - Suspending
                - Migrating
                - Verifying
                - Removing
                - Preparing
                - Restarting
                - Promoting
                type: string
              triggered:
                type: boolean
              volumesMigrated:
                format: int64
                type: integer
              volumesPending:
                format: int64
                type: integer
            type: object
        title: StorageNodeOps
        type: object
        x-kubernetes-validations:
        - message: spec has immutable fields and cannot be removed
          rule: "!has(oldSelf.spec) || has(self.spec)"
    served: true
    storage: true
    subresources:
      status: {}
