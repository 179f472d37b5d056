# Generated from crds/src by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: gpuusagejournals.gpuquota.io
spec:
  group: gpuquota.io
  names:
    kind: GpuUsageJournal
    plural: gpuusagejournals
    singular: gpuusagejournal
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Keeps the operator from counting any GPU usage twice. Do not edit or delete it
          while the cluster has GpuMeters.
        properties:
          spec:
            description: How far the operator has counted.
            properties:
              counted:
                additionalProperties:
                  properties:
                    batch:
                      description: The number of its last batch that is in the records.
                      format: int64
                      type: integer
                    round:
                      description: The round that counted that batch.
                      format: int64
                      type: integer
                  required:
                  - batch
                  - round
                  type: object
                default: {}
                description: By meter, what finished rounds have counted.
                type: object
              pending:
                additionalProperties:
                  format: int64
                  type: integer
                default: {}
                description: By meter, the last batch of a round that has not finished.
                type: object
              round:
                description: >-
                  When the latest round of counting began, in seconds since 1970. It never goes
                  down.
                format: int64
                type: integer
            required:
            - round
            type: object
        required:
        - spec
        title: GpuUsageJournal
        type: object
    served: true
    storage: true
