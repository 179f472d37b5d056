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
          Carries one node's GPU usage from its agent to the operator. Only gpuquota's
          own programs need it.
        properties:
          spec:
            description: What the agent has measured and the operator may not have counted yet.
            properties:
              batches:
                default: []
                description: Usage that is ready to be counted. A batch never changes.
                items:
                  properties:
                    entries:
                      description: The usage.
                      items:
                        properties:
                          container:
                            description: The container's name.
                            maxLength: 63
                            type: string
                          day:
                            description: The date in UTC.
                            maxLength: 16
                            type: string
                          mibSeconds:
                            description: Memory multiplied by time.
                            properties:
                              lent:
                                description: What the agent lent it above its reservation.
                                format: int64
                                type: integer
                              reserved:
                                description: The reservation, or the whole of a GPU that was held exclusively.
                                format: int64
                                type: integer
                              unmeasured:
                                description: The part of reserved and lent during which its use could not be measured.
                                format: int64
                                type: integer
                              used:
                                description: What the driver said that the container held.
                                format: int64
                                type: integer
                            required:
                            - lent
                            - reserved
                            - unmeasured
                            - used
                            type: object
                          model:
                            description: The name of the GPU's model.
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
                      description: Days on which some usage went unseen.
                      items:
                        properties:
                          day:
                            description: The date in UTC.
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
                      description: A meter's batches are numbered from 1.
                      format: int64
                      type: integer
                  required:
                  - entries
                  - number
                  type: object
                maxItems: 16
                type: array
              node:
                description: The node. It gets a new meter if its agent's state directory is lost.
                maxLength: 253
                type: string
              open:
                default: []
                description: >-
                  The namespaces whose usage was not all in a batch at that time. They have a gap
                  if the meter ends here.
                items:
                  maxLength: 63
                  type: string
                maxItems: 1024
                type: array
              published:
                description: When the agent last wrote this.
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
