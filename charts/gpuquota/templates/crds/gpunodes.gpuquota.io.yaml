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
        description: >-
          A GpuNode shows one node's GPUs, and what each container reserves and uses on
          them. It has the name of its node, and gpuquota's agent on that node writes its
          status.
        properties:
          spec:
            description: An administrator's settings for the node's GPUs.
            properties:
              cordons:
                additionalProperties:
                  properties:
                    reason:
                      description: |-
                        Why the GPU is cordoned, such as a ticket number. It is only a note for
                        other administrators.
                      maxLength: 200
                      nullable: true
                      type: string
                  type: object
                description: |-
                  The cordoned GPUs, which take no new pods while their running containers
                  carry on. Each key is a GPU's id from status.gpus, in full or as `kubectl
                  gpuquota nodes` shortens it. `kubectl gpuquota cordon` and `uncordon` edit
                  this map.
                maxProperties: 64
                type: object
            type: object
          status:
            description: What the node's agent last reported.
            nullable: true
            properties:
              conditions:
                description: |-
                  Ready is True while at least one GPU takes new pods, and its message says
                  why any others do not. It is Unknown while the operator gets no heartbeat
                  from the agent, and the rest of the status is then out of date.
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
                      description: |-
                        True if the driver does not say whether the container uses its GPUs. Such a
                        container never counts as idle.
                      type: boolean
                    allocations:
                      description: |-
                        How many allocations the container has made. A change in this count alone
                        causes no new report, so it can lag.
                      format: int64
                      type: integer
                    container:
                      description: The container's name.
                      type: string
                    deallocations:
                      description: |-
                        How many allocations the container has freed. A change in this count alone
                        causes no new report, so it can lag.
                      format: int64
                      type: integer
                    denied:
                      description: |-
                        How many allocations gpuquota has denied, because they would have passed the
                        container's limit or the GPU had no memory to spare for them. The program
                        gets an out-of-memory error for each.
                      format: int64
                      type: integer
                    enforcement:
                      description: |-
                        The strongest mechanism that the agent has seen holding the container to
                        grantedBytes. Driver, Kernel and Limiter stop an allocation, while
                        WatchdogOnly means that the container is killed afterwards. Nothing holds a
                        container that is ReportOnly or NotManaged, and NoGpuUseYet means that it is
                        too early to tell.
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
                      description: |-
                        Memory that the driver took by itself, and that puts the container above its
                        grant. The container may keep it until another container on the GPU needs
                        it. It is absent if there is none, or if there is more than the chart value
                        agent.excessAllowance tolerates.
                      nullable: true
                      properties:
                        bytes:
                          description: How far the container is above its grant, summed over its GPUs.
                          format: int64
                          type: integer
                        coveringLimitBytes:
                          description: A limit that would cover what the container holds now, summed over its GPUs.
                          format: int64
                          type: integer
                      required:
                      - bytes
                      - coveringLimitBytes
                      type: object
                    gpuFault:
                      description: |-
                        What is wrong with one of the container's GPUs. It is absent while they are
                        all healthy.
                      nullable: true
                      type: string
                    gpus:
                      default: []
                      description: The ids of the container's GPUs, as in status.gpus.
                      items:
                        type: string
                      type: array
                    grantedBytes:
                      description: |-
                        The container's grant, which is the memory that it may hold now: its
                        reservation plus what it has borrowed.
                      format: int64
                      type: integer
                    hostBytes:
                      description: |-
                        The pinned host memory that the container holds. gpuquota counts it, but
                        does not limit it.
                      format: int64
                      type: integer
                    idleSince:
                      description: |-
                        When the container last used a GPU. It is absent until the container has
                        been idle for as long as the chart value agent.idleAfter, which is 5m by
                        default.
                      format: date-time
                      nullable: true
                      type: string
                    lastDenial:
                      description: The latest denied allocation.
                      nullable: true
                      properties:
                        askedBytes:
                          description: The size of the allocation that was denied.
                          format: int64
                          type: integer
                        context:
                          description: |-
                            True if the memory was for a CUDA context, which a process needs before it
                            can allocate anything.
                          type: boolean
                        limitBytes:
                          description: |-
                            The container's grant on that GPU at the time. This is less than its limit
                            if it could not borrow enough.
                          format: int64
                          type: integer
                      required:
                      - askedBytes
                      - limitBytes
                      type: object
                    lastStop:
                      description: The latest of the kills that stops counts.
                      nullable: true
                      properties:
                        cause:
                          description: |-
                            Why the container was killed. OverLimit means that it stayed above its
                            grant. Reclaimed means that another container needed the memory that it held
                            above its reservation.
                          enum:
                          - OverLimit
                          - Reclaimed
                          type: string
                        limitBytes:
                          description: |-
                            The size that the container was above on that GPU: its grant for OverLimit,
                            or its reservation for Reclaimed.
                          format: int64
                          type: integer
                        usedBytes:
                          description: The memory that the container held on the GPU concerned when it was killed.
                          format: int64
                          type: integer
                      required:
                      - cause
                      - limitBytes
                      - usedBytes
                      type: object
                    layers:
                      description: |-
                        Every mechanism that holds the container to grantedBytes. Driver and Kernel
                        are cgroup limits, Limiter is the library that gpuquota preloads into the
                        container, and Watchdog is the agent, which kills a container that stays
                        above its grant.
                      items:
                        enum:
                        - Driver
                        - Kernel
                        - Limiter
                        - Watchdog
                        type: string
                      type: array
                    limitBytes:
                      description: |-
                        The container's limit: the most that it can be granted, summed over its
                        GPUs. It equals the reservation unless the annotation
                        limit.gpuquota.io/CONTAINER sets it.
                      format: int64
                      type: integer
                    namespace:
                      description: The pod's namespace.
                      type: string
                    overheadBytes:
                      description: |-
                        The part of usedBytes that no allocation accounts for, such as the CUDA
                        context that the driver makes for each process.
                      format: int64
                      type: integer
                    peakBytes:
                      description: The most GPU memory that the container has held.
                      format: int64
                      type: integer
                    pod:
                      description: The pod's name.
                      type: string
                    podUid:
                      description: The pod's UID.
                      type: string
                    reservedBytes:
                      description: |-
                        The container's reservation: the memory that is set aside for it, summed
                        over its GPUs.
                      format: int64
                      type: integer
                    setupFault:
                      description: |-
                        A problem that the agent found inside the container after it last started.
                        GpuNotVisible means that its GPU's device node is missing. LimiterNotLoaded
                        means that its programs did not load gpuquota's library.
                      nullable: true
                      type: string
                    stops:
                      default: 0
                      description: |-
                        How many times the agent has killed the container. This includes kills of
                        containers in the same pod that used a GPU without asking for GPU memory.
                      format: int64
                      type: integer
                    usedBytes:
                      description: The GPU memory that the container holds now, including overheadBytes.
                      format: int64
                      type: integer
                    waiting:
                      description: |-
                        Why the agent does not let the container start yet. It is absent once the
                        container's memory has been set aside.
                      nullable: true
                      type: string
                    waitingCause:
                      description: |-
                        The reason for waiting as one word for programs to match, such as
                        GpuMemoryBusy. Later releases may add words.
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
                description: How many GPUs the agent has found on the node.
                format: int64
                nullable: true
                type: integer
              gpus:
                description: |-
                  The GPUs that the agent has found. Any that it had to skip are named in the
                  message of the Ready condition.
                items:
                  properties:
                    exclusive:
                      description: |-
                        True while one pod has the GPU to itself, through the annotation
                        gpuquota.io/exclusive. No other pod can then use the memory that is left.
                      type: boolean
                    healthy:
                      description: Whether the GPU's driver answers and reports no fault.
                      type: boolean
                    id:
                      description: The vendor's identity for the GPU, such as its UUID.
                      type: string
                    lentBytes:
                      description: |-
                        The memory that containers have borrowed on this GPU, above their
                        reservations.
                      format: int64
                      type: integer
                    links:
                      description: The ids of the GPUs that this GPU reaches over NVLink.
                      items:
                        type: string
                      maxItems: 64
                      type: array
                    model:
                      description: The GPU's product name, as its driver gives it.
                      type: string
                    reservedBytes:
                      description: The memory that is reserved for containers on this GPU.
                      format: int64
                      type: integer
                    totalBytes:
                      description: The GPU's installed memory.
                      format: int64
                      type: integer
                    unavailable:
                      description: |-
                        Why the GPU takes no new pods, for example because it is cordoned, excluded
                        or unhealthy. It is absent while the GPU takes them.
                      nullable: true
                      type: string
                    unmanagedBytes:
                      description: |-
                        The memory held by processes outside gpuquota's pods, such as a display
                        server. gpuquota neither reserves nor lends it, and never kills those
                        processes.
                      format: int64
                      type: integer
                    usableBytes:
                      description: |-
                        The installed memory, less what the driver keeps for itself. Pods can
                        reserve this much, less unmanagedBytes. It is 0 for a GPU in the chart value
                        agent.excludeGpus.
                      format: int64
                      type: integer
                    vendor:
                      description: The GPU's vendor, such as nvidia, amd or intel.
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
                description: |-
                  Why containers on this node cannot load the limiter, which is the library
                  that denies allocations above a container's limit. It is absent unless the
                  agent has found such a problem.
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
                description: |-
                  How containers are given this node's NVIDIA GPUs. It is absent if the node
                  has none.
                nullable: true
                properties:
                  driverRoot:
                    description: The directory on the node under which NVIDIA's driver is installed.
                    type: string
                  gpuAccess:
                    description: |-
                      The method that gives containers their GPUs: env, volumeMounts, cdi or
                      direct. The chart value gpuAccess describes each.
                    type: string
                  problem:
                    description: |-
                      Why containers will probably not get their GPUs. It is absent if the agent
                      sees no problem.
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
                description: The GPU memory that is reserved for containers, over all the node's GPUs.
                maxLength: 32
                nullable: true
                x-kubernetes-int-or-string: true
              usable:
                description: The sum of usableBytes over the node's GPUs.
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
