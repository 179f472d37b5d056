{{- /* Takes (list WEIGHT DELETE-POLICY). Helm makes hooks in order of weight. */ -}}
{{- define "gpuquota.uninstallHook" -}}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-weight: {{ first . | quote }}
  helm.sh/hook-delete-policy: {{ last . }}
{{- end }}

{{- if .Values.uninstall.hook }}
{{- $uninstall := list . "uninstall" }}
{{- $always := "before-hook-creation,hook-succeeded,hook-failed" }}
{{- $role := include "gpuquota.uninstallHook" (list 0 $always) | nindent 2 }}
{{- $binding := include "gpuquota.uninstallHook" (list 1 $always) | nindent 2 }}
# The rights are hooks too, so they exist only while `helm uninstall` runs.
apiVersion: v1
kind: ServiceAccount
{{ include "gpuquota.metadata" $uninstall }}{{ $role }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gpuquota.clusterMetadata" $uninstall }}{{ $role }}
rules:
  {{- $guards := "[mutatingwebhookconfigurations, validatingwebhookconfigurations, validatingadmissionpolicies, validatingadmissionpolicybindings]" }}
  - {apiGroups: [admissionregistration.k8s.io], resources: {{ $guards }}, verbs: [list]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: {{ $guards }}
    resourceNames: [gpuquota-operator, gpuquota-pods, gpuquota-agent]
    verbs: [delete]
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], resourceNames: [gpuquota-operator], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, delete]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "gpuquota.metadata" $uninstall }}{{ $role }}
rules:
  - {apiGroups: [apps], resources: [deployments, daemonsets], verbs: [list, delete]}
{{- range $kind, $metadata := dict "ClusterRole" "gpuquota.clusterMetadata" "Role" "gpuquota.metadata" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include $metadata $uninstall }}{{ $binding }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: gpuquota-uninstall}
subjects:
  - {kind: ServiceAccount, name: gpuquota-uninstall, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
# A tool that knows hooks makes this only after the Job has ended. `helm template | kubectl apply`
# makes both at once, and the Job then removes nothing.
apiVersion: v1
kind: ConfigMap
{{ include "gpuquota.metadata" $uninstall }}
  annotations:
    helm.sh/hook: post-delete
    helm.sh/hook-delete-policy: {{ $always }}
data: {NOT_A_HOOK: "true"}
---
apiVersion: batch/v1
kind: Job
{{ include "gpuquota.metadata" $uninstall }}
  {{- /* One that fails stays, for its log. */}}
  {{- include "gpuquota.uninstallHook" (list 2 "before-hook-creation,hook-succeeded") | nindent 2 }}
    # So `helm uninstall` itself lists the pods that are stranded.
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  backoffLimit: 2
  # Within Helm's default timeout of five minutes.
  activeDeadlineSeconds: 280
  ttlSecondsAfterFinished: 86400
  template:
    metadata: {{- include "gpuquota.podMetadata" (append $uninstall dict) | nindent 6 }}
    spec:
      restartPolicy: Never
      serviceAccountName: gpuquota-uninstall
      {{ include "gpuquota.pullSecrets" . }}
      {{ include "gpuquota.nodeSelector" .Values.operator.nodeSelector }}
      tolerations: {{ toJson .Values.operator.tolerations }}
      containers:
        - name: uninstall
          {{- include "gpuquota.image" . | nindent 10 }}
          command: [sh, -c]
          args:
            - |
              [ -n "$NOT_A_HOOK" ] || exec gpuquota uninstall --yes
              echo "Nothing was removed: the ConfigMap gpuquota-uninstall exists, so hooks were applied as plain manifests."
              echo "Delete what has the label app.kubernetes.io/component=uninstall, and render with --no-hooks."
          envFrom:
            - configMapRef: {name: gpuquota-uninstall, optional: true}
          resources: {{ toJson .Values.operator.resources }}
          {{- include "gpuquota.unprivileged" . | nindent 10 }}
{{- end }}
