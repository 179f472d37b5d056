{{- $agent := list . "agent" -}}
{{- $findsDriver := eq .Values.nvidia.driverRoot "auto" -}}
{{- $findsAccess := eq .Values.gpuAccess "auto" -}}
{{- $driverRoot := clean .Values.nvidia.driverRoot -}}
{{- $port := .Values.agent.healthPort | default 8080 -}}
{{- if and (eq .Values.gpuAccess "direct") (eq $driverRoot "/") -}}
{{- fail "gpuAccess: direct mounts nvidia.driverRoot into every GPU pod, so set that to the driver's own directory, such as /home/kubernetes/bin/nvidia" -}}
{{- end -}}
{{- if not (has (((.Values.agent.updateStrategy).rollingUpdate).maxSurge | default 0 | toString) (list "0" "0%")) -}}
{{- fail "agent.updateStrategy: two agents must not run on one node, so remove maxSurge" -}}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
{{ include "gpuquota.metadata" $agent }}
spec:
  selector:
    matchLabels: {{- include "gpuquota.selector" "agent" | nindent 6 }}
  updateStrategy: {{ .Values.agent.updateStrategy | default (dict "rollingUpdate" (dict "maxUnavailable" "10%")) | toJson }}
  template:
    metadata: {{- include "gpuquota.podMetadata" (append $agent dict) | nindent 6 }}
    spec:
      serviceAccountName: gpuquota-agent
      priorityClassName: {{ .Values.agent.priorityClassName | default "" | quote }}
      {{ include "gpuquota.pullSecrets" . }}
      {{ include "gpuquota.nodeSelector" .Values.agent.nodeSelector }}
      {{- with .Values.agent.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      {{- include "gpuquota.network" .Values.agent | nindent 6 }}
      tolerations:
        {{- range .Values.gpuTaints }}
        - {key: {{ quote . }}, operator: Exists, effect: NoSchedule}
        {{- end }}
        {{- range .Values.agent.tolerations }}
        - {{ toJson . }}
        {{- end }}
      # The driver names processes by their IDs on the node.
      hostPID: true
      containers:
        - name: agent
          {{- include "gpuquota.image" . | nindent 10 }}
          command: [gpuquota-device-plugin]
          args:
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            - {{ printf "--state-dir=%s" .Values.agent.stateDir | quote }}
            - --slots-per-gpu={{ .Values.agent.slotsPerGpu }}
            - --placement-policy={{ .Values.placementPolicy }}
            - --grace-period={{ .Values.agent.gracePeriod }}
            {{- if hasKey .Values.agent "excessAllowance" }}
            - --excess-allowance={{ .Values.agent.excessAllowance }}
            {{- end }}
            {{- if .Values.agent.dmem }}
            - --dmem
            {{- end }}
            - --report-interval={{ .Values.agent.reportInterval }}
            {{- with .Values.agent.idleAfter }}
            - --idle-after={{ . }}
            {{- end }}
            {{- with (.Values.accounting).interval }}
            - --accounting-interval={{ . }}
            {{- end }}
            - --health-port={{ $port }}
            {{- if not $findsDriver }}
            - {{ printf "--nvidia-driver-root=%s" (clean (printf "/driver/%s" (base $driverRoot))) | quote }}
            - {{ printf "--nvidia-driver-dir=%s" $driverRoot | quote }}
            {{- end }}
            {{- range .Values.agent.excludeGpus }}
            - {{ printf "--exclude-gpu=%s" . | quote }}
            {{- end }}
            - --gpu-access={{ kebabcase .Values.gpuAccess }}
            {{- if or $findsDriver $findsAccess }}
            - --node-root=/node
            {{- end }}
            {{- if $findsAccess }}
            - --cdi-dir=/cdi
            {{- with .Values.runtimeClassName }}
            - {{ printf "--runtime-class=%s" . | quote }}
            {{- end }}
            {{- end }}
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          ports:
            - {name: health, containerPort: {{ $port }}}
          resources: {{ toJson .Values.agent.resources }}
          {{- include "gpuquota.probes" . | nindent 10 }}
          # The default path would make a file in the node's /dev.
          terminationMessagePath: /termination-log
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # Nothing less lets a container open device nodes that appear after it starts.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: state, mountPath: {{ quote .Values.agent.stateDir }}}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            {{- if not $findsDriver }}
            - {name: driver, mountPath: /driver, readOnly: true, mountPropagation: HostToContainer}
            {{- end }}
            {{- if or $findsDriver $findsAccess }}
            - {name: node, mountPath: /node, readOnly: true, mountPropagation: HostToContainer}
            {{- end }}
            {{- if $findsAccess }}
            - {name: cdi, mountPath: /cdi}
            {{- end }}
            - {name: dev, mountPath: /dev}
            - {name: cgroups, mountPath: /host/sys/fs/cgroup}
      volumes:
        - {name: state, hostPath: {path: {{ quote .Values.agent.stateDir }}, type: DirectoryOrCreate}}
        - {name: device-plugins, hostPath: {path: {{ quote .Values.agent.devicePluginDir }}, type: Directory}}
        - {name: pod-resources, hostPath: {path: {{ quote .Values.agent.podResourcesDir }}, type: Directory}}
        {{- if not $findsDriver }}
        # The directory above it: a driver container mounts the root itself anew at each upgrade.
        - {name: driver, hostPath: {path: {{ dir $driverRoot | quote }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- if or $findsDriver $findsAccess }}
        - {name: node, hostPath: {path: /, type: Directory}}
        {{- end }}
        {{- if $findsAccess }}
        - {name: cdi, hostPath: {path: /run/cdi, type: DirectoryOrCreate}}
        {{- end }}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
