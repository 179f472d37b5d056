# A parent chart can name this key in a dependency's `condition`. This chart itself ignores it.
enabled: true

image:
  # The image of the agent, the operator and the extender. None is published, so build the
  # Dockerfile, push the image, and name it here.
  repository: gpuquota
  # The image's tag. If empty, it is the chart's appVersion.
  tag: ""
  # The pull policy of all the chart's images: Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent
  # Image pull Secrets in the release's namespace, each as {name: NAME}.
  pullSecrets: []

# Labels to add to every object that the chart makes, except its CRDs.
commonLabels: {}
# Labels to add to all of gpuquota's own pods.
podLabels: {}
# Annotations to add to all of gpuquota's own pods.
podAnnotations: {}

# How much the agent, the operator and the extender log: error, warn, info or debug.
logLevel: info
# The format of the logs: json or text.
logFormat: json

# How a pod's GPUs are chosen. binpack takes the fullest GPU that has room, and spread takes the
# emptiest. A pod can override this with the annotation gpuquota.io/placement-policy.
placementPolicy: binpack

# The keys of the NoSchedule taints on your GPU nodes. The agent tolerates them, and the webhook
# adds the same tolerations to every pod that asks for GPU memory.
gpuTaints: [nvidia.com/gpu, amd.com/gpu, gpu.intel.com/i915]

# How containers are given NVIDIA GPUs. AMD and Intel GPUs are always given as device nodes.
#   auto          each agent chooses one of the methods below, from its node's configuration
#   env           through the variable NVIDIA_VISIBLE_DEVICES, which NVIDIA's container runtime reads
#   volumeMounts  through mounts that name the GPUs, for an NVIDIA runtime that ignores that variable
#   cdi           through the CDI name nvidia.com/gpu=UUID, from the node's own CDI spec
#   direct        as device nodes, with nvidia.driverRoot mounted at /usr/local/nvidia, as on GKE
gpuAccess: auto

# The RuntimeClass, such as nvidia, that the webhook gives to GPU pods that name none and may run on
# NVIDIA GPUs. If empty, it gives none. `kubectl gpuquota doctor` says when you need one.
runtimeClassName: ""

nvidia:
  # The directory on the node under which NVIDIA's driver is installed, such as /run/nvidia/driver.
  # With auto, the agent looks where the GPU Operator and GKE put the driver, and then in /.
  driverRoot: auto

agent:
  # The agent, which is the device plugin, runs only on nodes that have these labels.
  nodeSelector:
    gpuquota.io/enabled: "true"
  # Tolerations for the agent's pods, in addition to those for gpuTaints.
  tolerations: []
  # The affinity of the agent's pods.
  affinity: {}
  # Labels to add to the agent's pods.
  podLabels: {}
  # Annotations to add to the agent's pods.
  podAnnotations: {}
  # The DaemonSet's update strategy. If empty, a tenth of the agents are replaced at a time. Do not
  # set maxSurge, because two agents must not run on one node.
  updateStrategy: {}
  # Whether the agent uses its node's network.
  hostNetwork: false
  # The port on which the agent serves its health probes and /metrics.
  healthPort: 8080
  # The directory on the node where the agent keeps its state, and the library that it preloads into
  # containers. It must survive reboots, and must not be mounted noexec.
  stateDir: /var/lib/gpuquota
  # The kubelet's directory of device plugin sockets, on the node.
  devicePluginDir: /var/lib/kubelet/device-plugins
  # The directory on the node that holds the kubelet's PodResources socket. Change it if the kubelet
  # has another --root-dir.
  podResourcesDir: /var/lib/kubelet/pod-resources
  # GPUs that gpuquota must not give to pods. The list applies to every node. Each entry is an id
  # from `kubectl get gpunodes -o yaml`, a PCI address such as 0000:03:00.0, or a device name such
  # as nvidia0 or card1.
  excludeGpus: []
  # How many units of gpuquota.io/gpu a node offers for each of its GPUs, from 1 to 512. A container
  # takes one unit for each GPU that it uses, so this bounds the number of GPU containers on a node.
  slotsPerGpu: 110
  # How long a container may stay above its grant (its reservation plus what it has borrowed) before
  # the agent kills it. An excess within excessAllowance does not start this clock.
  gracePeriod: 2s
  # How far above its grant a container may stay on each GPU, until another container needs the
  # memory. This covers memory that the driver takes by itself, such as the stacks of GPU kernels,
  # which gpuquota cannot deny. It applies only to containers that have loaded gpuquota's limiter
  # library.
  excessAllowance: 2Gi
  # Whether to also limit AMD and Intel GPUs with the kernel's dmem cgroup controller, on nodes that
  # have it. This has not been tested on real hardware.
  dmem: false
  # The shortest time between an agent's reports of changed memory use. Denied allocations and kills
  # are reported without this wait.
  reportInterval: 5s
  # How long a container must leave its GPUs unused before its status shows it as idle. A quota's
  # idleTimeout cannot act sooner than this.
  idleAfter: 5m
  # The agent's PriorityClass. The default is high so that the agent is not evicted. If empty, it
  # has none.
  priorityClassName: system-node-critical
  # The resource requests and limits of the agent's container.
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}

