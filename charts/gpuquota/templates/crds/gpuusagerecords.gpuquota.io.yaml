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
          A copy of this namespace's ClusterGpuUsageRecord for one month, which the
          namespace's users can read.
        properties:
          spec:
            description: The same as in the ClusterGpuUsageRecord.
            properties:
              gaps:
                default: []
                description: >-
                  The days of the month on which some usage went unseen, so that the totals may
                  be too low.
                items:
                  format: int64
                  type: integer
                maxItems: 31
                type: array
              month:
                description: The month in UTC, such as 2027-01.
                type: string
              namespace:
                description: The namespace's name.
                type: string
              round:
                description: The last round of counting that added to it, in seconds since 1970.
                format: int64
                type: integer
              series:
                default: []
                description: One for each container of each workload, on each model of GPU.
                items:
                  properties:
                    container:
                      description: The container's name.
                      maxLength: 63
                      type: string
                    days:
                      description: >-
                        For each day of the month, DAY:RESERVED,USED,LENT,UNMEASURED in MiB-seconds.
                        Spaces part the days.
                      type: string
                    model:
                      description: The name of the GPU's model.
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
                      description: What `recommend` needs.
                      properties:
                        gpus:
                          description: The latest run's number of GPUs.
                          format: int64
                          type: integer
                        limitBytes:
                          description: The latest run's limit.
                          format: int64
                          type: integer
                        peakBytes:
                          description: >-
                            The most that one run held, over all its GPUs. The container can raise this, so
                            it is not for billing.
                          format: int64
                          type: integer
                        refusedBytes:
                          description: "Set where a run of the latest size was denied memory or killed: the size that it was refused, or 0."
                          format: int64
                          nullable: true
                          type: integer
                        reservedBytes:
                          description: The latest run's reservation.
                          format: int64
                          type: integer
                        seconds:
                          description: The length of the longest run.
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
                      description: >-
                        As kubectl names it, such as deployment/web. Small ones are merged as (other)
                        where there are too many.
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
