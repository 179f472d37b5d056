# A Prometheus rule file. `make test-alerts` tests it.
groups:
  - name: gpuquota-control
    rules:
      - alert: GpuQuotaNoLeader
        expr: absent(gpuquota_operator_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gpuquota operator leads.
          description: New GPU pods are not admitted, and status stands still. Run `kubectl gpuquota doctor`.
      - alert: GpuQuotaTargetDown
        expr: up{job="gpuquota"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A gpuquota pod cannot be scraped.
          description: '{{ $labels.pod }} does not answer on its health port, so the alerts that need its metrics are blind.'
      - alert: GpuQuotaCertificateExpiring
        expr: min(gpuquota_webhook_certificate_expiry_timestamp_seconds) - time() < 7 * 24 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The webhook's certificate is not being replaced.
          description: It expires in {{ $value | humanizeDuration }}, and new GPU pods will then be refused. Read the operator's log.
  - name: gpuquota-scheduler
    rules:
      - alert: GpuQuotaSchedulerDown
        expr: absent(up{job="gpuquota", component="scheduler"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of gpuquota's scheduler runs.
          description: New GPU pods stay Pending. Run `kubectl gpuquota doctor`.
      - alert: GpuQuotaExtenderErrors
        expr: |-
          sum by (verb) (rate(gpuquota_extender_requests_total{result="error"}[5m]))
            / sum by (verb) (rate(gpuquota_extender_requests_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The scheduler's extender is failing.
          description: '{{ $value | humanizePercentage }} of its {{ $labels.verb }} requests end in errors. Read the log of the container `extender`.'
  - name: gpuquota-nodes
    rules:
      - alert: GpuQuotaAgentUnreachable
        expr: max by (node) (gpuquota_agent_unreachable) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A node's agent is not reporting.
          description: '{{ $labels.node }} takes no new GPU pods, and its watchdog may be off. Running containers keep their limits.'
      - alert: GpuQuotaGpuUnhealthy
        expr: min by (node, gpu) (gpuquota_gpu_healthy) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A GPU is unhealthy.
          description: '{{ $labels.gpu }} takes no new pods. `kubectl get gpunode {{ $labels.node }} -o yaml` gives the cause.'
      - alert: GpuQuotaNoGpus
        expr: max by (node) (gpuquota_agent_gpus) == 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: An agent finds no GPUs.
          description: '`kubectl get gpunode {{ $labels.node }} -o yaml` says which drivers it looked for.'
      - alert: GpuQuotaUnmanagedMemory
        expr: max by (node, gpu) (gpuquota_gpu_unmanaged_bytes / (gpuquota_gpu_usable_bytes > 0) * gpuquota_gpu_available) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Processes outside gpuquota hold GPU memory.
          description: They hold {{ $value | humanizePercentage }} of {{ $labels.gpu }} on {{ $labels.node }}, and can take what pods have reserved.
      - alert: GpuQuotaStateUnwritable
        expr: max by (node) (gpuquota_agent_unsaved_containers) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: An agent cannot write its state directory.
          description: New GPU containers on {{ $labels.node }} wait. Free some room on the disk of agent.stateDir.
      - alert: GpuQuotaWatchdogOff
        expr: min by (node) (gpuquota_agent_may_kill) == 0
        for: 60m
        labels: {severity: warning}
        annotations:
          summary: An agent may not kill.
          description: Nothing on {{ $labels.node }} stops a program that evades the limiter. Delete the ConfigMap gpuquota-stop-kills, or use Linux 5.3 or later.
      - alert: GpuQuotaAllocateRefused
        expr: sum by (node) (increase(gpuquota_agent_kubelet_calls_total{call="allocate", result="refused"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: An agent has failed a pod at admission.
          description: Read the agent's log on {{ $labels.node }}. A pod that is deleted while it is being admitted also counts.
  - name: gpuquota-workloads
    rules:
      - alert: GpuQuotaContainerKilled
        expr: sum by (node, cause) (increase(gpuquota_agent_kills_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: An agent has killed a container.
          description: The cause was {{ $labels.cause }}. The agent's log on {{ $labels.node }} names the pod.
      - alert: GpuQuotaAllocationDenied
        # Not increase(), which misses a denial that came before the first scrape.
        expr: |-
          max by (namespace, pod, container) (gpuquota_container_denied_total > 0)
            unless max by (namespace, pod, container) (gpuquota_container_denied_total)
              == max by (namespace, pod, container) (max_over_time(gpuquota_container_denied_total[10m] offset 10m))
        labels: {severity: info}
        annotations:
          summary: A container has been refused GPU memory.
          description: '{{ $labels.namespace }}/{{ $labels.pod }}, container {{ $labels.container }}, is at its limit. `kubectl gpuquota explain` says what to change.'
      - alert: GpuQuotaContainerWaiting
        expr: max by (namespace, pod, container) (gpuquota_container_waiting) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A container waits on its node.
          description: '{{ $labels.namespace }}/{{ $labels.pod }}, container {{ $labels.container }}, cannot start. Its events say why.'
      - alert: GpuQuotaContainerNotLimited
        expr: max by (namespace, pod, container) (gpuquota_container_enforcement{enforcement="NotManaged"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No layer holds a container to its limit.
          description: "{{ $labels.namespace }}/{{ $labels.pod }}, container {{ $labels.container }}, can take its neighbours' memory. Its condition gpuquota.io/Enforced says why."
      - alert: GpuQuotaExceeded
        expr: max by (namespace, quota) (gpuquota_quota_exceeded) == 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: A quota's reservations are above its total.
          description: '{{ $labels.namespace }}/{{ $labels.quota }} stays so until some of its pods end.'
      - alert: GpuQuotaPodsQueued
        expr: max by (namespace, quota) (gpuquota_quota_queued_pods) > 0
        for: 60m
        labels: {severity: info}
        annotations:
          summary: Pods wait for a quota.
          description: '{{ $value }} pods wait for {{ $labels.namespace }}/{{ $labels.quota }}. `kubectl gpuquota recommend` finds reservations that are too large.'
      - alert: GpuQuotaTeamExceeded
        expr: max by (quota) (gpuquota_cluster_quota_exceeded) == 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: A cluster quota's reservations are above what it may hold.
          description: '{{ $labels.quota }} stays so until some of its pods end.'
      - alert: GpuQuotaTeamPodsQueued
        expr: max by (quota) (gpuquota_cluster_quota_queued_pods) > 0
        for: 60m
        labels: {severity: info}
        annotations:
          summary: Pods wait in a cluster quota.
          description: '{{ $value }} pods of {{ $labels.quota }} wait. `kubectl gpuquota queue -A` says for what.'
      - alert: GpuQuotaContainerIdle
        expr: max by (namespace, pod, container) (gpuquota_container_idle_seconds) > 8 * 3600
        labels: {severity: info}
        annotations:
          summary: A container holds GPU memory and does not use its GPU.
          description: "{{ $labels.namespace }}/{{ $labels.pod }} has been idle for {{ $value | humanizeDuration }}. A quota's idleTimeout evicts such pods."
      - alert: GpuQuotaAccountingFailing
        expr: >-
          sum(increase(gpuquota_accounting_rounds_total{result="error"}[10m])) > 0 unless
          sum(increase(gpuquota_accounting_rounds_total{result="ok"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The usage records are not being updated.
          description: The agents keep their totals meanwhile. The leading operator's log has the cause.
