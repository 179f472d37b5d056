{{- $agent := list . "agent" -}}
{{ include "gpuquota.account" $agent }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gpuquota.clusterMetadata" $agent }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [gpuquota.io], resources: [gpunodes], verbs: [list, watch, create, patch]}
  - {apiGroups: [gpuquota.io], resources: [gpunodes/status], verbs: [patch]}
  - {apiGroups: [gpuquota.io], resources: [gpumeters], verbs: [create, patch]}
  - {apiGroups: [gpuquota.io], resources: [gpuusagejournals], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "gpuquota.metadata" $agent }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpuquota-stop-kills], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch]}
  {{ include "gpuquota.openShiftRule" "privileged" }}
---
{{ include "gpuquota.roleBinding" $agent }}
---
# RBAC cannot say "its own node", but the agent's token names it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gpuquota.clusterMetadata" $agent }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [gpuquota.io], apiVersions: ["*"], resources: [gpunodes, gpunodes/status, gpumeters], operations: [CREATE, UPDATE]}
      - {apiGroups: [coordination.k8s.io], apiVersions: ["*"], resources: [leases], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:gpuquota-agent'
  validations:
    - expression: >-
        (request.kind.kind == 'GpuMeter' ? [object, oldObject].filter(it, it != null).map(it, string(it.spec.node)) : [request.name])
          .all(node, node in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]))
      reason: Forbidden
      message: an agent may write only its own node's GpuNode and Lease, and its own GpuMeter
---
{{ include "gpuquota.policyBinding" $agent }}
