apiVersion: v2
name: gpuquota
description: GPU memory as an ordinary Kubernetes resource, with per-pod limits and namespace quotas
type: application
version: 0.3.0
appVersion: 0.3.0
# Scheduling gates, webhook match conditions and admission policies are stable from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [gpu, quota, device-plugin, nvidia]
