# Generated from kubernetes/resources by `cargo run --bin davit-crds deploy/crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumemigrations.storage.simplyblock.io
spec:
  group: storage.simplyblock.io
  names:
    kind: VolumeMigration
    plural: volumemigrations
    shortNames:
    - vmig
    singular: volumemigration
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.pvName
      name: PV
      priority: 0
      type: string
    - jsonPath: .spec.targetNodeUUID
      name: Target Node
      priority: 0
      type: string
    - jsonPath: .status.phase
      name: Phase
      priority: 0
      type: string
    - jsonPath: .status.memberCount
      name: Volumes
      priority: 1
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A move of one volume to another storage node.
        properties:
          spec:
            properties:
              abort:
                type: boolean
              pvName:
                description: The PersistentVolume, or `volume/NAME` for a Volume in this namespace.
                minLength: 1
                type: string
              startingDeadlineSeconds:
                description: It fails if it has not started this long after it was made. By default 600.
                format: int64
                minimum: 1.0
                type: integer
              targetNodeUUID:
                minLength: 1
                type: string
            required:
            - pvName
            - targetNodeUUID
            type: object
            x-kubernetes-validations:
            - fieldPath: .pvName
              message: field is immutable
              rule: "!has(oldSelf.pvName) || has(self.pvName) && self.pvName == oldSelf.pvName"
            - fieldPath: .targetNodeUUID
              message: field is immutable
              rule: "!has(oldSelf.targetNodeUUID) || has(self.targetNodeUUID) && self.targetNodeUUID == oldSelf.targetNodeUUID"
          status:
            properties:
              clusterUUID:
                type: string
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
              connections:
                items:
                  properties:
                    ctrlLossTmo:
                      format: int64
                      type: integer
                    fastIOFailTmo:
                      format: int64
                      type: integer
                    ip:
                      type: string
                    keepAliveTmo:
                      format: int64
                      type: integer
                    nqn:
                      type: string
                    nrIoQueues:
                      format: int64
                      type: integer
                    port:
                      format: int64
                      type: integer
                    reconnectDelay:
                      format: int64
                      type: integer
                    transport:
                      type: string
                  required:
                  - ip
                  - nqn
                  - port
                  - transport
                  type: object
                type: array
              deferredSince:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON. Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                type: string
              errorMessage:
                type: string
              memberCount:
                format: int64
                type: integer
              migrationUUID:
                type: string
              observedGeneration:
                format: int64
                type: integer
              phase:
                enum:
                - Pending
                - Validating
                - Running
                - Completed
                - Failed
                - Aborted
                type: string
              poolUUID:
                type: string
              sourceNodeUUID:
                type: string
              startedAt:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON. Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                type: string
              subsystemNQN:
                type: string
              validationJobs:
                items:
                  properties:
                    jobName:
                      type: string
                    node:
                      type: string
                    succeeded:
                      type: boolean
                  required:
                  - jobName
                  - node
                  type: object
                type: array
              volumeUUID:
                type: string
            type: object
        title: VolumeMigration
        type: object
        x-kubernetes-validations:
        - message: spec has immutable fields and cannot be removed
          rule: "!has(oldSelf.spec) || has(self.spec)"
    served: true
    storage: true
    subresources:
      status: {}
