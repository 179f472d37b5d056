# For `promtool test rules`. Each alert fires for its bad series alone, and only when it should.
rule_files: [../../charts/gpuquota/monitoring/alerts.yaml]
tests:
  - name: GpuQuotaNoLeader
    input_series:
      - {series: 'gpuquota_operator_leader{pod="a"}', values: 1x5 0x10}
      - {series: 'gpuquota_operator_leader{pod="b"}', values: 0x16}
    alert_rule_test:
      - {alertname: GpuQuotaNoLeader, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaNoLeader", alertstate="firing"})'
        eval_time: 9m
        exp_samples: [{labels: '{}', value: 1}]
  - name: GpuQuotaTargetDown
    input_series:
      - {series: 'up{job="gpuquota", pod="bad"}', values: 0x10}
      - {series: 'up{job="gpuquota", pod="good"}', values: 1x10}
      - {series: 'up{job="other"}', values: 0x10}
    alert_rule_test:
      - {alertname: GpuQuotaTargetDown, eval_time: 4m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaTargetDown", alertstate="firing"})'
        eval_time: 6m
        exp_samples: [{labels: '{job="gpuquota", pod="bad"}', value: 1}]
  - name: GpuQuotaCertificateExpiring
    input_series:
      - {series: 'gpuquota_webhook_certificate_expiry_timestamp_seconds', values: 9000000x20 500000x30}
    alert_rule_test:
      - {alertname: GpuQuotaCertificateExpiring, eval_time: 20m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaCertificateExpiring", alertstate="firing"})'
        eval_time: 40m
        exp_samples: [{labels: '{}', value: 1}]
  - name: GpuQuotaSchedulerDown
    input_series:
      - {series: 'up{job="gpuquota", component="scheduler", pod="a"}', values: 1x7 0x10}
      - {series: 'up{job="gpuquota", component="scheduler", pod="b"}', values: 0x18}
      - {series: 'up{job="gpuquota", component="agent"}', values: 1x18}
    alert_rule_test:
      - {alertname: GpuQuotaSchedulerDown, eval_time: 7m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaSchedulerDown", alertstate="firing"})'
        eval_time: 14m
        exp_samples: [{labels: '{}', value: 1}]
  - name: GpuQuotaExtenderErrors
    input_series:
      - {series: 'gpuquota_extender_requests_total{verb="bind", result="error"}', values: 0+5x20}
      - {series: 'gpuquota_extender_requests_total{verb="bind", result="ok"}', values: 0+5x20}
      - {series: 'gpuquota_extender_requests_total{verb="filter", result="error"}', values: 0+1x20}
      - {series: 'gpuquota_extender_requests_total{verb="filter", result="refused"}', values: 0+99x20}
    alert_rule_test:
      - {alertname: GpuQuotaExtenderErrors, eval_time: 9m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaExtenderErrors", alertstate="firing"})'
        eval_time: 15m
        exp_samples: [{labels: '{verb="bind"}', value: 1}]
  - name: GpuQuotaAgentUnreachable
    input_series:
      - {series: 'gpuquota_agent_unreachable{node="bad"}', values: 1x5}
      - {series: 'gpuquota_agent_unreachable{node="back"}', values: 1 1 stale}
    alert_rule_test:
      - {alertname: GpuQuotaAgentUnreachable, eval_time: 1m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaAgentUnreachable", alertstate="firing"})'
        eval_time: 3m
        exp_samples: [{labels: '{node="bad"}', value: 1}]
  - name: GpuQuotaGpuUnhealthy
    input_series:
      - {series: 'gpuquota_gpu_healthy{node="n", gpu="bad"}', values: 0x5}
      - {series: 'gpuquota_gpu_healthy{node="n", gpu="good"}', values: 1x5}
    alert_rule_test:
      - {alertname: GpuQuotaGpuUnhealthy, eval_time: 1m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaGpuUnhealthy", alertstate="firing"})'
        eval_time: 3m
        exp_samples: [{labels: '{node="n", gpu="bad"}', value: 1}]
  - name: GpuQuotaNoGpus
    input_series:
      - {series: 'gpuquota_agent_gpus{node="bad"}', values: 0x20}
      - {series: 'gpuquota_agent_gpus{node="good"}', values: 2x20}
    alert_rule_test:
      - {alertname: GpuQuotaNoGpus, eval_time: 14m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaNoGpus", alertstate="firing"})'
        eval_time: 16m
        exp_samples: [{labels: '{node="bad"}', value: 1}]
  - name: GpuQuotaUnmanagedMemory
    input_series:
      - {series: 'gpuquota_gpu_unmanaged_bytes{node="n", gpu="bad"}', values: 20x20}
      - {series: 'gpuquota_gpu_usable_bytes{node="n", gpu="bad"}', values: 100x20}
      - {series: 'gpuquota_gpu_available{node="n", gpu="bad"}', values: 1x20}
      - {series: 'gpuquota_gpu_unmanaged_bytes{node="n", gpu="good"}', values: 5x20}
      - {series: 'gpuquota_gpu_usable_bytes{node="n", gpu="good"}', values: 100x20}
      - {series: 'gpuquota_gpu_available{node="n", gpu="good"}', values: 1x20}
      - {series: 'gpuquota_gpu_unmanaged_bytes{node="n", gpu="excluded"}', values: 90x20}
      - {series: 'gpuquota_gpu_usable_bytes{node="n", gpu="excluded"}', values: 0x20}
      - {series: 'gpuquota_gpu_available{node="n", gpu="excluded"}', values: 0x20}
      - {series: 'gpuquota_gpu_unmanaged_bytes{node="n", gpu="handed-out"}', values: 90x20}
      - {series: 'gpuquota_gpu_usable_bytes{node="n", gpu="handed-out"}', values: 100x20}
      - {series: 'gpuquota_gpu_available{node="n", gpu="handed-out"}', values: 0x20}
    alert_rule_test:
      - {alertname: GpuQuotaUnmanagedMemory, eval_time: 14m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaUnmanagedMemory", alertstate="firing"})'
        eval_time: 16m
        exp_samples: [{labels: '{node="n", gpu="bad"}', value: 1}]
  - name: GpuQuotaStateUnwritable
    input_series:
      - {series: 'gpuquota_agent_unsaved_containers{node="bad"}', values: 1x5}
      - {series: 'gpuquota_agent_unsaved_containers{node="good"}', values: 0x5}
    alert_rule_test:
      - {alertname: GpuQuotaStateUnwritable, eval_time: 1m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaStateUnwritable", alertstate="firing"})'
        eval_time: 3m
        exp_samples: [{labels: '{node="bad"}', value: 1}]
  - name: GpuQuotaWatchdogOff
    input_series:
      - {series: 'gpuquota_agent_may_kill{node="bad"}', values: 0x65}
      - {series: 'gpuquota_agent_may_kill{node="good"}', values: 1x65}
    alert_rule_test:
      - {alertname: GpuQuotaWatchdogOff, eval_time: 59m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaWatchdogOff", alertstate="firing"})'
        eval_time: 61m
        exp_samples: [{labels: '{node="bad"}', value: 1}]
  - name: GpuQuotaAllocateRefused
    input_series:
      - {series: 'gpuquota_agent_kubelet_calls_total{node="bad", call="allocate", result="refused"}', values: 0 0 1x20}
      - {series: 'gpuquota_agent_kubelet_calls_total{node="good", call="pre_start", result="refused"}', values: 0+1x22}
    alert_rule_test:
      - {alertname: GpuQuotaAllocateRefused, eval_time: 15m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaAllocateRefused", alertstate="firing"})'
        eval_time: 5m
        exp_samples: [{labels: '{node="bad"}', value: 1}]
  - name: GpuQuotaContainerKilled
    input_series:
      - {series: 'gpuquota_agent_kills_total{node="bad", cause="OverLimit"}', values: 0 0 1x20}
      - {series: 'gpuquota_agent_kills_total{node="good", cause="OverLimit"}', values: 3x22}
    alert_rule_test:
      - {alertname: GpuQuotaContainerKilled, eval_time: 15m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaContainerKilled", alertstate="firing"})'
        eval_time: 5m
        exp_samples: [{labels: '{node="bad", cause="OverLimit"}', value: 1}]
  - name: GpuQuotaAllocationDenied
    input_series:
      - {series: 'gpuquota_container_denied_total{namespace="team", pod="bad", container="main"}', values: 1x25}
      - {series: 'gpuquota_container_denied_total{namespace="team", pod="good", container="main"}', values: 0x25}
    alert_rule_test:
      - {alertname: GpuQuotaAllocationDenied, eval_time: 15m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaAllocationDenied", alertstate="firing"})'
        eval_time: 5m
        exp_samples: [{labels: '{namespace="team", pod="bad", container="main"}', value: 1}]
  - name: GpuQuotaContainerWaiting
    input_series:
      - {series: 'gpuquota_container_waiting{namespace="team", pod="bad", container="main"}', values: 1x15}
      - {series: 'gpuquota_container_waiting{namespace="team", pod="good", container="main"}', values: 1x3 0x12}
    alert_rule_test:
      - {alertname: GpuQuotaContainerWaiting, eval_time: 9m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaContainerWaiting", alertstate="firing"})'
        eval_time: 11m
        exp_samples: [{labels: '{namespace="team", pod="bad", container="main"}', value: 1}]
  - name: GpuQuotaContainerNotLimited
    input_series:
      - {series: 'gpuquota_container_enforcement{namespace="team", pod="bad", container="main", enforcement="NotManaged"}', values: 1x9}
      - {series: 'gpuquota_container_enforcement{namespace="team", pod="good", container="main", enforcement="Limiter"}', values: 1x9}
    alert_rule_test:
      - {alertname: GpuQuotaContainerNotLimited, eval_time: 4m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaContainerNotLimited", alertstate="firing"})'
        eval_time: 6m
        exp_samples: [{labels: '{namespace="team", pod="bad", container="main"}', value: 1}]
  - name: GpuQuotaExceeded
    input_series:
      - {series: 'gpuquota_quota_exceeded{namespace="team", quota="bad"}', values: 1x20}
      - {series: 'gpuquota_quota_exceeded{namespace="team", quota="good"}', values: 0x20}
    alert_rule_test:
      - {alertname: GpuQuotaExceeded, eval_time: 14m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaExceeded", alertstate="firing"})'
        eval_time: 16m
        exp_samples: [{labels: '{namespace="team", quota="bad"}', value: 1}]
  - name: GpuQuotaPodsQueued
    input_series:
      - {series: 'gpuquota_quota_queued_pods{namespace="team", quota="bad"}', values: 2x65}
      - {series: 'gpuquota_quota_queued_pods{namespace="team", quota="good"}', values: 2x30 0 2x33}
    alert_rule_test:
      - {alertname: GpuQuotaPodsQueued, eval_time: 59m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaPodsQueued", alertstate="firing"})'
        eval_time: 61m
        exp_samples: [{labels: '{namespace="team", quota="bad"}', value: 1}]
  - name: GpuQuotaTeamExceeded
    input_series:
      - {series: 'gpuquota_cluster_quota_exceeded{quota="bad"}', values: 1x20}
      - {series: 'gpuquota_cluster_quota_exceeded{quota="good"}', values: 0x20}
    alert_rule_test:
      - {alertname: GpuQuotaTeamExceeded, eval_time: 14m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaTeamExceeded", alertstate="firing"})'
        eval_time: 16m
        exp_samples: [{labels: '{quota="bad"}', value: 1}]
  - name: GpuQuotaTeamPodsQueued
    input_series:
      - {series: 'gpuquota_cluster_quota_queued_pods{quota="bad"}', values: 2x65}
      - {series: 'gpuquota_cluster_quota_queued_pods{quota="good"}', values: 2x30 0 2x33}
    alert_rule_test:
      - {alertname: GpuQuotaTeamPodsQueued, eval_time: 59m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaTeamPodsQueued", alertstate="firing"})'
        eval_time: 61m
        exp_samples: [{labels: '{quota="bad"}', value: 1}]
  - name: GpuQuotaContainerIdle
    input_series:
      - {series: 'gpuquota_container_idle_seconds{pod="bad"}', values: 28500+60x10}
      - {series: 'gpuquota_container_idle_seconds{pod="good"}', values: 28500 0+60x9}
    alert_rule_test:
      - {alertname: GpuQuotaContainerIdle, eval_time: 4m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaContainerIdle", alertstate="firing"})'
        eval_time: 8m
        exp_samples: [{labels: '{pod="bad"}', value: 1}]
  - name: GpuQuotaAccountingFailing
    input_series:
      - {series: 'gpuquota_accounting_rounds_total{result="error"}', values: 0+1x90}
      - {series: 'gpuquota_accounting_rounds_total{result="ok"}', values: 0+1x40 40x49}
    alert_rule_test:
      - {alertname: GpuQuotaAccountingFailing, eval_time: 70m, exp_alerts: []}
    promql_expr_test:
      - expr: 'max without (alertname, alertstate, severity) (ALERTS{alertname="GpuQuotaAccountingFailing", alertstate="firing"})'
        eval_time: 85m
        exp_samples: [{labels: '{}', value: 1}]
  - name: a denial count that rises fires again, and a restarted agent's does not
    input_series:
      - {series: 'gpuquota_container_denied_total{pod="bad", instance="old"}', values: 1x20 2x9}
      - {series: 'gpuquota_container_denied_total{pod="good", instance="old"}', values: 1x10 stale}
      - {series: 'gpuquota_container_denied_total{pod="good", instance="new"}', values: _x17 1x13}
    promql_expr_test:
      - expr: max by (pod) (ALERTS{alertname="GpuQuotaAllocationDenied"})
        eval_time: 25m
        exp_samples: [{labels: '{pod="bad"}', value: 1}]
