{{- $operator := list . "operator" -}}
# The operator fills this with its certificates, and so needs no right to create Secrets.
apiVersion: v1
kind: Secret
{{ include "gpuquota.metadata" $operator }}
---
apiVersion: v1
kind: Service
{{ include "gpuquota.metadata" $operator }}
spec:
  selector: {{- include "gpuquota.selector" "operator" | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "gpuquota.clusterMetadata" $operator }}
  annotations:
    # AKS would otherwise rewrite the selectors below, and the next upgrade would conflict with it.
    admissions.enforcer/disabled: "true"
webhooks:
  # First, so that the next entry sees the pod in our own terms. The names are those of crds/src/foreign.rs and operator/src/compat.
  - name: compat.gpuquota.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    clientConfig:
      service: {name: gpuquota-operator, namespace: {{ .Release.Namespace | quote }}, path: /compat}
    namespaceSelector:
      matchLabels: {gpuquota.io/compat: enabled}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    matchConditions:
      - name: asks-for-a-gpu
        expression: >-
          [object.spec.?containers.orValue([]), object.spec.?initContainers.orValue([])].exists(list,
            list.exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(sizes,
              sizes.exists(name,
                name in ['gpuquota.io/gpu', 'nvidia.com/gpu', 'nvidia.com/gpu.shared', 'amd.com/gpu', 'volcano.sh/vgpu-number',
                  'volcano.sh/gpu-number'] && sizes[name] != '0' ||
                name in ['gpuquota.io/memory', 'gpuquota.io/memory-percent', 'nvidia.com/gpumem', 'nvidia.com/gpumem-percentage',
                  'nvidia.com/gpucores', 'nvidia.com/priority', 'amd.com/gpumem', 'amd.com/gpucores', 'volcano.sh/vgpu-memory',
                  'volcano.sh/vgpu-memory-percentage', 'volcano.sh/vgpu-cores', 'volcano.sh/gpu-memory'])))) ||
          object.?metadata.?annotations.orValue({}).exists(key,
            key in ['gpu-memory', 'gpu-fraction'] ||
            key.startsWith('nvidia.com/container.') && (key.endsWith('.gpu-memory.request') || key.endsWith('.gpu-memory.limit')) ||
            key.startsWith('kai.scheduler/container.') && key.endsWith('.gpu-memory.portion.limit'))
  - name: pods.gpuquota.io
    admissionReviewVersions: [v1]
    sideEffects: None
    # An outage stops new GPU pods, and by the condition below nothing else.
    failurePolicy: Fail
    # Again after another webhook has added a sidecar.
    reinvocationPolicy: IfNeeded
    clientConfig:
      service: {name: gpuquota-operator, namespace: {{ .Release.Namespace | quote }}, path: /pods}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    matchConditions:
      - name: names-a-gpuquota-resource
        expression: >-
          [object.spec.?containers.orValue([]), object.spec.?initContainers.orValue([])].exists(list,
            list.exists(c,
              c.?resources.?limits.orValue({}).exists(name, name.startsWith('gpuquota.io/')) ||
              c.?resources.?requests.orValue({}).exists(name, name.startsWith('gpuquota.io/'))))
  # An image's own NVIDIA_VISIBLE_DEVICES=all would give such a container every GPU.
  - name: no-gpus.gpuquota.io
    admissionReviewVersions: [v1]
    sideEffects: None
    # These pods need nothing of gpuquota, so an outage must not stop them.
    failurePolicy: Ignore
    timeoutSeconds: 3
    clientConfig:
      service: {name: gpuquota-operator, namespace: {{ .Release.Namespace | quote }}, path: /no-gpus}
    namespaceSelector:
      matchLabels: {gpuquota.io/compat: enabled}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    matchConditions:
      - name: asks-for-zero-gpus
        expression: >-
          [object.spec.?containers.orValue([]), object.spec.?initContainers.orValue([])].exists(list,
            list.exists(c, [c.?resources.?limits.orValue({})].exists(sizes,
              sizes.exists(name, name.matches(r'^(nvidia\.com/|volcano\.sh/v?)gpu') && sizes[name] == '0'))))
  # Nobody sees the warnings for a pod that a controller creates, so they are given for its template.
  - name: advice.gpuquota.io
    admissionReviewVersions: [v1]
    sideEffects: None
    # It changes and refuses nothing.
    failurePolicy: Ignore
    timeoutSeconds: 3
    clientConfig:
      service: {name: gpuquota-operator, namespace: {{ .Release.Namespace | quote }}, path: /advice}
    namespaceSelector:
      matchLabels: {gpuquota.io/compat: enabled}
    objectSelector:
      matchExpressions:
        - {key: gpuquota.io/managed, operator: DoesNotExist}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets, replicasets], operations: [CREATE, UPDATE]}
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE]}
    matchConditions:
      - name: not-from-a-controller
        expression: "!has(object.metadata.ownerReferences)"
      - name: names-another-system
        expression: >-
          [has(object.spec.jobTemplate) ? object.spec.jobTemplate.spec.template : object.spec.?template.orValue(object)].exists(pod,
            pod.spec.?schedulerName.orValue('') in ['hami-scheduler', 'kai-scheduler', 'runai-scheduler'] ||
            ([pod.?metadata.?annotations.orValue({}), pod.?metadata.?labels.orValue({})] +
              (pod.spec.containers + pod.spec.?initContainers.orValue([])).map(c, c.?resources.?limits.orValue({}))).exists(keys,
              keys.exists(key, key.matches(
                r'^(gpu-memory$|gpu-fraction|volcano\.sh/v?gpu-|(nvidia\.com|amd\.com|gpu\.intel\.com|hami\.io|kai\.scheduler|run\.?ai)/)'))))
  # The same for gpuquota's own forms, in any namespace.
  - name: templates.gpuquota.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 3
    clientConfig:
      service: {name: gpuquota-operator, namespace: {{ .Release.Namespace | quote }}, path: /templates}
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: NotIn, values: [gpuquota]}
    rules:
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets, replicasets], operations: [CREATE, UPDATE]}
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE]}
    matchConditions:
      - name: not-from-a-controller
        expression: "!has(object.metadata.ownerReferences)"
      - name: names-gpuquota
        expression: >-
          [has(object.spec.jobTemplate) ? object.spec.jobTemplate.spec.template : object.spec.template].exists(pod,
            ([object.metadata.?annotations.orValue({}), object.metadata.?labels.orValue({}),
              pod.?metadata.?annotations.orValue({}), pod.?metadata.?labels.orValue({})] +
              (pod.spec.containers + pod.spec.?initContainers.orValue([])).map(c, c.?resources.?limits.orValue({})) +
              (pod.spec.containers + pod.spec.?initContainers.orValue([])).map(c, c.?resources.?requests.orValue({}))).exists(keys,
              keys.exists(key, key.matches('gpuquota[^/]*/'))))
