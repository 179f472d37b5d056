# Only for a parent chart's `condition`. Setting it here has no effect.
enabled: true

image:
  # No image is published: build the Dockerfile, push it, and name it here.
  repository: gpuquota
  # Empty is the chart's appVersion.
  tag: ""
  # Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent
  # Secrets in the release's namespace, each as {name: NAME}.
  pullSecrets: []

# Added to every object that the chart makes, except its CRDs.
commonLabels: {}
# Added to the pods of every component.
podLabels: {}
# Added to the pods of every component.
podAnnotations: {}

# error, warn, info or debug.
logLevel: info
# json or text.
logFormat: json

# binpack fills the fullest GPU that has room, and spread the emptiest.
# A pod's annotation gpuquota.io/placement-policy overrides it.
placementPolicy: binpack

# The keys of the NoSchedule taints on GPU nodes. The agent and all GPU pods tolerate them.
gpuTaints: [nvidia.com/gpu, amd.com/gpu, gpu.intel.com/i915]

# How containers get NVIDIA GPUs. AMD's and Intel's are always given as device nodes.
#   auto          each agent chooses one of the others from its node's configuration
#   env           NVIDIA_VISIBLE_DEVICES, read by NVIDIA's container runtime
#   volumeMounts  that variable's volume-mount form, where the runtime is set to ignore the variable
#   cdi           the CDI name nvidia.com/gpu=UUID, from the node's own CDI spec
#   direct        device nodes, with nvidia.driverRoot mounted at /usr/local/nvidia, as on GKE
gpuAccess: auto

# The runtime class for GPU pods that name none and may land on NVIDIA GPUs.
# `kubectl gpuquota doctor` says when you need one.
runtimeClassName: ""

nvidia:
  # Where the driver is on the node. auto looks where the GPU Operator and GKE put it, and then in /.
  driverRoot: auto

agent:
  # The agent runs only on nodes with these labels.
  nodeSelector:
    gpuquota.io/enabled: "true"
  # In addition to gpuTaints.
  tolerations: []
  # Of the agent's pods.
  affinity: {}
  # Added to the agent's pods.
  podLabels: {}
  # Added to the agent's pods.
  podAnnotations: {}
  # Of the DaemonSet. Empty replaces a tenth of the agents at a time. Two agents must not share a node, so set no maxSurge.
  updateStrategy: {}
  # Whether the agent uses its node's network.
  hostNetwork: false
  # The port of its probes and metrics.
  healthPort: 8080
  # The agent's files, on the node. It must outlive reboots and must not be mounted noexec.
  stateDir: /var/lib/gpuquota
  # The kubelet's directory of device plugin sockets, on the node.
  devicePluginDir: /var/lib/kubelet/device-plugins
  # The directory of the kubelet's PodResources socket, under its --root-dir.
  podResourcesDir: /var/lib/kubelet/pod-resources
  # GPUs to leave alone on any node: identities from `kubectl get gpunodes -o yaml`, PCI addresses
  # such as 0000:03:00.0, or device names such as nvidia0 and card1.
  excludeGpus: []
  # How many gpuquota.io/gpu a node offers for each of its GPUs.
  slotsPerGpu: 110
  # How long a container may stay above its grant before it is killed.
  gracePeriod: 2s
  # How far above its grant on each GPU a container with the limiter may stay while no neighbour needs
  # the memory. It is for what the driver takes with no call that could be refused, such as kernels' stacks.
  excessAllowance: 2Gi
  # Also limit AMD and Intel GPUs with the kernel's dmem controller. It has not been run on hardware.
  dmem: false
  # The least time between reports of changed usage. Denials do not wait for it.
  reportInterval: 5s
  # How long a container must leave its GPUs unused before its status says so. No idleTimeout acts sooner.
  idleAfter: 5m
  # High, so that the agent is not evicted. Empty is none.
  priorityClassName: system-node-critical
  # Of the agent's container.
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}

