# Generated from kubernetes/resources by `cargo run --bin davit-crds deploy/crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumes.davit.internal
spec:
  group: davit.internal
  names:
    kind: Volume
    plural: volumes
    singular: volume
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.pool
      name: Pool
      priority: 0
      type: string
    - jsonPath: .spec.size
      name: Size
      priority: 0
      type: string
    - jsonPath: .status.state
      name: State
      priority: 0
      type: string
    - jsonPath: .status.head
      name: Head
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
        description: A block device, served over NVMe-oF.
        properties:
          spec:
            properties:
              allowedHosts:
                description: >-
                  The NQNs of its clients. With none and no `attachments`, it admits the pool's
                  `allowedNodes`.
                items:
                  maxLength: 223
                  pattern: ^\s*nqn\.
                  type: string
                maxItems: 32
                type: array
              attachments:
                additionalProperties:
                  type: string
                description: "Further clients: the workers that the CSI driver has published it to, with their NQNs."
                type: object
              content:
                description: >-
                  How far a client has come with it. The CSI driver sets this, and it cannot be
                  taken back.
                enum:
                - New
                - Used
                - Formatting
                type: string
              counterpart:
                description: >-
                  The Volume in another cluster that may have the same UUID and key, as
                  `NAMESPACE/NAME`.
                maxLength: 317
                type: string
              encryption:
                description: By default a new volume is plain, and a clone is like its origin.
                type: boolean
              from:
                oneOf:
                - required:
                  - snapshot
                - required:
                  - volume
                properties:
                  snapshot:
                    type: string
                  volume:
                    type: string
                type: object
              maxSize:
                description: A bound on growth. 0 is no limit.
                minimum: 0.0
                pattern: (?i)^ *[0-9]+([.][0-9]+)? *([kmgtp]i?)?b? *$
                x-kubernetes-int-or-string: true
              minLegs:
                description: >-
                  How many legs it needs before it is first used. By default the pool's
                  `minLegs`, or else all.
                format: int32
                maximum: 3.0
                minimum: 1.0
                type: integer
              placement:
                description: Where a new volume goes. The first of these that is given and can be met counts.
                properties:
                  node:
                    description: The UUID of a storage node. The volume goes there or nowhere.
                    format: uuid
                    pattern: ^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$
                    type: string
                  preferredHost:
                    description: The name of a worker.
                    type: string
                  preferredNode:
                    format: uuid
                    pattern: ^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$
                    type: string
                type: object
              pool:
                description: The StoragePool, in this namespace.
                maxLength: 253
                minLength: 1
                type: string
              qos:
                description: Limits per second. What is left out, or 0, has none.
                properties:
                  iops:
                    format: int64
                    minimum: 0.0
                    type: integer
                  throughput:
                    properties:
                      read:
                        minimum: 0.0
                        pattern: (?i)^ *[0-9]+([.][0-9]+)? *([kmgtp]i?)?b? *$
                        x-kubernetes-int-or-string: true
                      readWrite:
                        minimum: 0.0
                        pattern: (?i)^ *[0-9]+([.][0-9]+)? *([kmgtp]i?)?b? *$
                        x-kubernetes-int-or-string: true
                      write:
                        minimum: 0.0
                        pattern: (?i)^ *[0-9]+([.][0-9]+)? *([kmgtp]i?)?b? *$
                        x-kubernetes-int-or-string: true
                    type: object
                type: object
              restore:
                description: >-
                  The BackupRestore that fills it. It is given a place, and waits for its data
                  there.
                maxLength: 253
                type: string
              secretId:
                description: >-
                  Its workers authenticate, with secrets that go with this id. The CSI driver
                  sets a new one with each first attachment.
                format: uuid
                pattern: ^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$
                type: string
              secretRequests:
                additionalProperties:
                  properties:
                    cannotAuthenticate:
                      description: The worker's kernel lacks DH-HMAC-CHAP.
                      type: boolean
                    publicKey:
                      description: The X25519 key to which the secrets must be encrypted.
                      maxLength: 64
                      type: string
                  type: object
                description: By worker. Each writes its own when it stages the volume.
                type: object
              size:
                description: Rounded up to a whole MiB. It can only grow.
                minimum: 0.0
                pattern: (?i)^ *[0-9]+([.][0-9]+)? *([kmgtp]i?)?b? *$
                x-kubernetes-int-or-string: true
              spareIds:
                description: >-
                  It takes NVMe controller ids from a spare range, so that a client can hold both
                  copies.
                type: boolean
              standby:
                description: Its paths are inaccessible. Replication sets this and the next three.
                type: boolean
              term:
                description: >-
                  How often it has swapped roles with its counterpart. If its legs know of more,
                  their role counts.
                format: int32
                minimum: 1.0
                type: integer
              uuid:
                description: By default a random one.
                format: uuid
                pattern: ^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$
                type: string
            required:
            - pool
            - size
            type: object
            x-kubernetes-validations:
            - fieldPath: .pool
              message: field is immutable
              rule: "has(oldSelf.pool) ? has(self.pool) && self.pool == oldSelf.pool : !has(self.pool)"
            - fieldPath: .uuid
              message: field is immutable
              rule: "has(oldSelf.uuid) ? has(self.uuid) && self.uuid == oldSelf.uuid : !has(self.uuid)"
            - fieldPath: .encryption
              message: field is immutable
              rule: "has(oldSelf.encryption) ? has(self.encryption) && self.encryption == oldSelf.encryption : !has(self.encryption)"
            - fieldPath: .from
              message: field is immutable
              rule: "has(oldSelf.from) ? has(self.from) && self.from == oldSelf.from : !has(self.from)"
            - fieldPath: .spareIds
              message: field is immutable
              rule: "has(oldSelf.spareIds) ? has(self.spareIds) && self.spareIds == oldSelf.spareIds : !has(self.spareIds)"
            - message: content cannot be taken back
              rule: "!has(oldSelf.content) || oldSelf.content == 'New' || has(self.content) && self.content in [oldSelf.content, 'Used']"
            - fieldPath: .restore
              message: field is immutable
              rule: "has(oldSelf.restore) ? has(self.restore) && self.restore == oldSelf.restore : !has(self.restore)"
          status:
            properties:
              allowedHosts:
                description: The clients that it admits now.
                items:
                  type: string
                type: array
              arriving:
                description: A leg that is being made, and is not one of `legs` yet.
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
              authentication:
                enum:
                - none
                - host
                - mutual
                type: string
              awaitsLegs:
                description: Present while it admits no one because it has never had its `minLegs` in sync.
                type: boolean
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
              content:
                description: As recorded on its drive, or as its origin was.
                enum:
                - New
                - Used
                - Formatting
                type: string
              encryption:
                type: boolean
              epoch:
                description: Rises with every change of head or legs.
                format: int64
                type: integer
              gaps:
                description: >-
                  The epochs that were skipped while some host could not say which it has seen,
                  oldest first.
                items:
                  description: The epochs between these two.
                  properties:
                    after:
                      format: int64
                      type: integer
                    before:
                      format: int64
                      type: integer
                    legs:
                      description: The nodes whose legs were in sync at its end.
                      items:
                        format: uuid
                        type: string
                      type: array
                  required:
                  - after
                  - before
                  - legs
                  type: object
                type: array
              handle:
                description: The CSI volume handle.
                type: string
              head:
                description: The worker that serves it.
                type: string
              leftovers:
                description: Former legs whose data is yet to be deleted.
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
              nqn:
                type: string
              observedGeneration:
                format: int64
                type: integer
              relocation:
                description: Its present or latest move.
                properties:
                  abort:
                    description: It counts until the move is `Switching`.
                    type: boolean
                  by:
                    description: Who asked for it.
                    type: string
                  from:
                    description: The storage node whose leg is given up. Without one, `to` has a leg already.
                    format: uuid
                    type: string
                  lead:
                    description: Whether `to` must become the head.
                    type: boolean
                  message:
                    description: What it waits for, or why it has failed.
                    type: string
                  phase:
                    enum:
                    - Copying
                    - Done
                    - Failed
                    - Aborted
                    - Preparing
                    - Validating
                    - Switching
                    - Undoing
                    type: string
                  since:
                    description: When the phase began.
                    format: date-time
                    type: string
                  to:
                    format: uuid
                    type: string
                required:
                - by
                - lead
                - phase
                - since
                - to
                type: object
              retiredSecret:
                description: The fingerprint of a secret between its legs, while that is being replaced.
                type: string
              sealedSecrets:
                additionalProperties:
                  properties:
                    publicKey:
                      description: That of the request.
                      type: string
                    sealed:
                      type: string
                  required:
                  - publicKey
                  - sealed
                  type: object
                description: The answers to `spec.secretRequests`.
                type: object
              secretFingerprint:
                description: That of the secrets which its clients need.
                type: string
              size:
                description: In bytes. Before the volume exists, what it takes from its pool.
                format: int64
                type: integer
              snapshots:
                description: The snapshots that every leg must have, oldest first.
                items:
                  properties:
                    epoch:
                      description: The one in which it was taken, or 0 if the volume had one leg then.
                      format: int64
                      type: integer
                    size:
                      format: int64
                      type: integer
                    uuid:
                      format: uuid
                      type: string
                  required:
                  - epoch
                  - size
                  - uuid
                  type: object
                type: array
              standby:
                description: Present while its head's paths are inaccessible because of `spec.standby`.
                type: boolean
              state:
                enum:
                - Online
                - Pending
                - Locked
                - Offline
                - Lost
                type: string
              unfinished:
                description: >-
                  Legs of an attempt to make it that a lost host cut short. They are yet to be
                  deleted.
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
              uuid:
                description: Set once the volume exists. From then on it is never made again.
                format: uuid
                type: string
            type: object
        required:
        - spec
        title: Volume
        type: object
    selectableFields:
    - jsonPath: .status.uuid
    served: true
    storage: true
    subresources:
      status: {}
