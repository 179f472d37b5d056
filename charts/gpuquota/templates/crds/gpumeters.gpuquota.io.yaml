# Generated from crds/src by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: gpumeters.gpuquota.io
spec:
  group: gpuquota.io
  names:
    kind: GpuMeter
    plural: gpumeters
    singular: gpumeter
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .spec.published
      name: Published
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A GpuMeter carries one node's GPU usage from its agent to the operator, which
          adds it to the usage records. It is for gpuquota's own use. To see the usage, run
          `kubectl gpuquota report`.
        properties:
          spec:
            description: |-
              The usage that the agent has measured, and that the operator may not have
              counted yet.
            properties:
              batches:
                default: []
                description: |-
                  The usage that is ready to be counted. A batch never changes, and the agent
                  removes it once the operator has counted it.
                items:
                  properties:
                    entries:
                      description: The usage, with one entry for each day, workload, container and GPU model.
                      items:
                        properties:
                          container:
                            description: The container's name.
                            maxLength: 63
                            type: string
                          day:
                            description: The date in UTC, such as 2027-01-31.
                            maxLength: 16
                            type: string
                          mibSeconds:
                            description: The usage in MiB-seconds. For example, 1Gi for one minute is 61440.
                            properties:
                              lent:
                                description: The memory that the container borrowed above its reservation.
                                format: int64
                                type: integer
                              reserved:
                                description: |-
                                  The memory that was reserved for the container. A GPU that its pod held
                                  exclusively counts whole.
                                format: int64
                                type: integer
                              unmeasured:
                                description: |-
                                  The part of reserved and lent during which the container's use could not be
                                  measured.
                                format: int64
                                type: integer
                              used:
                                description: The memory that the container held, by the driver's count.
                                format: int64
                                type: integer
                            required:
                            - lent
                            - reserved
                            - unmeasured
                            - used
                            type: object
                          model:
                            description: The GPU's product name.
                            maxLength: 320
                            type: string
                          namespace:
                            description: The pod's namespace.
                            maxLength: 63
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
                        - day
                        - mibSeconds
                        - model
                        - namespace
                        - sizing
                        - workload
                        type: object
                      maxItems: 128
                      type: array
                    gaps:
                      default: []
                      description: The days on which some of a namespace's usage was not recorded.
                      items:
                        properties:
                          day:
                            description: The date in UTC, such as 2027-01-31.
                            maxLength: 16
                            type: string
                          namespace:
                            description: The namespace whose totals may be too low.
                            maxLength: 63
                            type: string
                        required:
                        - day
                        - namespace
                        type: object
                      maxItems: 128
                      type: array
                    number:
                      description: The batch's number. Each GpuMeter numbers its batches from 1.
                      format: int64
                      type: integer
                  required:
                  - entries
                  - number
                  type: object
                maxItems: 16
                type: array
              node:
                description: |-
                  The name of the node. A node gets a new GpuMeter if its agent's state
                  directory is lost.
                maxLength: 253
                type: string
              open:
                default: []
                description: |-
                  The namespaces that still had usage outside any batch when the agent last
                  wrote this object. If the agent never writes again, their usage records mark
                  that day as incomplete.
                items:
                  maxLength: 63
                  type: string
                maxItems: 1024
                type: array
              published:
                description: When the agent last wrote this object.
                format: date-time
                type: string
            required:
            - node
            - published
            type: object
        required:
        - spec
        title: GpuMeter
        type: object
    served: true
    storage: true