operator:
  # The number of operator replicas. All of them serve the webhook, and an elected leader admits
  # pods and writes status.
  replicas: 2
  # The operator runs only on nodes that have these labels.
  nodeSelector: {}
  # Tolerations for the operator's pods.
  tolerations: []
  # The affinity of the operator's pods.
  affinity: {}
  # How the operator's pods are spread. If empty, they prefer different nodes. A constraint that has
  # no labelSelector is given one that selects the operator's pods.
  topologySpreadConstraints: []
  # Labels to add to the operator's pods.
  podLabels: {}
  # Annotations to add to the operator's pods.
  podAnnotations: {}
  # The update strategy of the operator's Deployment. If empty, it is a rolling update.
  updateStrategy: {}
  podDisruptionBudget:
    # Whether to create a PodDisruptionBudget for the operator.
    enabled: true
    # How many of the operator's pods may be unavailable, as a number or a percentage.
    maxUnavailable: 1
    # How many of the operator's pods must stay available. Unless it is 0, it is used instead of
    # maxUnavailable.
    minAvailable: 0
  # Whether the operator uses its node's network. Turn it on if the API server cannot reach pod
  # addresses. You must then change webhookPort, because the kubelet listens on 10250.
  hostNetwork: false
  # The port on which the operator serves its admission webhook. By default a private GKE control
  # plane can reach only 10250 and 443. On EKS Fargate the kubelet uses 10250, so choose another,
  # such as 10260.
  webhookPort: 10250
  # The port on which the operator serves its health probes and /metrics.
  healthPort: 8080
  # The most writes each second that the operator makes for pod status, quota status, their events
  # and the usage records, across the cluster. Writes that admit a pod do not count.
  statusWritesPerSecond: 50
  # How long an admitted gang (pods that must start together) may count in its quota while a member has
  # no node. After that it is queued again, or evicted if it has partly started. This also applies
  # to a pod that asks for a percentage of a GPU whose size is not known yet. The minimum is 10s.
  gangTimeout: 2m
  # How long the webhook's TLS certificate is valid. The operator replaces it halfway through this
  # time.
  certificateLifetime: 365d
  # The operator's PriorityClass. The default is high because no GPU pod can be created while the
  # operator is down. If empty, it has none.
  priorityClassName: system-cluster-critical
  # The resource requests and limits of the operator's container.
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}

