# Generated from crds/src by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: gpunodes.gpuquota.io
spec:
  group: gpuquota.io
  names:
    kind: GpuNode
    plural: gpunodes
    singular: gpunode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.gpuCount
      name: GPUs
      type: integer
    - jsonPath: .status.usable
      name: Usable
      type: string
    - jsonPath: .status.reserved
      name: Reserved
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A node's GPUs and what each container holds on them, as its agent reports.
        properties:
          spec:
            description: What an administrator has decided about the node's GPUs.
            properties:
              cordons:
                additionalProperties:
                  properties:
                    reason:
                      description: A note for other administrators, such as a ticket's number.
                      maxLength: 200
                      nullable: true
                      type: string
                  type: object
                description: The GPUs that take no new pods, by identity. Their running containers carry on.
                maxProperties: 64
                type: object
            type: object
          status:
            description: What the node's agent last reported.
            nullable: true
            properties:
              conditions:
                description: "Ready: whether the node has GPUs to offer, and why not."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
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
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              containers:
                description: The containers that hold GPU memory, wait for it, or have just finished.
                items:
                  properties:
                    activityUnknown:
                      description: The driver does not say whether it uses its GPUs, so it never counts as idle.
                      type: boolean
                    allocations:
                      description: Allocations granted. A change in this alone is not reported.
                      format: int64
                      type: integer
                    container:
                      description: The container's name.
                      type: string
                    deallocations:
                      description: Allocations freed. A change in this alone is not reported.
                      format: int64
                      type: integer
                    denied:
                      description: Allocations denied at the limit.
                      format: int64
                      type: integer
                    enforcement:
                      description: The strongest layer that holds it to its grant, or why none does, from evidence.
                      enum:
                      - NotManaged
                      - ReportOnly
                      - WatchdogOnly
                      - Limiter
                      - Kernel
                      - Driver
                      - NoGpuUseYet
                      type: string
                    excess:
                      description: >-
                        What it holds above its grant, and keeps until a neighbour needs it. Absent if
                        nothing.
                      nullable: true
                      properties:
                        bytes:
                          description: How far it is above its grant, over all its GPUs.
                          format: int64
                          type: integer
                        coveringLimitBytes:
                          description: A limit that would cover what it holds now, over all its GPUs.
                          format: int64
                          type: integer
                      required:
                      - bytes
                      - coveringLimitBytes
                      type: object
                    gpuFault:
                      description: What is wrong with one of its GPUs. Absent while they are healthy.
                      nullable: true
                      type: string
                    gpus:
                      default: []
                      description: The identities of its GPUs.
                      items:
                        type: string
                      type: array
                    grantedBytes:
                      description: "What it may hold now: its reservation and its loan."
                      format: int64
                      type: integer
                    hostBytes:
                      description: "Pinned host memory: counted, not limited."
                      format: int64
                      type: integer
                    idleSince:
                      description: >-
                        When it last used a GPU. Absent until it has been idle for the chart's
                        agent.idleAfter.
                      format: date-time
                      nullable: true
                      type: string
                    lastDenial:
                      description: The latest denied allocation.
                      nullable: true
                      properties:
                        askedBytes:
                          description: The size asked for.
                          format: int64
                          type: integer
                        context:
                          description: >-
                            Whether it was for a CUDA context, which a process needs before it can allocate
                            anything.
                          type: boolean
                        limitBytes:
                          description: The limit on that GPU at the time.
                          format: int64
                          type: integer
                      required:
                      - askedBytes
                      - limitBytes
                      type: object
                    lastStop:
                      description: The latest of those kills.
                      nullable: true
                      properties:
                        cause:
                          description: "OverLimit: it stayed above its grant. Reclaimed: another container needed what it held above its reservation."
                          enum:
                          - OverLimit
                          - Reclaimed
                          type: string
                        limitBytes:
                          description: Its grant there, or for Reclaimed its reservation.
                          format: int64
                          type: integer
                        usedBytes:
                          description: What it held on the GPU.
                          format: int64
                          type: integer
                      required:
                      - cause
                      - limitBytes
                      - usedBytes
                      type: object
                    layers:
                      description: Every layer that holds it.
                      items:
                        enum:
                        - Driver
                        - Kernel
                        - Limiter
                        - Watchdog
                        type: string
                      type: array
                    limitBytes:
                      description: "Its limit: the most that it may allocate up to."
                      format: int64
                      type: integer
                    namespace:
                      description: The pod's namespace.
                      type: string
                    overheadBytes:
                      description: The part of its use that no allocation accounts for, such as contexts.
                      format: int64
                      type: integer
                    peakBytes:
                      description: The most that it has held.
                      format: int64
                      type: integer
                    pod:
                      description: The pod's name.
                      type: string
                    podUid:
                      description: The pod's UID.
                      type: string
                    reservedBytes:
                      description: Its reservation, over all its GPUs.
                      format: int64
                      type: integer
                    setupFault:
                      description: GpuNotVisible or LimiterNotLoaded, from a look inside it when it last started.
                      nullable: true
                      type: string
                    stops:
                      default: 0
                      description: How often the agent has killed it, or a container of its pod that has no grant.
                      format: int64
                      type: integer
                    usedBytes:
                      description: What it holds, overhead included.
                      format: int64
                      type: integer
                    waiting:
                      description: Why it may not start yet. Absent once its memory is there.
                      nullable: true
                      type: string
                    waitingCause:
                      description: The same as one word, such as GpuMemoryBusy. Later releases may add words.
                      nullable: true
                      type: string
                  required:
                  - allocations
                  - container
                  - deallocations
                  - denied
                  - enforcement
                  - grantedBytes
                  - hostBytes
                  - limitBytes
                  - namespace
                  - overheadBytes
                  - peakBytes
                  - pod
                  - podUid
                  - reservedBytes
                  - usedBytes
                  type: object
                maxItems: 1024
                type: array
              gpuCount:
                description: How many GPUs were found.
                format: int64
                nullable: true
                type: integer
              gpus:
                description: >-
                  The GPUs that were found. Those that are skipped are named in the Ready
                  condition.
                items:
                  properties:
                    exclusive:
                      description: A pod has it to itself, so no other pod can have what is left.
                      type: boolean
                    healthy:
                      description: Whether its driver answers and reports no fault.
                      type: boolean
                    id:
                      description: The vendor's identity for the GPU, such as its UUID.
                      type: string
                    lentBytes:
                      description: What containers have borrowed beyond their reservations.
                      format: int64
                      type: integer
                    links:
                      description: The identities of the GPUs that it reaches over NVLink.
                      items:
                        type: string
                      maxItems: 64
                      type: array
                    model:
                      description: The product's name.
                      type: string
                    reservedBytes:
                      description: The sum of the reservations in force on it.
                      format: int64
                      type: integer
                    totalBytes:
                      description: Installed memory.
                      format: int64
                      type: integer
                    unavailable:
                      description: Why it takes no new pods. Absent when it does.
                      nullable: true
                      type: string
                    unmanagedBytes:
                      description: >-
                        What processes outside gpuquota's pods hold. It is not offered, and they are
                        never killed.
                      format: int64
                      type: integer
                    usableBytes:
                      description: "Installed memory less the driver's own reserve: what pods can reserve. 0 if excluded."
                      format: int64
                      type: integer
                    vendor:
                      description: The vendor, in lower case.
                      type: string
                  required:
                  - healthy
                  - id
                  - lentBytes
                  - model
                  - reservedBytes
                  - totalBytes
                  - unmanagedBytes
                  - usableBytes
                  - vendor
                  type: object
                maxItems: 64
                type: array
              limiterProblem:
                description: >-
                  Why containers on this node cannot load the limiter, where the agent can tell
                  in advance.
                nullable: true
                properties:
                  cause:
                    description: What is wrong.
                    type: string
                  fix:
                    description: What an administrator can do about it.
                    type: string
                required:
                - cause
                - fix
                type: object
              nvidia:
                description: How containers get this node's NVIDIA GPUs. Absent where it has none.
                nullable: true
                properties:
                  driverRoot:
                    description: Where the driver is on the node.
                    type: string
                  gpuAccess:
                    description: The method in use, named as in the chart's gpuAccess.
                    type: string
                  problem:
                    description: Set where containers will probably not get their GPU.
                    nullable: true
                    properties:
                      cause:
                        description: What is wrong.
                        type: string
                      fix:
                        description: What an administrator can do about it.
                        type: string
                    required:
                    - cause
                    - fix
                    type: object
                  reason:
                    description: Why the agent chose that method.
                    type: string
                required:
                - driverRoot
                - gpuAccess
                - reason
                type: object
              reserved:
                description: The sum of the reservations in force.
                maxLength: 32
                nullable: true
                x-kubernetes-int-or-string: true
              usable:
                description: The sum of the GPUs' usable memory.
                maxLength: 32
                nullable: true
                x-kubernetes-int-or-string: true
            type: object
        required:
        - spec
        title: GpuNode
        type: object
    served: true
    storage: true
    subresources:
      status: {}
