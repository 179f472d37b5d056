# Generated from crds/src by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: gpuusagerecords.gpuquota.io
spec:
  group: gpuquota.io
  names:
    kind: GpuUsageRecord
    plural: gpuusagerecords
    singular: gpuusagerecord
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A GpuUsageRecord is a copy of this namespace's ClusterGpuUsageRecord for one
          month, which the namespace's users can read. Read it with `kubectl gpuquota report`.
        properties:
          spec:
            description: |-
              The namespace's daily totals for one month, which the operator copies from
              the ClusterGpuUsageRecord.
            properties:
              gaps:
                default: []
                description: |-
                  The days of the month on which some usage was not recorded, for example
                  because a node was lost. The totals of those days may be too low.
                items:
                  format: int64
                  type: integer
                maxItems: 31
                type: array
              month:
                description: The month in UTC, such as 2027-01.
                type: string
              namespace:
                description: The namespace whose usage this record holds.
                type: string
              round:
                description: |-
                  The last of the operator's periodic updates that added to this record, as a
                  Unix time in seconds. It keeps an update from being applied twice.
                format: int64
                type: integer
              series:
                default: []
                description: |-
                  The usage, with one entry for each container of each workload, on each GPU
                  model and under each set of quotas.
                items:
                  properties:
                    container:
                      description: The container's name.
                      maxLength: 63
                      type: string
                    days:
                      description: |-
                        The daily totals in MiB-seconds, separated by spaces, each as
                        DAY:RESERVED,USED,LENT,UNMEASURED. For example, 2:61440,30720,0,0 means that
                        on the 2nd, 1Gi was reserved for a minute and half of it was used. LENT is
                        memory borrowed above the reservation, and UNMEASURED is the part of
                        RESERVED and LENT during which use could not be read.
                      type: string
                    model:
                      description: The GPU's product name.
                      maxLength: 320
                      type: string
                    quotas:
                      description: "The quotas that admitted the pod: NAMESPACE/NAME for a GpuMemoryQuota, and NAME for a cluster quota."
                      items:
                        maxLength: 320
                        type: string
                      maxItems: 8
                      type: array
                    sizing:
                      description: |-
                        The peak and sizes from which `kubectl gpuquota recommend` suggests a
                        reservation.
                      properties:
                        gpus:
                          description: How many GPUs the container had in its latest run.
                          format: int64
                          type: integer
                        limitBytes:
                          description: The container's limit in its latest run.
                          format: int64
                          type: integer
                        peakBytes:
                          description: |-
                            The most memory that any one run of the container held, summed over its
                            GPUs. The container could falsify this figure upwards, so do not bill by it.
                          format: int64
                          type: integer
                        refusedBytes:
                          description: |-
                            The size of an allocation that was denied, or 0 if the container was killed
                            without a denial. It is absent if neither has happened with the latest
                            reservation and limit.
                          format: int64
                          nullable: true
                          type: integer
                        reservedBytes:
                          description: The container's reservation in its latest run.
                          format: int64
                          type: integer
                        seconds:
                          description: How long the container's longest run lasted.
                          format: int64
                          type: integer
                      required:
                      - gpus
                      - limitBytes
                      - peakBytes
                      - reservedBytes
                      - seconds
                      type: object
                    workload:
                      description: |-
                        The workload that owns the pod, as kubectl names it, such as deployment/web.
                        If there are too many workloads, the smallest are merged under the name
                        (other).
                      maxLength: 320
                      type: string
                  required:
                  - container
                  - days
                  - model
                  - sizing
                  - workload
                  type: object
                maxItems: 200
                type: array
            required:
            - month
            - namespace
            - round
            type: object
        required:
        - spec
        title: GpuUsageRecord
        type: object
    served: true
    storage: true
