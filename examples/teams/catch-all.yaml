# No GPU pod can be created in a namespace that has no team.
apiVersion: gpuquota.io/v1alpha1
kind: ClusterGpuMemoryQuota
metadata:
  name: no-team
spec:
  namespaceSelector:
    matchExpressions:
      # Every team is listed, so that a misspelt label is closed too.
      - {key: team, operator: NotIn, values: [vision, speech]}
      # `helm test` and `kubectl gpuquota doctor` try a GPU pod there.
      - {key: kubernetes.io/metadata.name, operator: NotIn, values: [gpuquota-system]}
  total: 0
