# Generated from kubernetes/resources by `cargo run --bin davit-crds deploy/crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: storageclusters.storage.simplyblock.io
spec:
  group: storage.simplyblock.io
  names:
    kind: StorageCluster
    plural: storageclusters
    singular: storagecluster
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
    - jsonPath: .status.configured
      name: Configured
      priority: 0
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Storage nodes that serve volumes together.
        properties:
          spec:
            properties:
              action:
                description: Starts this action. `status.actionStatus` follows it.
                enum:
                - activate
                - expand
                - shutdown
                - start
                - restart
                - node-recycle
                type: string
              backup:
                properties:
                  bucket:
                    description: "`BUCKET` or `BUCKET/FOLDER`. By default `simplyblock-backup-UUID`. A missing one is made, on S3."
                    type: string
                  credentialsSecretRef:
                    description: >-
                      A Secret with the keys `access_key_id` and `secret_access_key`, and perhaps
                      `session_token` and `ca.crt`.
                    properties:
                      name:
                        type: string
                    required:
                    - name
                    type: object
                  localEndpoint:
                    description: The URL of an S3 service. By default Amazon's.
                    pattern: ^https?://[a-zA-Z0-9.-]+(:[0-9]{1,5})?(/.*)?$
                    type: string
                  localTesting:
                    type: boolean
                  region:
                    description: By default `us-east-1`.
                    type: string
                  secondaryTarget:
                    description: 0 is S3. 1 is a file system that every worker mounts at /var/lib/davit-backups.
                    format: int32
                    type: integer
                  snapshotBackups:
                    description: >-
                      Keep the snapshot of each volume's newest backup, so that the next reads only
                      what has changed. By default true.
                    type: boolean
                  withCompression:
                    description: Compress with zstd.
                    type: boolean
                required:
                - credentialsSecretRef
                type: object
              clientDataIfname:
                description: The interface for client traffic.
                type: string
              criticalThreshold:
                description: By default 90 and 190.
                properties:
                  capacity:
                    description: Used space, in percent of the capacity.
                    format: int32
                    type: integer
                  provisionedCapacity:
                    description: The sum of the volumes' sizes, in percent of the capacity. It may exceed 100.
                    format: int32
                    type: integer
                type: object
              enableFailureDomains:
                description: Every node must then state its failure domain.
                type: boolean
              enableNodeAffinity:
                description: Keep a volume's data on its own node where possible.
                type: boolean
              fabricType:
                description: "The transport: `tcp`, `rdma`, or both with a comma."
                type: string
              hashicorpVaultSettings:
                properties:
                  baseURL:
                    description: The Vault that wraps the keys of encrypted volumes.
                    pattern: ^https?://[a-zA-Z0-9.-]+(:[0-9]{1,5})?(/.*)?$
                    type: string
                type: object
              maxConcurrentWorkerRestarts:
                description: How many workers may be drained at once. By default 1.
                format: int32
                minimum: 1.0
                type: integer
              maxHugePagesSize:
                description: In spite of its name, the least memory that a node gets. A bare number is GB.
                type: string
                x-kubernetes-validations:
                - message: not a size; give bytes, or text like 512Mi or 10G
                  rule: self.matches('(?i)^ *([0-9]+([.][0-9]+)? *([kmgtp]i?)?b?)? *$')
              maxSubsystemCount:
                description: How many volumes each node may hold.
                format: int32
                maximum: 1024.0
                minimum: 1.0
                type: integer
              nodeRecycle:
                properties:
                  refreshSNodeAPI:
                    description: Replace each worker's agent while its nodes are down.
                    type: boolean
                type: object
              nvmfBasePort:
                description: The first NVMe-oF port on each worker. By default 4420.
                format: int32
                type: integer
              rebuildAfter:
                description: >-
                  How long a leg may be out before it is rebuilt on another node. By default
                  `10m`.
                pattern: ^\s*([0-9]+(\.[0-9]+)?(h|m|s)\s*)+$
                type: string
              replicationNamespaces:
                description: >-
                  The other namespaces whose ReplicationPairs may use this cluster. `*` stands
                  for all.
                items:
                  type: string
                type: array
              rpcBasePort:
                description: >-
                  The first port on each worker for SPDK's statistics by JSON-RPC. By default
                  none is opened.
                format: int32
                type: integer
              snodeApiPort:
                description: The agents' port. By default 50001.
                format: int32
                type: integer
              stripe:
                description: The counts of data and parity chunks. By default 1 and 1.
                properties:
                  dataChunks:
                    format: int32
                    type: integer
                  parityChunks:
                    format: int32
                    type: integer
                type: object
              terminationPolicy:
                description: >-
                  What deleting a node does to its drives. By default `Retain`, which keeps their
                  data.
                enum:
                - DoNotTerminate
                - Retain
                - WipeOut
                type: string
              vcpuCount:
                description: The cores of each node.
                format: int32
                minimum: 1.0
                type: integer
              volumeAutoPlacement:
                properties:
                  defaultCoolDownSeconds:
                    format: int32
                    type: integer
                  enabled:
                    type: boolean
                  evaluationInterval:
                    type: string
                  imbalanceThreshold:
                    format: int32
                    type: integer
                  iopsWeight:
                    format: double
                    type: number
                  latencyBenchmarkEnabled:
                    type: boolean
                  latencyBenchmarkInterval:
                    type: string
                  maxVolumeMigrationsPerCycle:
                    format: int32
                    type: integer
                  metricsBackend:
                    enum:
                    - controlplane
                    - prometheus
                    - uniform
                    type: string
                  migrationEnabled:
                    type: boolean
                  minHotColdDifferencePct:
                    format: int32
                    type: integer
                  prometheusURL:
                    type: string
                  storageNodeCandidateCount:
                    format: int32
                    type: integer
                  throughputWeight:
                    format: double
                    type: number
                type: object
              volumeMigrationSettings:
                properties:
                  dataRealignment:
                    properties:
                      enabled:
                        type: boolean
                      interval:
                        type: string
                      minMoves:
                        format: int32
                        minimum: 1.0
                        type: integer
                    type: object
                  enabled:
                    type: boolean
                  rebalancerImage:
                    type: string
                type: object
              warningThreshold:
                description: By default 80 and 180.
                properties:
                  capacity:
                    description: Used space, in percent of the capacity.
                    format: int32
                    type: integer
                  provisionedCapacity:
                    description: The sum of the volumes' sizes, in percent of the capacity. It may exceed 100.
                    format: int32
                    type: integer
                type: object
            required:
            - maxSubsystemCount
            - vcpuCount
            type: object
            x-kubernetes-validations:
            - fieldPath: .enableNodeAffinity
              message: field is immutable
              rule: "!has(oldSelf.enableNodeAffinity) || has(self.enableNodeAffinity) && self.enableNodeAffinity == oldSelf.enableNodeAffinity"
            - fieldPath: .stripe
              message: field is immutable
              rule: "!has(oldSelf.stripe) || has(self.stripe) && self.stripe == oldSelf.stripe"
            - fieldPath: .fabricType
              message: field is immutable
              rule: "!has(oldSelf.fabricType) || has(self.fabricType) && self.fabricType == oldSelf.fabricType"
            - fieldPath: .nvmfBasePort
              message: field is immutable
              rule: "!has(oldSelf.nvmfBasePort) || has(self.nvmfBasePort) && self.nvmfBasePort == oldSelf.nvmfBasePort"
            - fieldPath: .rpcBasePort
              message: field is immutable
              rule: "!has(oldSelf.rpcBasePort) || has(self.rpcBasePort) && self.rpcBasePort == oldSelf.rpcBasePort"
            - fieldPath: .snodeApiPort
              message: field is immutable
              rule: "!has(oldSelf.snodeApiPort) || has(self.snodeApiPort) && self.snodeApiPort == oldSelf.snodeApiPort"
            - fieldPath: .hashicorpVaultSettings
              message: field is immutable
              rule: "!has(oldSelf.hashicorpVaultSettings) || has(self.hashicorpVaultSettings) && self.hashicorpVaultSettings == oldSelf.hashicorpVaultSettings"
            - fieldPath: .enableFailureDomains
              message: field is immutable
              rule: "!has(oldSelf.enableFailureDomains) || has(self.enableFailureDomains) && self.enableFailureDomains == oldSelf.enableFailureDomains"
          status:
            properties:
              actionStatus:
                properties:
                  action:
                    type: string
                  message:
                    type: string
                  nodeUUID:
                    type: string
                  observedGeneration:
                    format: int64
                    type: integer
                  specDigest:
                    description: Tells an action that is asked for again from an edit of another field.
                    type: string
                  state:
                    type: string
                  subPhase:
                    enum:
                    - Validating
                    - Suspending
                    - Migrating
                    - Verifying
                    - Removing
                    type: string
                  triggered:
                    type: boolean
                  updatedAt:
                    description: When its present step began, or when it ended.
                    format: date-time
                    type: string
                  volumesMigrated:
                    format: int64
                    type: integer
                  volumesPending:
                    format: int64
                    type: integer
                type: object
              clusterName:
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
              configured:
                type: boolean
              countedMoves:
                description: >-
                  The latest migrations that have raised `volumeMoveGeneration`, so that none
                  does it twice.
                items:
                  type: string
                type: array
              created:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON. Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                type: string
              erasureCodingScheme:
                type: string
              faultTolerance:
                description: How many more nodes may be lost now without taking a volume away.
                format: int32
                type: integer
              lastDataRealignmentAt:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON. Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                type: string
              lastUpdated:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON. Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                type: string
              maxConcurrentWorkerRestarts:
                format: int32
                type: integer
              maxFaultTolerance:
                format: int32
                type: integer
              mgmtNodes:
                format: int32
                type: integer
              nodeRecycleStatus:
                properties:
                  nodePhase:
                    type: string
                  pendingNodes:
                    items:
                      type: string
                    type: array
                  phaseTriggered:
                    type: boolean
                  processedNodes:
                    items:
                      type: string
                    type: array
                type: object
              nqn:
                type: string
              observedGeneration:
                format: int64
                type: integer
              phase:
                type: string
              realignedGeneration:
                format: int64
                type: integer
              rebalancing:
                type: boolean
              rebalancingMetrics:
                properties:
                  avgDeviationPct:
                    format: double
                    type: number
                  coolestNodeUUID:
                    type: string
                  hottestNodeUUID:
                    type: string
                  imbalancePercent:
                    format: double
                    type: number
                  lastEvaluatedAt:
                    description: >-
                      Time is a wrapper around time.Time which supports correct marshaling to YAML
                      and JSON. Wrappers are provided for many of the factory methods that the time
                      package offers.
                    format: date-time
                    type: string
                  lastMigrationAt:
                    description: >-
                      Time is a wrapper around time.Time which supports correct marshaling to YAML
                      and JSON. Wrappers are provided for many of the factory methods that the time
                      package offers.
                    format: date-time
                    type: string
                  maxDeviationPct:
                    format: double
                    type: number
                  nodeMetrics:
                    items:
                      properties:
                        lastUpdated:
                          description: >-
                            Time is a wrapper around time.Time which supports correct marshaling to YAML
                            and JSON. Wrappers are provided for many of the factory methods that the time
                            package offers.
                          format: date-time
                          type: string
                        latencyDeviationPct:
                          format: double
                          type: number
                        nodeUUID:
                          type: string
                        volumeCount:
                          format: int64
                          type: integer
                      required:
                      - lastUpdated
                      - latencyDeviationPct
                      - nodeUUID
                      - volumeCount
                      type: object
                    type: array
                required:
                - avgDeviationPct
                - coolestNodeUUID
                - hottestNodeUUID
                - imbalancePercent
                - maxDeviationPct
                type: object
              status:
                type: string
              storageNodes:
                format: int32
                type: integer
              subPhase:
                type: string
              uuid:
                type: string
              volumeMoveGeneration:
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: StorageCluster
        type: object
    served: true
    storage: true
    subresources:
      status: {}
