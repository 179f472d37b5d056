{{- define "gpuquota.schedulerConfig" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceName: gpuquota-scheduler
  resourceNamespace: {{ .Release.Namespace | quote }}
# The default of 50 a second would hold up pods behind those that are being told why they wait.
clientConnection: {qps: 500, burst: 1000}
# From a sample, the extender could refuse every node while another has room.
percentageOfNodesToScore: 100
# How long a pod that has been refused often may overlook new room.
podMaxBackoffSeconds: 4
profiles:
  - schedulerName: gpuquota
    # By default kube-scheduler spreads pods, which would outvote the placement policy.
    plugins:
      score:
        disabled: [{name: NodeResourcesFit}, {name: NodeResourcesBalancedAllocation}]
    pluginConfig:
      - {name: PodTopologySpread, args: {defaultingType: List}}
      # The extender may drop every candidate of a sample.
      - {name: DefaultPreemption, args: {minCandidateNodesPercentage: 100}}
extenders:
  - urlPrefix: http://127.0.0.1:8888
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    bindVerb: bind
    weight: 1
    nodeCacheCapable: true
    httpTimeout: 30s
    managedResources: [{name: gpuquota.io/memory}, {name: gpuquota.io/memory-percent}]
{{- end }}

{{- if .Values.scheduler.enabled }}
apiVersion: v1
kind: ConfigMap
{{ include "gpuquota.metadata" (list . "scheduler") }}
data:
  config.yaml: | {{- include "gpuquota.schedulerConfig" . | nindent 4 }}
{{- end }}