operator:
  # Each serves the webhook, and one leads.
  replicas: 2
  # Labels of the nodes that the operator may run on.
  nodeSelector: {}
  # Of the operator's pods.
  tolerations: []
  # Of the operator's pods.
  affinity: {}
  # Empty prefers different nodes. A constraint with no labelSelector gets the operator's.
  topologySpreadConstraints: []
  # Added to the operator's pods.
  podLabels: {}
  # Added to the operator's pods.
  podAnnotations: {}
  # The Deployment's strategy. Empty is a rolling update.
  updateStrategy: {}
  podDisruptionBudget:
    # Whether the operator has one.
    enabled: true
    # A number or a percentage.
    maxUnavailable: 1
    # Above 0, it takes the place of maxUnavailable.
    minAvailable: 0
  # Whether the operator uses its node's network, for an API server that cannot reach pods. It needs another webhookPort.
  hostNetwork: false
  # The webhook's port. A private GKE control plane reaches only this one and 443. On Fargate the kubelet has it.
  webhookPort: 10250
  # The port of its probes and metrics.
  healthPort: 8080
  # The most writes a second of usage to pod and quota status, across the cluster.
  statusWritesPerSecond: 50
  # How long a gang, or a pod whose size is not known yet, may hold its quota with no node. At least 10s.
  gangTimeout: 2m
  # The webhook's certificate is replaced halfway through this.
  certificateLifetime: 365d
  # High, since no GPU pod is created without the operator. Empty is none.
  priorityClassName: system-cluster-critical
  # Of the operator's container.
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}

scheduler:
  # A kube-scheduler named gpuquota, with the extender that fits pods on single GPUs. Without it
  # only a node's sum is checked, which is exact where nodes have one GPU.
  enabled: true
  # GPU pods that name one of these schedulers get ours, as those of the default scheduler do.
  replaces: []
  image:
    # The stock kube-scheduler, or a mirror of it.
    repository: registry.k8s.io/kube-scheduler
    # Empty is the cluster's version when the chart is installed or upgraded.
    tag: ""
  # One leads, and the others stand by.
  replicas: 2
  # Labels of the nodes that the scheduler may run on. Empty is the operator's.
  nodeSelector: {}
  # Of the scheduler's pods. Empty is the operator's.
  tolerations: []
  # Of the scheduler's pods.
  affinity: {}
  # Empty prefers different nodes. A constraint with no labelSelector gets the scheduler's.
  topologySpreadConstraints: []
  # Added to the scheduler's pods.
  podLabels: {}
  # Added to the scheduler's pods.
  podAnnotations: {}
  # The Deployment's strategy. Empty is a rolling update.
  updateStrategy: {}
  podDisruptionBudget:
    # Whether the scheduler has one.
    enabled: true
    # A number or a percentage.
    maxUnavailable: 1
    # Above 0, it takes the place of maxUnavailable.
    minAvailable: 0
  # High, since GPU pods stay Pending without the scheduler. Empty is none.
  priorityClassName: system-cluster-critical
  # Of kube-scheduler, whose memory grows with all of the cluster's pods.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  # Of the extender's container.
  extenderResources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}

networkPolicy:
  # Lets gpuquota's pods take only webhook calls and scrapes, and call only the API server's ports.
  enabled: false
  # The peers that may scrape metrics, as in a NetworkPolicy's `from`. Empty is any.
  metricsFrom: []
  # The ports on which the API server listens, behind its Service too.
  apiServerPorts: [443, 6443]

accounting:
  # How often agents publish their usage totals, and the operator adds them to the records that `report` reads.
  interval: 5m

compat:
  # The size that a whole GPU or a percentage stands for in namespaces labelled
  # gpuquota.io/compat=enabled, such as 40000Mi. Empty is the size of the GPU that the pod gets.
  gpuSize: ""

monitoring:
  podMonitor:
    # Needs the Prometheus Operator's CRDs.
    enabled: false
    # What your Prometheus selects PodMonitors by.
    labels: {}
    # The time between scrapes.
    interval: 30s
  rules:
    # Alerts, as a PrometheusRule.
    enabled: false
    # What your Prometheus selects rules by.
    labels: {}
  dashboard:
    # A Grafana dashboard, as a ConfigMap.
    enabled: false
    # What Grafana's sidecar looks for.
    labels: {grafana_dashboard: "1"}

uninstall:
  # Run `gpuquota uninstall` as a hook of `helm uninstall`.
  hook: true

test:
  # Whose GPU `helm test` uses. For amd or intel, the image must have HIP or Level Zero in it.
  vendor: nvidia
