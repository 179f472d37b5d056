# GKE lets pods have these priority classes only in a namespace with a quota for them. It is made
# everywhere, since a tool that renders the chart may not say that the cluster is GKE's.
apiVersion: v1
kind: ResourceQuota
{{ include "gpuquota.metadata" (list . "critical-pods") }}
spec:
  hard: {pods: "100000"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
