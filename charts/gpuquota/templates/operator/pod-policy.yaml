{{- $pods := list . "pods" -}}
# Guards updates to GPU pods. It runs inside the API server, so it holds while the operator is down.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gpuquota.clusterMetadata" $pods }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE]}
    objectSelector:
      matchExpressions:
        - {key: gpuquota.io/managed, operator: Exists}
  matchConditions:
    - name: not-the-operator
      expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:gpuquota-operator'
  variables:
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: changedAnnotations
      expression: >-
        (variables.before.map(key, key) + variables.after.map(key, key)).filter(key,
          (key.startsWith('record.gpuquota.io/') && key != 'record.gpuquota.io/retried' ||
            key in ['gpuquota.io/exclusive', 'gpuquota.io/vendor', 'gpuquota.io/model', 'gpuquota.io/avoid-model',
              'gpuquota.io/gpu-ids', 'gpuquota.io/avoid-gpu-ids', 'gpuquota.io/placement-policy',
              'gpuquota.io/gang', 'gpuquota.io/gang-size']) &&
          variables.before[?key] != variables.after[?key])
    - name: reservations
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([])).map(c, dyn(c))
          .filter(c, c.?resources.?limits[?'gpuquota.io/memory'].hasValue())
          .map(c, {'key': 'limit.gpuquota.io/' + c.name, 'size': string(c.resources.limits['gpuquota.io/memory'])})
    - name: newLimits
      expression: >-
        variables.after.filter(key,
          key.startsWith('limit.gpuquota.io/') && variables.before[?key] != variables.after[?key])
    - name: badLimits
      expression: >-
        variables.newLimits.filter(key, !(
          variables.after[key].matches('^[0-9.]{1,20}([KMGTP]i|[kMGTP])?$') && isQuantity(variables.after[key]) &&
          !quantity(variables.after[key]).isLessThan(quantity('64Mi')) &&
          !quantity(variables.after[key]).isGreaterThan(quantity('1Pi'))))
    - name: conditionsBefore
      expression: oldObject.?status.?conditions.orValue([]).filter(c, c.type.startsWith('gpuquota.io/'))
    - name: conditionsAfter
      expression: object.?status.?conditions.orValue([]).filter(c, c.type.startsWith('gpuquota.io/'))
  validations:
    - expression: >-
        !oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'gpuquota.io/quota') ||
        object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'gpuquota.io/quota')
      reason: Forbidden
      message: only gpuquota removes the gate gpuquota.io/quota; the pod starts when its quota has room
    - expression: size(variables.changedAnnotations) == 0
      reason: Forbidden
      messageExpression: "'the annotation ' + variables.changedAnnotations[0] + ' is fixed when the pod is created'"
    - expression: oldObject.metadata.?labels[?'gpuquota.io/managed'] == object.metadata.?labels[?'gpuquota.io/managed']
      reason: Forbidden
      message: the label gpuquota.io/managed is fixed when the pod is created
    - expression: variables.newLimits.all(key, variables.reservations.exists(r, r.key == key))
      message: "limit.gpuquota.io/CONTAINER names no container that has GPU memory: check its spelling"
    - expression: size(variables.badLimits) == 0
      messageExpression: >-
        variables.badLimits[0] + ' must be a size from 64Mi to 1Pi, such as 8Gi, with no space and no B'
    # Floats hold every size up to 8Pi exactly.
    - expression: >-
        size(variables.newLimits) == 0 || size(variables.badLimits) > 0 ||
        !('record.gpuquota.io/max-limit' in variables.before) ||
        variables.reservations.map(r, [r.size, variables.after[?r.key].orValue(r.size)]
          .map(size, quantity(size).asApproximateFloat()).max()).sum() <=
        quantity(variables.before['record.gpuquota.io/max-limit']).asApproximateFloat()
      reason: Forbidden
      messageExpression: >-
        'the limits of this pod may add up to at most ' + variables.before['record.gpuquota.io/max-limit'] +
        ', by the perPod.maxLimit of the quotas that admitted it'
    # A kubelet's status writes must never be refused.
    - expression: >-
        'system:nodes' in request.userInfo.groups ||
        size(variables.conditionsAfter) == size(variables.conditionsBefore) &&
        variables.conditionsAfter.all(c, variables.conditionsBefore.exists(old,
          old.type == c.type && old.status == c.status && old.?reason == c.?reason && old.?message == c.?message))
      reason: Forbidden
      message: only gpuquota writes the conditions gpuquota.io/*
---
{{ include "gpuquota.policyBinding" $pods }}
