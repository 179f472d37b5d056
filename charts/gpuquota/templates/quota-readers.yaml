# Whoever has view, edit or admin in a namespace may read its quotas and usage records, and none of them may change one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuquota-view
  labels:
    {{- include "gpuquota.labels" (list . "view") | nindent 4 }}
    {{- range list "view" "edit" "admin" }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
rules:
  - {apiGroups: [gpuquota.io], resources: [gpumemoryquotas, gpumemoryquotas/status, gpuusagerecords], verbs: [get, list, watch]}
