{{- $operator := list . "operator" -}}
{{ include "gpuquota.account" $operator }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gpuquota.clusterMetadata" $operator }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [namespaces, nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces, persistentvolumeclaims, persistentvolumes], verbs: [get]}
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/status, nodes/status], verbs: [patch]}
  - {apiGroups: [gpuquota.io], resources: [clustergpumemoryquotas, gpumemoryquotas, gpunodes], verbs: [list, watch]}
  - {apiGroups: [gpuquota.io], resources: [clustergpumemoryquotas/status, gpumemoryquotas/status, gpunodes/status], verbs: [patch]}
  - {apiGroups: [gpuquota.io], resources: [gpumeters], verbs: [list, delete]}
  - {apiGroups: [gpuquota.io], resources: [gpuusagejournals], verbs: [get, create, update]}
  - {apiGroups: [gpuquota.io], resources: [clustergpuusagerecords], verbs: [get, list, create, update, delete]}
  - {apiGroups: [gpuquota.io], resources: [gpuusagerecords], verbs: [list, create, patch, delete]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [gpuquota-operator]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "gpuquota.metadata" $operator }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [gpuquota-operator], verbs: [get, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpuquota-operator], verbs: [patch, update]}
  {{- if .Values.operator.hostNetwork }}
  {{ include "gpuquota.openShiftRule" "hostnetwork-v2" }}
  {{- end }}
---
{{ include "gpuquota.roleBinding" $operator }}
