# Generated from kubernetes/resources by `cargo run --bin davit-crds deploy/crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: storagepools.storage.simplyblock.io
spec:
  group: storage.simplyblock.io
  names:
    kind: StoragePool
    plural: storagepools
    singular: storagepool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.status
      name: Status
      priority: 0
      type: string
    - jsonPath: .status.uuid
      name: UUID
      priority: 0
      type: string
    - jsonPath: .spec.capacityLimit
      name: Capacity
      priority: 0
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Limits and access rules for volumes, with a StorageClass.
        properties:
          spec:
            properties:
              action:
                type: string
              allowedNodes:
                description: The workers that may use the volumes. With none, all may.
                items:
                  type: string
                type: array
              capacityLimit:
                description: Bounds the sum of the volumes' sizes. 0 is no limit.
                type: string
                x-kubernetes-validations:
                - message: not a size; give bytes, or text like 512Mi or 10G
                  rule: self.matches('(?i)^ *([0-9]+([.][0-9]+)? *([kmgtp]i?)?b?)? *$')
              clusterName:
                description: The StorageCluster, in this namespace.
                type: string
              dhchap:
                default: false
                description: >-
                  Every client must prove itself by DH-HMAC-CHAP. Otherwise only workers do, if
                  their kernel can.
                type: boolean
              logicalVolumeMaxSize:
                description: Bounds each volume. 0 is no limit.
                type: string
                x-kubernetes-validations:
                - message: not a size; give bytes, or text like 512Mi or 10G
                  rule: self.matches('(?i)^ *([0-9]+([.][0-9]+)? *([kmgtp]i?)?b?)? *$')
              minLegs:
                description: >-
                  How many legs a new volume needs, unless it or its class says. By default all
                  of the stripe's.
                format: int32
                maximum: 3.0
                minimum: 1.0
                type: integer
              qos:
                description: Limits for all the pool's volumes together.
                properties:
                  iops:
                    format: int32
                    type: integer
                  throughput:
                    description: In MiB/s.
                    properties:
                      read:
                        format: int32
                        type: integer
                      readWrite:
                        format: int32
                        type: integer
                      write:
                        format: int32
                        type: integer
                    type: object
                type: object
              status:
                type: string
              storageClassParameters:
                default: {}
                description: For the pool's StorageClass. The limits are for each volume, in IOPS and MB/s.
                properties:
                  encryption:
                    default: false
                    type: boolean
                  fabric:
                    default: tcp
                    type: string
                  filesystem:
                    default: xfs
                    enum:
                    - ext4
                    - xfs
                    type: string
                  maxNamespacePerSubsys:
                    default: "1"
                    type: string
                  qosRMbytes:
                    default: "0"
                    type: string
                  qosRwIops:
                    default: "0"
                    type: string
                  qosRwMbytes:
                    default: "0"
                    type: string
                  qosWMbytes:
                    default: "0"
                    type: string
                  tune2fsReservedBlocks:
                    type: string
                type: object
            required:
            - clusterName
            type: object
            x-kubernetes-validations:
            - fieldPath: .clusterName
              message: field is immutable
              rule: "!has(oldSelf.clusterName) || has(self.clusterName) && self.clusterName == oldSelf.clusterName"
            - fieldPath: .dhchap
              message: field is immutable
              rule: "!has(oldSelf.dhchap) || has(self.dhchap) && self.dhchap == oldSelf.dhchap"
            - fieldPath: .storageClassParameters
              message: field is immutable
              rule: "!has(oldSelf.storageClassParameters) || has(self.storageClassParameters) && self.storageClassParameters == oldSelf.storageClassParameters"
          status:
            properties:
              allowedNodes:
                items:
                  type: string
                type: array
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
              qos:
                properties:
                  host:
                    type: string
                  iops:
                    format: int32
                    type: integer
                  throughput:
                    properties:
                      read:
                        format: int32
                        type: integer
                      readWrite:
                        format: int32
                        type: integer
                      write:
                        format: int32
                        type: integer
                    type: object
                type: object
              status:
                type: string
              uuid:
                type: string
            type: object
        required:
        - spec
        title: StoragePool
        type: object
    served: true
    storage: true
    subresources:
      status: {}
