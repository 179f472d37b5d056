{{/* A cluster has one gpuquota, so names are fixed: a second release fails instead of competing. */}}

{{- define "gpuquota.selector" -}}
app.kubernetes.io/name: gpuquota
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "gpuquota.labels" -}}
{{- $root := first . -}}
{{- $own := include "gpuquota.selector" (last .) | fromYaml -}}
{{- $_ := set $own "app.kubernetes.io/instance" $root.Release.Name -}}
{{- $_ := set $own "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- $_ := set $own "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- /* Ours win, since selectors depend on them. */ -}}
{{ merge $own ($root.Values.commonLabels | default dict) | toYaml }}
{{- end }}

{{/* A pod's labels and annotations. Takes (list $ COMPONENT OWN-ANNOTATIONS). */}}
{{- define "gpuquota.podMetadata" -}}
{{- $values := (first .).Values -}}
{{- $component := get $values (index . 1) | default dict -}}
{{- $labels := include "gpuquota.labels" (initial .) | fromYaml -}}
{{- $fixed := pick $labels "app.kubernetes.io/name" "app.kubernetes.io/component" -}}
labels: {{ merge $fixed ($component.podLabels | default dict) ($values.podLabels | default dict) $labels | toJson }}
{{- with merge (last .) ($component.podAnnotations | default dict) ($values.podAnnotations | default dict) }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes a component's own node selector. */}}
{{- define "gpuquota.nodeSelector" -}}
nodeSelector: {{ merge (dict) (. | default dict) (dict "kubernetes.io/os" "linux") | toJson }}
{{- end }}

{{/* Takes a component's values. */}}
{{- define "gpuquota.network" -}}
{{- if .hostNetwork -}}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
{{- end }}
{{- end }}

{{- define "gpuquota.pullSecrets" -}}
{{- $secrets := list -}}
{{- range concat .Values.image.pullSecrets ((.Values.global).imagePullSecrets | default list) -}}
{{- $secrets = append $secrets (kindIs "string" . | ternary (dict "name" .) .) -}}
{{- end -}}
imagePullSecrets: {{ uniq $secrets | toJson }}
{{- end }}

{{/* Takes (list $ REPOSITORY). A first part with a dot or a port is a registry, as it is to a container runtime. */}}
{{- define "gpuquota.repository" -}}
{{- with ((first .).Values.global).imageRegistry -}}
{{ trimSuffix "/" . }}/{{ regexReplaceAll "^([^/]*[.:][^/]*|localhost)/" (last $) "" }}
{{- else -}}
{{ last . }}
{{- end -}}
{{- end }}

{{/* OpenShift admits a pod only under a constraint that its account may use. Takes the constraint's name. */}}
{{- define "gpuquota.openShiftRule" -}}
- {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [{{ . }}], verbs: [use]}
{{- end }}

{{/* The metadata of a cluster-wide object. Takes (list $ COMPONENT). */}}
{{- define "gpuquota.clusterMetadata" -}}
metadata:
  name: gpuquota-{{ last . }}
  labels: {{- include "gpuquota.labels" . | nindent 4 }}
{{- end }}

{{/* The metadata of a namespaced object. Takes (list $ COMPONENT). */}}
{{- define "gpuquota.metadata" -}}
{{ include "gpuquota.clusterMetadata" . }}
  namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{/* A component's service account, bound to its cluster role. Takes (list $ COMPONENT). */}}
{{- define "gpuquota.account" -}}
apiVersion: v1
kind: ServiceAccount
{{ include "gpuquota.metadata" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "gpuquota.clusterMetadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuquota-{{ last . }}}
subjects:
  - {kind: ServiceAccount, name: gpuquota-{{ last . }}, namespace: {{ (first .).Release.Namespace | quote }}}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "gpuquota.roleBinding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "gpuquota.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuquota-{{ last . }}}
subjects:
  - {kind: ServiceAccount, name: gpuquota-{{ last . }}, namespace: {{ (first .).Release.Namespace | quote }}}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "gpuquota.policyBinding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "gpuquota.clusterMetadata" . }}
spec:
  policyName: gpuquota-{{ last . }}
  validationActions: [Deny]
{{- end }}

{{- define "gpuquota.image" -}}
image: {{ printf "%s:%s" (include "gpuquota.repository" (list . .Values.image.repository)) (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "gpuquota.probes" -}}
livenessProbe:
  httpGet: {path: /livez, port: health}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: health}
  periodSeconds: 2
  timeoutSeconds: 5
{{- end }}

{{/* A container's security context under the restricted Pod Security Standard. */}}
{{- define "gpuquota.unprivileged" -}}
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* By default a component's replicas keep to different nodes where they can. Takes (list $ COMPONENT). */}}
{{- define "gpuquota.placement" -}}
{{- $values := get (first .).Values (last .) -}}
{{- $own := dict "labelSelector" (dict "matchLabels" (include "gpuquota.selector" (last .) | fromYaml)) -}}
{{- $usual := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" -}}
topologySpreadConstraints:
  {{- range $values.topologySpreadConstraints | default (list $usual) }}
  - {{ hasKey . "labelSelector" | ternary . (merge (dict) . $own) | toJson }}
  {{- end }}
{{- with $values.affinity }}
affinity: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "gpuquota.disruptionBudget" -}}
{{- $budget := (get (first .).Values (last .)).podDisruptionBudget | default dict -}}
{{- if ne (toString $budget.enabled) "false" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "gpuquota.metadata" . }}
spec:
  {{- if $budget.minAvailable }}
  minAvailable: {{ toJson $budget.minAvailable }}
  {{- else }}
  maxUnavailable: {{ hasKey $budget "maxUnavailable" | ternary $budget.maxUnavailable 1 | toJson }}
  {{- end }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "gpuquota.selector" (last .) | nindent 6 }}
{{- end }}
{{- end }}
