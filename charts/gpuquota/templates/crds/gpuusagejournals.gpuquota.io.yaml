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
          The GpuUsageJournal is the operator's record of which GpuMeter batches it has
          counted. Do not edit or delete it while the cluster has GpuMeters, or some usage
          may be counted twice.
        properties:
          spec:
            description: |-
              How far the operator has got in adding the GpuMeters' batches to the usage
              records. It adds them in periodic updates, which are called rounds.
            properties:
              counted:
                additionalProperties:
                  properties:
                    batch:
                      description: |-
                        The number of the meter's last batch that has been added to the usage
                        records.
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
                description: For each GpuMeter by name, how far the finished rounds have counted.
                type: object
              pending:
                additionalProperties:
                  format: int64
                  type: integer
                default: {}
                description: |-
                  For each GpuMeter by name, the number of the last batch that the unfinished
                  round will count. It is empty between rounds.
                type: object
              round:
                description: |-
                  When the latest round began, as a Unix time in seconds. It also identifies
                  that round, and never goes down.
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
