# Generated from kubernetes/resources by `cargo run --bin davit-crds deploy/crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: storagenodes.storage.simplyblock.io
spec:
  group: storage.simplyblock.io
  names:
    kind: StorageNode
    plural: storagenodes
    shortNames:
    - sn
    singular: storagenode
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.workerNode
      name: Worker
      priority: 0
      type: string
    - jsonPath: .spec.socketId
      name: Socket
      priority: 0
      type: string
    - jsonPath: .spec.nodeIndex
      name: NodeIdx
      priority: 0
      type: integer
    - jsonPath: .status.failureDomain
      name: FD
      priority: 1
      type: integer
    - jsonPath: .status.uuid
      name: UUID
      priority: 0
      type: string
    - jsonPath: .status.status
      name: Status
      priority: 0
      type: string
    - jsonPath: .status.health
      name: Health
      priority: 0
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One SPDK process on a worker, with its cores, memory and drives.
        properties:
          spec:
            properties:
              nodeIndex:
                description: Which of its socket's nodes this is, from 0.
                format: int32
                type: integer
              overrides:
                description: A copy of the worker's entry in the set's `nodeConfigs`.
                properties:
                  blockDevices:
                    description: Kernel block devices to use as drives.
                    items:
                      type: string
                    type: array
                  deviceFiles:
                    description: Files to use as drives. The agent's config must list their folder.
                    items:
                      properties:
                        path:
                          type: string
                        size:
                          description: May be left out for a file that is a Davit drive already.
                          minimum: 0.0
                          pattern: (?i)^ *[0-9]+([.][0-9]+)? *([kmgtp]i?)?b? *$
                          x-kubernetes-int-or-string: true
                      required:
                      - path
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  deviceNames:
                    description: NVMe namespaces to take, like `nvme0n1`.
                    items:
                      type: string
                    type: array
                  driveSizeRange:
                    description: Take only drives of this size, like `100G-2T`.
                    type: string
                  enableCpuTopology:
                    type: boolean
                  expand:
                    description: The nodes are additions to an active cluster.
                    type: boolean
                  failureDomain:
                    description: Workers that can fail together share a number.
                    format: int32
                    minimum: 0.0
                    type: integer
                  hugepages:
                    description: By default `auto`. In YAML, put "off" in quotes.
                    enum:
                    - auto
                    - "off"
                    - 2Mi
                    - 1Gi
                    type: string
                  journalManager:
                    properties:
                      count:
                        description: On how many drives the journal is kept. By default 3.
                        format: int32
                        type: integer
                      percentPerDevice:
                        description: The journal's share of each drive. By default 3.
                        format: int32
                        type: integer
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  pcieAllowList:
                    description: PCI addresses of drives to take.
                    items:
                      type: string
                    type: array
                  pcieDenyList:
                    description: PCI addresses of drives to leave alone.
                    items:
                      type: string
                    type: array
                  pcieModel:
                    description: Take only drives of this model.
                    type: string
                  reservedSystemCPU:
                    description: CPUs that are left to the system, like `0-1`.
                    type: string
                  skipKubeletConfiguration:
                    type: boolean
                  spdkImage:
                    description: The image of the nodes' pods.
                    type: string
                  spdkProxyImage:
                    type: string
                  spdkSystemMemory:
                    description: Replaces the memory that is computed for a node.
                    pattern: ^[0-9]+(G|GI|GB|GiB|M|MI|MB|MiB|g|gi|gb|gib|m|mi|mb|mib)?$
                    type: string
                  ubuntuHost:
                    type: boolean
                type: object
                x-kubernetes-preserve-unknown-fields: true
              socketId:
                description: The NUMA socket.
                type: string
              socketIndex:
                description: Which of its worker's nodes this is, from 0.
                format: int32
                type: integer
              storageNodeSetRef:
                description: The StorageNodeSet, in this namespace.
                type: string
              workerNode:
                description: The Kubernetes node. Only a `migrate` operation changes it.
                type: string
            required:
            - storageNodeSetRef
            - workerNode
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - fieldPath: .storageNodeSetRef
              message: field is immutable
              rule: "!has(oldSelf.storageNodeSetRef) || has(self.storageNodeSetRef) && self.storageNodeSetRef == oldSelf.storageNodeSetRef"
            - fieldPath: .socketId
              message: field is immutable
              rule: "!has(oldSelf.socketId) || has(self.socketId) && self.socketId == oldSelf.socketId"
            - fieldPath: .nodeIndex
              message: field is immutable
              rule: "!has(oldSelf.nodeIndex) || has(self.nodeIndex) && self.nodeIndex == oldSelf.nodeIndex"
            - fieldPath: .socketIndex
              message: field is immutable
              rule: "!has(oldSelf.socketIndex) || has(self.socketIndex) && self.socketIndex == oldSelf.socketIndex"
          status:
            properties:
              activeOpsRef:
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
              drives:
                description: The drives that it has taken.
                items:
                  properties:
                    address:
                      description: The PCI address at which it was last seen.
                      type: string
                    id:
                      default: ""
                      type: string
                    name:
                      default: ""
                      description: Its path, or else its serial.
                      type: string
                    size:
                      default: ""
                      type: string
                    status:
                      default: ""
                      description: "`online`, `offline`, `missing` or `failed`."
                      type: string
                  type: object
                type: array
              failureDomain:
                format: int32
                type: integer
              health:
                type: boolean
              hostname:
                type: string
              latencyMetrics:
                properties:
                  baselineMeasuredAt:
                    description: >-
                      Time is a wrapper around time.Time which supports correct marshaling to YAML
                      and JSON. Wrappers are provided for many of the factory methods that the time
                      package offers.
                    format: date-time
                    type: string
                  baselineP50NS:
                    format: int64
                    type: integer
                  baselineP99NS:
                    format: int64
                    type: integer
                  nodeUUID:
                    type: string
                required:
                - nodeUUID
                type: object
              observedGeneration:
                format: int64
                type: integer
              ports:
                properties:
                  lvol:
                    format: int32
                    type: integer
                  management:
                    type: string
                  nvmeof:
                    format: int32
                    type: integer
                  rpc:
                    format: int32
                    type: integer
                type: object
              postedAt:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON. Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                type: string
              resources:
                properties:
                  cpu:
                    format: int32
                    type: integer
                  devices:
                    type: string
                  memory:
                    type: string
                  volumes:
                    format: int32
                    type: integer
                type: object
              status:
                type: string
              transfer:
                description: Its way to another worker, until its set names that one.
                properties:
                  adopts:
                    description: Its drives were moved. Otherwise they are erased, and its legs are rebuilt.
                    type: boolean
                  arrived:
                    description: Its new agent has it.
                    type: boolean
                  from:
                    type: string
                  pcieAllowList:
                    description: Replaces its own, unless it is empty.
                    items:
                      type: string
                    type: array
                  to:
                    type: string
                required:
                - adopts
                - arrived
                - from
                - to
                type: object
              uptime:
                type: string
              uuid:
                type: string
            type: object
        title: StorageNode
        type: object
        x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-validations:
        - message: spec has immutable fields and cannot be removed
          rule: "!has(oldSelf.spec) || has(self.spec)"
        - fieldPath: .spec.workerNode
          message: field is immutable, except to a migrate operation
          rule: "!has(oldSelf.spec) || !has(self.spec) || self.spec.workerNode == oldSelf.spec.workerNode || has(oldSelf.status) && has(oldSelf.status.transfer) && self.spec.workerNode == oldSelf.status.transfer.to"
    served: true
    storage: true
    subresources:
      status: {}