scheduler:
  # Whether to run a kube-scheduler named gpuquota, with an extender that checks that a pod fits on
  # individual GPUs. Without it, pods are scheduled by a node's total GPU memory, which is exact
  # only on nodes that have one GPU.
  enabled: true
  # The names of other schedulers whose GPU pods the webhook hands to gpuquota's scheduler. It
  # always does so for default-scheduler.
  replaces: []
  image:
    # The image of the stock kube-scheduler, or a mirror of it.
    repository: registry.k8s.io/kube-scheduler
    # The kube-scheduler image's tag. If empty, it is the cluster's version at the time of the last
    # `helm install` or `helm upgrade`.
    tag: ""
  # The number of scheduler replicas. An elected leader schedules pods, and the others stand by.
  replicas: 2
  # The scheduler runs only on nodes that have these labels. If empty, operator.nodeSelector is
  # used.
  nodeSelector: {}
  # Tolerations for the scheduler's pods. If empty, operator.tolerations is used.
  tolerations: []
  # The affinity of the scheduler's pods.
  affinity: {}
  # How the scheduler's pods are spread. If empty, they prefer different nodes. A constraint that
  # has no labelSelector is given one that selects the scheduler's pods.
  topologySpreadConstraints: []
  # Labels to add to the scheduler's pods.
  podLabels: {}
  # Annotations to add to the scheduler's pods.
  podAnnotations: {}
  # The update strategy of the scheduler's Deployment. If empty, it is a rolling update.
  updateStrategy: {}
  podDisruptionBudget:
    # Whether to create a PodDisruptionBudget for the scheduler.
    enabled: true
    # How many of the scheduler's pods may be unavailable, as a number or a percentage.
    maxUnavailable: 1
    # How many of the scheduler's pods must stay available. Unless it is 0, it is used instead of
    # maxUnavailable.
    minAvailable: 0
  # The scheduler's PriorityClass. The default is high because GPU pods stay Pending while the
  # scheduler is down. If empty, it has none.
  priorityClassName: system-cluster-critical
  # The resource requests and limits of the kube-scheduler container. Its memory use grows with the
  # number of pods in the cluster, including those that use no GPU.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  # The resource requests and limits of the extender's container.
  extenderResources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}

networkPolicy:
  # Whether to create a NetworkPolicy for gpuquota's own pods. It lets traffic in only on their
  # webhook and metrics ports, and out only to apiServerPorts.
  enabled: false
  # The peers that may scrape metrics, written as in a NetworkPolicy's `from`. If empty, any peer
  # may.
  metricsFrom: []
  # The ports that gpuquota's pods may connect to. List both the port of the `kubernetes` Service
  # and the port on which the API server itself listens.
  apiServerPorts: [443, 6443]

accounting:
  # How often the agents publish their usage totals, and how often the operator adds them to the
  # records that `kubectl gpuquota report` reads.
  interval: 5m

compat:
  # In namespaces labelled gpuquota.io/compat=enabled, the webhook translates other systems'
  # requests, such as nvidia.com/gpu: 1. This is the size that it takes a whole GPU to have, such as
  # 40000Mi, also when it works out a percentage. If empty, the size comes from the cluster's GPUs.
  gpuSize: ""

monitoring:
  podMonitor:
    # Whether to create a PodMonitor for gpuquota's metrics. It needs the Prometheus Operator's
    # CRDs.
    enabled: false
    # Labels to add to the PodMonitor, so that your Prometheus selects it.
    labels: {}
    # The time between scrapes.
    interval: 30s
  rules:
    # Whether to create a PrometheusRule with gpuquota's alerts. It needs the Prometheus Operator's
    # CRDs.
    enabled: false
    # Labels to add to the PrometheusRule, so that your Prometheus selects it.
    labels: {}
  dashboard:
    # Whether to create a ConfigMap that holds a Grafana dashboard.
    enabled: false
    # Labels to add to that ConfigMap, so that Grafana's dashboard sidecar finds it.
    labels: {grafana_dashboard: "1"}

uninstall:
  # Whether `helm uninstall` first runs `gpuquota uninstall` as a hook. That command removes
  # gpuquota's resources from the nodes, and deletes waiting pods that a controller will recreate.
  hook: true

test:
  # The vendor of the GPU that `helm test` uses: nvidia, amd or intel. The image must contain HIP
  # for amd, and Level Zero for intel.
  vendor: nvidia
