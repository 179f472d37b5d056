{{- if .Values.scheduler.enabled }}
{{- $scheduler := list . "scheduler" }}
{{- /* Providers add a suffix that the stock image lacks, as in v1.34.1-eks-113cf36, and some tools give only 1.34. */}}
{{- $cluster := semver .Capabilities.KubeVersion.Version }}
{{- $tag := .Values.scheduler.image.tag | default (printf "v%d.%d.%d" $cluster.Major $cluster.Minor $cluster.Patch) }}
{{- /* From 1.31 it is ready only once it has read the cluster, which one that is too new for it never does. */}}
{{- $hasReadyz := regexMatch "^v?1[.](3[1-9]|[4-9][0-9])([^0-9]|$)" $tag }}
apiVersion: apps/v1
kind: Deployment
{{ include "gpuquota.metadata" $scheduler }}
spec:
  replicas: {{ .Values.scheduler.replicas }}
  {{- with .Values.scheduler.updateStrategy }}
  strategy: {{ toJson . }}
  {{- end }}
  selector:
    matchLabels: {{- include "gpuquota.selector" "scheduler" | nindent 6 }}
  template:
    {{- $annotations := dict "checksum/config" (include "gpuquota.schedulerConfig" . | sha256sum) }}
    metadata: {{- include "gpuquota.podMetadata" (append $scheduler $annotations) | nindent 6 }}
    spec:
      serviceAccountName: gpuquota-scheduler
      priorityClassName: {{ .Values.scheduler.priorityClassName | default "" | quote }}
      {{ include "gpuquota.pullSecrets" . }}
      {{ include "gpuquota.nodeSelector" (.Values.scheduler.nodeSelector | default .Values.operator.nodeSelector) }}
      tolerations: {{ .Values.scheduler.tolerations | default .Values.operator.tolerations | toJson }}
      {{- include "gpuquota.placement" $scheduler | nindent 6 }}
      securityContext: {runAsUser: 65532, runAsGroup: 65532}
      # A sidecar: kube-scheduler starts once it has read the cluster, and stops before it.
      initContainers:
        - name: extender
          restartPolicy: Always
          {{- include "gpuquota.image" . | nindent 10 }}
          command: [gpuquota-operator, extender]
          args:
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            - --placement-policy={{ .Values.placementPolicy }}
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports:
            - {name: health, containerPort: 8080}
          resources: {{ toJson .Values.scheduler.extenderResources }}
          startupProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
          {{- include "gpuquota.probes" . | nindent 10 }}
          {{- include "gpuquota.unprivileged" . | nindent 10 }}
      containers:
        - name: kube-scheduler
          image: {{ printf "%s:%s" (include "gpuquota.repository" (list . .Values.scheduler.image.repository)) $tag | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [kube-scheduler]
          args:
            - --config=/etc/gpuquota/config.yaml
            - --logging-format={{ .Values.logFormat }}
            # Its port serves only probes, so it needs no client CA from kube-system.
            - --authentication-skip-lookup
          resources: {{ toJson .Values.scheduler.resources }}
          # The extender's port: without one it can place nothing, and should give up the lease.
          livenessProbe:
            httpGet: {path: /readyz, port: 8080}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: {{ $hasReadyz | ternary "/readyz" "/healthz" }}, port: 10259, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
          {{- include "gpuquota.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/gpuquota, readOnly: true}
      volumes:
        - {name: config, configMap: {name: gpuquota-scheduler}}
---
{{ include "gpuquota.disruptionBudget" $scheduler }}
{{- end }}
