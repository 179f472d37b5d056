apiVersion: v1
kind: Pod
{{- /* The pod is kept for `helm test --logs`. A finished pod holds no GPU memory. */}}
{{- $own := dict "gpuquota.io/vendor" .Values.test.vendor "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation" }}
metadata:
  name: gpuquota-test
  namespace: {{ .Release.Namespace | quote }}
  {{- include "gpuquota.podMetadata" (list . "test" $own) | nindent 2 }}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{ include "gpuquota.pullSecrets" . }}
  tolerations: {{ toJson .Values.agent.tolerations }}
  containers:
    - name: limit-holds
      {{- include "gpuquota.image" . | nindent 6 }}
      command: [sh, -c]
      args:
        - |
          fail() { echo "FAILED: $1"; exit 1; }
          within=$(gpuquota probe --allocate 256Mi) || fail "256Mi was not granted under a limit of 2Gi: $within"
          echo "$within"
          case "$within" in *" total=2Gi "*) ;; *) fail "the GPU's size is not the limit of 2Gi" ;; esac
          gpuquota probe --allocate 2049Mi
          [ $? -eq 3 ] || fail "more than the limit of 2Gi was not refused as out of memory"
          echo "The limit holds."
      resources:
        limits: {gpuquota.io/memory: 2Gi}
      {{- include "gpuquota.unprivileged" . | nindent 6 }}
