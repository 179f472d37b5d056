{{- if (.Values.networkPolicy).enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "gpuquota.metadata" (list . "network") }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: gpuquota}
  policyTypes: [Ingress, Egress]
  ingress:
    # No selector can name a managed API server.
    - ports: [{port: webhook}]
    # Some network plugins do not see the port names of a sidecar, such as the extender.
    - ports: [{port: health}, {port: 8080}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
  egress:
    - ports:
        {{- range .Values.networkPolicy.apiServerPorts | default (list 443 6443) }}
        - {port: {{ . }}}
        {{- end }}
{{- end }}
