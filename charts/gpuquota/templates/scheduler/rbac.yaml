{{- if .Values.scheduler.enabled }}
{{- $scheduler := list . "scheduler" }}
{{ include "gpuquota.account" $scheduler }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gpuquota.clusterMetadata" $scheduler }}
rules:
  - {apiGroups: [gpuquota.io], resources: [gpunodes], verbs: [list, watch]}
{{- range $role := list "kube-scheduler" "volume-scheduler" }}
---
# The cluster's own role, which has what its version of kube-scheduler needs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "gpuquota.clusterMetadata" (list $ $role) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ $role }}"}
subjects:
  - {kind: ServiceAccount, name: gpuquota-scheduler, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "gpuquota.metadata" $scheduler }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpuquota-scheduler], verbs: [get, update]}
  {{ include "gpuquota.openShiftRule" "nonroot-v2" }}
---
{{ include "gpuquota.roleBinding" $scheduler }}
{{- end }}
