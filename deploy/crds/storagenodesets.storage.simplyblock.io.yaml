# Generated from kubernetes/resources by `cargo run --bin davit-crds deploy/crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: storagenodesets.storage.simplyblock.io
spec:
  group: storage.simplyblock.io
  names:
    kind: StorageNodeSet
    plural: storagenodesets
    singular: storagenodeset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.totalNodes
      name: Total
      priority: 0
      type: integer
    - jsonPath: .status.onlineNodes
      name: Online
      priority: 0
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    - jsonPath: .status.offlineNodes
      name: Offline
      priority: 1
      type: integer
    - jsonPath: .status.suspendedNodes
      name: Suspended
      priority: 1
      type: integer
    - jsonPath: .status.creatingNodes
      name: Creating
      priority: 1
      type: integer
    - jsonPath: .status.removedNodes
      name: Removed
      priority: 1
      type: integer
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Workers that give their drives to a cluster.
        properties:
          spec:
            properties:
              blockDevices:
                description: Kernel block devices to use as drives.
                items:
                  type: string
                type: array
              clusterImage:
                description: The image of the agents. By default the ControlPlane's.
                type: string
              clusterName:
                description: The StorageCluster, in this namespace.
                type: string
              containerResources:
                description: ResourceRequirements describes the compute resource requirements.
                properties:
                  claims:
                    description: >-
                      Claims lists the names of resources, defined in spec.resourceClaims, that are
                      used by this container. This is an alpha field and requires enabling the
                      DynamicResourceAllocation feature gate. This field is immutable. It can only be set for
                      containers.
                    items:
                      description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                      properties:
                        name:
                          description: >-
                            Name must match the name of one entry in pod.spec.resourceClaims of the Pod
                            where this field is used. It makes that resource available inside a container.
                          type: string
                        request:
                          description: >-
                            Request is the name chosen for a request in the referenced claim. If empty,
                            everything from the claim is made available, otherwise only the result of this
                            request.
                          type: string
                      required:
                      - name
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  limits:
                    additionalProperties:
                      description: "Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors. The serialization format is: ``` <quantity> ::= <signedNumber><suffix> (Note that <suffix> may be empty, from the \"\" case in <decimalSI>.) <digit> ::= 0 | 1 | ... | 9 <digits> ::= <digit> | <digit><digits> <number> ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign> ::= \"+\" | \"-\" <signedNumber> ::= <number> | <sign><number> <suffix> ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI> ::= Ki | Mi | Gi | Ti | Pi | Ei (International System of units; See: http://physics.nist.gov/cuu/Units/binary.html) <decimalSI> ::= m | \"\" | k | M | G | T | P | E (Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.) <decimalExponent> ::= \"e\" <signedNumber> | \"E\" <signedNumber> ``` No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities. When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized. Before serializing, Quantity will be put in \"canonical form\". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that: - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible. The sign will be omitted unless the number is negative. Examples: - 1.5 will be serialized as \"1500m\" - 1.5Gi will be serialized as \"1536Mi\" Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise. Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.) This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation."
                      x-kubernetes-int-or-string: true
                    description: "Limits describes the maximum amount of compute resources allowed. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                    type: object
                  requests:
                    additionalProperties:
                      description: "Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors. The serialization format is: ``` <quantity> ::= <signedNumber><suffix> (Note that <suffix> may be empty, from the \"\" case in <decimalSI>.) <digit> ::= 0 | 1 | ... | 9 <digits> ::= <digit> | <digit><digits> <number> ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign> ::= \"+\" | \"-\" <signedNumber> ::= <number> | <sign><number> <suffix> ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI> ::= Ki | Mi | Gi | Ti | Pi | Ei (International System of units; See: http://physics.nist.gov/cuu/Units/binary.html) <decimalSI> ::= m | \"\" | k | M | G | T | P | E (Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.) <decimalExponent> ::= \"e\" <signedNumber> | \"E\" <signedNumber> ``` No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities. When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized. Before serializing, Quantity will be put in \"canonical form\". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that: - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible. The sign will be omitted unless the number is negative. Examples: - 1.5 will be serialized as \"1500m\" - 1.5Gi will be serialized as \"1536Mi\" Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise. Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.) This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation."
                      x-kubernetes-int-or-string: true
                    description: "Requests describes the minimum amount of compute resources required. If Requests is omitted for a container, it defaults to Limits if that is explicitly specified, otherwise to an implementation-defined value. Requests cannot exceed Limits. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                    type: object
                type: object
                x-kubernetes-preserve-unknown-fields: true
              dataIfname:
                description: The interfaces for data.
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
              enableJournalDevice:
                description: Give the smallest drive to the journal alone.
                type: boolean
              expand:
                description: The nodes are additions to an active cluster.
                type: boolean
              forceFormat4K:
                description: Format empty drives with blocks of 4 KiB where they allow it.
                type: boolean
              hugepages:
                description: By default `auto`. In YAML, put "off" in quotes.
                enum:
                - auto
                - "off"
                - 2Mi
                - 1Gi
                type: string
              imagePullPolicy:
                enum:
                - Always
                - Never
                - IfNotPresent
                type: string
              initContainerResources:
                description: ResourceRequirements describes the compute resource requirements.
                properties:
                  claims:
                    description: >-
                      Claims lists the names of resources, defined in spec.resourceClaims, that are
                      used by this container. This is an alpha field and requires enabling the
                      DynamicResourceAllocation feature gate. This field is immutable. It can only be set for
                      containers.
                    items:
                      description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                      properties:
                        name:
                          description: >-
                            Name must match the name of one entry in pod.spec.resourceClaims of the Pod
                            where this field is used. It makes that resource available inside a container.
                          type: string
                        request:
                          description: >-
                            Request is the name chosen for a request in the referenced claim. If empty,
                            everything from the claim is made available, otherwise only the result of this
                            request.
                          type: string
                      required:
                      - name
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  limits:
                    additionalProperties:
                      description: "Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors. The serialization format is: ``` <quantity> ::= <signedNumber><suffix> (Note that <suffix> may be empty, from the \"\" case in <decimalSI>.) <digit> ::= 0 | 1 | ... | 9 <digits> ::= <digit> | <digit><digits> <number> ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign> ::= \"+\" | \"-\" <signedNumber> ::= <number> | <sign><number> <suffix> ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI> ::= Ki | Mi | Gi | Ti | Pi | Ei (International System of units; See: http://physics.nist.gov/cuu/Units/binary.html) <decimalSI> ::= m | \"\" | k | M | G | T | P | E (Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.) <decimalExponent> ::= \"e\" <signedNumber> | \"E\" <signedNumber> ``` No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities. When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized. Before serializing, Quantity will be put in \"canonical form\". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that: - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible. The sign will be omitted unless the number is negative. Examples: - 1.5 will be serialized as \"1500m\" - 1.5Gi will be serialized as \"1536Mi\" Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise. Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.) This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation."
                      x-kubernetes-int-or-string: true
                    description: "Limits describes the maximum amount of compute resources allowed. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                    type: object
                  requests:
                    additionalProperties:
                      description: "Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors. The serialization format is: ``` <quantity> ::= <signedNumber><suffix> (Note that <suffix> may be empty, from the \"\" case in <decimalSI>.) <digit> ::= 0 | 1 | ... | 9 <digits> ::= <digit> | <digit><digits> <number> ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign> ::= \"+\" | \"-\" <signedNumber> ::= <number> | <sign><number> <suffix> ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI> ::= Ki | Mi | Gi | Ti | Pi | Ei (International System of units; See: http://physics.nist.gov/cuu/Units/binary.html) <decimalSI> ::= m | \"\" | k | M | G | T | P | E (Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.) <decimalExponent> ::= \"e\" <signedNumber> | \"E\" <signedNumber> ``` No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities. When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized. Before serializing, Quantity will be put in \"canonical form\". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that: - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible. The sign will be omitted unless the number is negative. Examples: - 1.5 will be serialized as \"1500m\" - 1.5Gi will be serialized as \"1536Mi\" Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise. Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.) This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation."
                      x-kubernetes-int-or-string: true
                    description: "Requests describes the minimum amount of compute resources required. If Requests is omitted for a container, it defaults to Limits if that is explicitly specified, otherwise to an implementation-defined value. Requests cannot exceed Limits. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                    type: object
                type: object
                x-kubernetes-preserve-unknown-fields: true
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
              maxParallelNodeAdds:
                default: 1
                description: How many workers are added at once.
                format: int32
                minimum: 1.0
                type: integer
              mgmtIfname:
                description: The management interface.
                type: string
              nodeConfigs:
                additionalProperties:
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
                description: Settings for single workers. What is left out comes from the set.
                maxProperties: 200
                type: object
              nodeFailureDomains:
                additionalProperties:
                  format: int32
                  minimum: 0.0
                  type: integer
                description: The failure domain of each worker.
                type: object
              nodesPerSocket:
                description: By default 1.
                format: int32
                type: integer
              openShiftCluster:
                type: boolean
              openShiftMachineConfigPool:
                type: string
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
              socketsToUse:
                description: The NUMA sockets that get nodes. By default `["0"]`.
                items:
                  type: string
                type: array
              spdkImage:
                description: The image of the nodes' pods.
                type: string
              spdkProxyImage:
                type: string
              spdkSystemMemory:
                description: Replaces the memory that is computed for a node.
                pattern: ^[0-9]+(G|GI|GB|GiB|M|MI|MB|MiB|g|gi|gb|gib|m|mi|mb|mib)?$
                type: string
              tolerations:
                items:
                  description: >-
                    The pod this Toleration is attached to tolerates any taint that matches the
                    triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: >-
                        Effect indicates the taint effect to match. Empty means match all taint
                        effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: >-
                        Key is the taint key that the toleration applies to. Empty means match all
                        taint keys. If the key is empty, operator must be Exists; this combination means to
                        match all values and all keys.
                      type: string
                    operator:
                      description: >-
                        Operator represents a key's relationship to the value. Valid operators are
                        Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                        that a pod can tolerate all taints of a particular category.
                      type: string
                    tolerationSeconds:
                      description: >-
                        TolerationSeconds represents the period of time the toleration (which must be
                        of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                        default, it is not set, which means tolerate the taint forever (do not evict). Zero
                        and negative values will be treated as 0 (evict immediately) by the system.
                      format: int64
                      type: integer
                    value:
                      description: >-
                        Value is the taint value the toleration matches to. If the operator is Exists,
                        the value should be empty, otherwise just a regular string.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              ubuntuHost:
                type: boolean
              workerNodes:
                description: The Kubernetes nodes that store data.
                items:
                  type: string
                maxItems: 200
                type: array
                x-kubernetes-list-type: set
            required:
            - clusterName
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - fieldPath: .clusterName
              message: field is immutable
              rule: "!has(oldSelf.clusterName) || has(self.clusterName) && self.clusterName == oldSelf.clusterName"
            - fieldPath: .mgmtIfname
              message: field is immutable
              rule: "!has(oldSelf.mgmtIfname) || has(self.mgmtIfname) && self.mgmtIfname == oldSelf.mgmtIfname"
            - fieldPath: .enableJournalDevice
              message: field is immutable
              rule: "!has(oldSelf.enableJournalDevice) || has(self.enableJournalDevice) && self.enableJournalDevice == oldSelf.enableJournalDevice"
            - fieldPath: .nodesPerSocket
              message: field is immutable
              rule: "!has(oldSelf.nodesPerSocket) || has(self.nodesPerSocket) && self.nodesPerSocket == oldSelf.nodesPerSocket"
            - fieldPath: .forceFormat4K
              message: field is immutable
              rule: "!has(oldSelf.forceFormat4K) || has(self.forceFormat4K) && self.forceFormat4K == oldSelf.forceFormat4K"
            - message: every key of nodeConfigs must be in workerNodes
              rule: "!has(self.nodeConfigs) || self.nodeConfigs.all(worker, has(self.workerNodes) && worker in self.workerNodes)"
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
              creatingNodes:
                format: int64
                type: integer
              drainCoordination:
                items:
                  properties:
                    activeNodeUUID:
                      type: string
                    hostname:
                      type: string
                    message:
                      type: string
                    phase:
                      enum:
                      - detected
                      - shutdown_called
                      - draining
                      - restart_called
                      - complete
                      - failed
                      type: string
                    startedAt:
                      description: When the drain began.
                      format: date-time
                      type: string
                  required:
                  - hostname
                  - phase
                  - startedAt
                  type: object
                type: array
              latencyMetrics:
                items:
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
                type: array
              nodes:
                items:
                  properties:
                    cpu:
                      format: int32
                      type: integer
                    devices:
                      type: string
                    failureDomain:
                      format: int32
                      type: integer
                    health:
                      type: boolean
                    hostname:
                      type: string
                    lvolPort:
                      format: int32
                      type: integer
                    memory:
                      type: string
                    mgmtIp:
                      type: string
                    nvmfPort:
                      format: int32
                      type: integer
                    postedAt:
                      description: >-
                        Time is a wrapper around time.Time which supports correct marshaling to YAML
                        and JSON. Wrappers are provided for many of the factory methods that the time
                        package offers.
                      format: date-time
                      type: string
                    rpcPort:
                      format: int32
                      type: integer
                    status:
                      type: string
                    uptime:
                      type: string
                    uuid:
                      type: string
                    volumes:
                      format: int32
                      type: integer
                  type: object
                type: array
              observedGeneration:
                format: int64
                type: integer
              offlineNodes:
                format: int64
                type: integer
              onlineNodes:
                format: int64
                type: integer
              pendingNodeAdds:
                additionalProperties:
                  description: >-
                    Time is a wrapper around time.Time which supports correct marshaling to YAML
                    and JSON. Wrappers are provided for many of the factory methods that the time
                    package offers.
                  format: date-time
                  type: string
                type: object
              removedNodes:
                format: int64
                type: integer
              schedulingFailedWorkers:
                additionalProperties:
                  type: boolean
                type: object
              suspendedNodes:
                format: int64
                type: integer
              totalNodes:
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: StorageNodeSet
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
