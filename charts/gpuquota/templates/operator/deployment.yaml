{{- $operator := list . "operator" -}}
{{- $webhookPort := .Values.operator.webhookPort | default 10250 | int -}}
{{- $healthPort := .Values.operator.healthPort | default 8080 | int -}}
{{- $strategy := .Values.operator.updateStrategy -}}
{{- if .Values.operator.hostNetwork -}}
{{- if eq $webhookPort 10250 -}}
{{- fail "operator.hostNetwork: the kubelet uses port 10250, so set operator.webhookPort to another port, such as 10260" -}}
{{- end -}}
{{- if and .Values.agent.hostNetwork (has (.Values.agent.healthPort | default 8080 | int) (list $healthPort $webhookPort)) -}}
{{- fail "agent.hostNetwork and operator.hostNetwork: the two can share a node, so set agent.healthPort to a port that the operator does not use" -}}
{{- end -}}
{{- /* A new pod cannot share a node with an old one, and there may be no spare node. */ -}}
{{- $strategy = $strategy | default (dict "rollingUpdate" (dict "maxSurge" 0 "maxUnavailable" 1)) -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
{{ include "gpuquota.metadata" $operator }}
spec:
  replicas: {{ .Values.operator.replicas }}
  {{- with $strategy }}
  strategy: {{ toJson . }}
  {{- end }}
  selector:
    matchLabels: {{- include "gpuquota.selector" "operator" | nindent 6 }}
  template:
    metadata: {{- include "gpuquota.podMetadata" (append $operator dict) | nindent 6 }}
    spec:
      serviceAccountName: gpuquota-operator
      priorityClassName: {{ .Values.operator.priorityClassName | default "" | quote }}
      {{ include "gpuquota.pullSecrets" . }}
      {{ include "gpuquota.nodeSelector" .Values.operator.nodeSelector }}
      tolerations: {{ toJson .Values.operator.tolerations }}
      {{- include "gpuquota.placement" $operator | nindent 6 }}
      {{- include "gpuquota.network" .Values.operator | nindent 6 }}
      containers:
        - name: operator
          {{- include "gpuquota.image" . | nindent 10 }}
          command: [gpuquota-operator]
          args:
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            - --webhook-port={{ $webhookPort }}
            - --health-port={{ $healthPort }}
            - --certificate-lifetime={{ .Values.operator.certificateLifetime }}
            - --status-writes-per-second={{ .Values.operator.statusWritesPerSecond }}
            {{- with .Values.operator.gangTimeout }}
            - --gang-timeout={{ . }}
            {{- end }}
            {{- with (.Values.accounting).interval }}
            - --accounting-interval={{ . }}
            {{- end }}
            {{- range .Values.gpuTaints }}
            - --tolerate={{ . }}
            {{- end }}
            {{- with .Values.compat.gpuSize }}
            {{- if not (regexMatch "^([1-9][0-9]{2,6}(Mi|M)|[1-9][0-9]{0,3}([.][0-9]{1,3})?(Gi|G))$" (toString .)) }}
            {{- fail (printf "compat.gpuSize: %q is not a GPU's size; write a number and Mi or Gi, such as 40000Mi or 80Gi" (toString .)) }}
            {{- end }}
            - --compat-gpu-size={{ . }}
            {{- end }}
            {{- if .Values.scheduler.enabled }}
            {{- range prepend (.Values.scheduler.replaces | default list) "default-scheduler" }}
            - --replace-scheduler={{ . }}
            {{- end }}
            {{- end }}
            {{- with .Values.runtimeClassName }}
            - {{ printf "--runtime-class=%s" . | quote }}
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports:
            - {name: webhook, containerPort: {{ $webhookPort }}}
            - {name: health, containerPort: {{ $healthPort }}}
          resources: {{ toJson .Values.operator.resources }}
          {{- include "gpuquota.probes" . | nindent 10 }}
          {{- include "gpuquota.unprivileged" . | nindent 10 }}
---
{{ include "gpuquota.disruptionBudget" $operator }}
