# Two teams with 8Gi each, in any namespace that has their label. Each may use the other's while that is idle.
apiVersion: v1
kind: Namespace
metadata:
  name: vision
  labels: {team: vision}
---
apiVersion: v1
kind: Namespace
metadata:
  name: speech
  labels: {team: speech}
---
apiVersion: gpuquota.io/v1alpha1
kind: ClusterGpuMemoryQuota
metadata:
  name: vision
spec:
  namespaceSelector:
    matchLabels: {team: vision}
  total: 8Gi
  cohort: research
---
apiVersion: gpuquota.io/v1alpha1
kind: ClusterGpuMemoryQuota
metadata:
  name: speech
spec:
  namespaceSelector:
    matchLabels: {team: speech}
  total: 8Gi
  cohort: research
