# Generated from kubernetes/resources by `cargo run --bin davit-crds deploy/crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: storagebackups.storage.simplyblock.io
spec:
  group: storage.simplyblock.io
  names:
    kind: StorageBackup
    plural: storagebackups
    singular: storagebackup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      priority: 0
      type: string
    - jsonPath: .status.pvcName
      name: PVC
      priority: 0
      type: string
    - jsonPath: .status.backupID
      name: BackupID
      priority: 0
      type: string
    - jsonPath: .status.snapshotName
      name: Snapshot
      priority: 0
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    - jsonPath: .status.pvcNamespace
      name: PVC Namespace
      priority: 1
      type: string
    - jsonPath: .status.originalName
      name: Original Name
      priority: 1
      type: string
    - jsonPath: .status.createdAt
      name: Taken
      priority: 1
      type: string
    - jsonPath: .status.verifiedAt
      name: Verified
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A copy of a claim's volume in object storage.
        properties:
          spec:
            properties:
              backupID:
                description: "In place of `pvcRef`: a backup that is in the bucket already."
                maxLength: 128
                type: string
              clusterName:
                description: The StorageCluster, in this namespace.
                type: string
              deletionPolicy:
                description: >-
                  What deleting this object does to its data. By default `Delete`, and `Retain`
                  with `backupID`.
                enum:
                - Delete
                - Retain
                type: string
              pvcRef:
                description: The claim to back up.
                properties:
                  name:
                    type: string
                  namespace:
                    type: string
                required:
                - name
                type: object
              snapshotName:
                description: >-
                  By default `backup-NAME`. A snapshot that is named here stays as long as this
                  object.
                type: string
              sourceClusterUUID:
                description: The cluster in whose bucket `backupID` lies, if that is another.
                type: string
            required:
            - clusterName
            type: object
            x-kubernetes-validations:
            - fieldPath: .clusterName
              message: field is immutable
              rule: "!has(oldSelf.clusterName) || has(self.clusterName) && self.clusterName == oldSelf.clusterName"
            - fieldPath: .backupID
              message: field is immutable
              rule: "has(oldSelf.backupID) ? has(self.backupID) && self.backupID == oldSelf.backupID : !has(self.backupID)"
          status:
            properties:
              allowedHosts:
                items:
                  additionalProperties:
                    type: string
                  type: object
                type: array
              apiStatus:
                type: string
              backupID:
                type: string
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
              createdAt:
                description: >-
                  Time is a wrapper around time.Time which supports correct marshaling to YAML
                  and JSON. Wrappers are provided for many of the factory methods that the time
                  package offers.
                format: date-time
                type: string
              encryption:
                type: boolean
              fsType:
                type: string
              keyFingerprint:
                description: >-
                  A restore needs the Secret `davit-backup-key-FINGERPRINT`, or an agent's copy
                  of that key.
                type: string
              lvolID:
                type: string
              lvolName:
                type: string
              message:
                type: string
              nodeID:
                type: string
              observedGeneration:
                format: int64
                type: integer
              originalName:
                description: The name of the StorageBackup that made it.
                type: string
              phase:
                type: string
              poolName:
                type: string
              poolUUID:
                type: string
              prevBackupID:
                type: string
              pvName:
                type: string
              pvcName:
                type: string
              pvcNamespace:
                type: string
              s3ID:
                format: int64
                type: integer
              size:
                description: The size of the volume, in bytes.
                format: int64
                type: integer
              snapshotID:
                type: string
              snapshotName:
                type: string
              sourceClusterUUID:
                type: string
              store:
                description: Where the backup lies, like `s3://BUCKET`.
                type: string
              verifiedAt:
                description: When the backup was last read in full. The condition `Verified` has the outcome.
                format: date-time
                type: string
              volumeMode:
                type: string
            type: object
        required:
        - spec
        title: StorageBackup
        type: object
    served: true
    storage: true
    subresources:
      status: {}
