# Generated from crds/src by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: clustergpumemoryquotas.gpuquota.io
spec:
  group: gpuquota.io
  names:
    kind: ClusterGpuMemoryQuota
    plural: clustergpumemoryquotas
    shortNames:
    - cgmq
    singular: clustergpumemoryquota
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cohort
      name: Cohort
      type: string
    - jsonPath: .spec.total
      name: Total
      type: string
    - jsonPath: .status.reserved
      name: Reserved
      type: string
    - jsonPath: .status.overQuota
      name: Over-quota
      type: string
    - jsonPath: .status.used
      name: Used
      type: string
    - jsonPath: .status.peak
      name: Peak
      type: string
    - jsonPath: .status.denied
      name: Denied
      type: integer
    - jsonPath: .status.pods
      name: Pods
      type: integer
    - jsonPath: .status.queued
      name: Queued
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.mode
      name: Mode
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ineffective")].reason
      name: Hint
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Bounds the GPU memory that pods in several namespaces may reserve, and reports
          what they use.
        properties:
          spec:
            description: >-
              What the selected pods of the selected namespaces may reserve. A pod must fit
              every quota that selects it.
            properties:
              allowExclusive:
                default: false
                description: Whether pods may keep other pods off their GPUs with gpuquota.io/exclusive.
                type: boolean
              cohort:
                description: >-
                  Quotas that name the same cohort may use each other's idle total. Pods that do
                  so are evicted when its owner needs it.
                maxLength: 63
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be a name of lower-case letters, digits, '-' and '.', such as research
                  rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
              idleTimeout:
                description: >-
                  A pod that has not used its GPUs for this long, such as 8h or 2d, is warned and
                  then evicted. Unset is never.
                maxLength: 20
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be a time above zero, such as 30m, 8h or 2d; leave it out for no timeout
                  rule: self.matches('^([0-9]{1,4}[dhms]){1,4}$') && self.matches('[1-9]')
              mode:
                default: Enforce
                description: >-
                  With Enforce, a pod waits until it fits, and one that never can is refused.
                  With Audit, every pod runs, and the quota only reports what Enforce would have done.
                enum:
                - Enforce
                - Audit
                type: string
              models:
                description: >-
                  Tighter totals for GPUs of some models. A pod runs only on models that had room
                  when it was admitted.
                items:
                  properties:
                    name:
                      description: It covers every GPU that has this in its name, whatever the case.
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          must be a part of one GPU's name, such as H100, with no comma and no space
                          around it
                        rule: self.matches('^[!-+.-~-]([ -+.-~-]*[!-+.-~-])?$')
                    total:
                      description: >-
                        The most that the reservations on those GPUs may add up to. 0 keeps the pods
                        off them.
                      maxLength: 32
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: must be a number and a unit such as 8Gi or 512Mi, with no space and no B
                        messageExpression: "'\"%s\" must be a number and a unit such as 8Gi or 512Mi, with no space and no B'.format([self])"
                        rule: (type(self) == int || isQuantity(self))
                      - message: must not be negative; write a size such as 8Gi
                        rule: "[(type(self) == int ? quantity('0').add(int(self)) : quantity(self))].all(it, it.compareTo(quantity('0')) >= 0)"
                      - message: must be 0, or at least 64Mi; a plain number is bytes, so add Mi or Gi
                        rule: "[(type(self) == int ? quantity('0').add(int(self)) : quantity(self))].all(it, it.compareTo(quantity('0')) <= 0 || !it.isLessThan(quantity('64Mi')))"
                      - message: must be at most 1Pi; write a size such as 8Gi
                        rule: "[(type(self) == int ? quantity('0').add(int(self)) : quantity(self))].all(it, !it.isGreaterThan(quantity('1Pi')))"
                  required:
                  - name
                  - total
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-validations:
                - message: names a model twice; keep one total for each, whatever its case
                  rule: >-
                    self.all(one, self.exists_one(other, other.name.lowerAscii() ==
                    one.name.lowerAscii()))
              namespaceSelector:
                description: The namespaces that the quota spans, by their labels. {} is every namespace.
                properties:
                  matchExpressions:
                    description: Conditions that its labels must all meet.
                    items:
                      properties:
                        key:
                          description: The label's name.
                          maxLength: 317
                          type: string
                          x-kubernetes-validations:
                          - message: "must be a label name: letters, digits, '-', '_' and '.', such as team or example.com/team"
                            rule: >-
                              self.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                        operator:
                          description: How the label relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values, for In and NotIn.
                          items:
                            maxLength: 63
                            type: string
                            x-kubernetes-validations:
                            - message: "must be one label value: letters, digits, '-', '_' and '.'"
                              rule: self.matches('^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$')
                          maxItems: 64
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: In and NotIn need at least one value; Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 32
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: "must be one label value: letters, digits, '-', '_' and '.'"
                        rule: self.matches('^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$')
                    description: Labels that it must all have.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: "each key must be a label name: letters, digits, '-', '_' and '.', such as team or example.com/team"
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                type: object
              overQuotaLimit:
                description: >-
                  The most that the quota may hold above its total. Unset is all that is idle in
                  its cohort.
                maxLength: 32
                nullable: true
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a number and a unit such as 8Gi or 512Mi, with no space and no B
                  messageExpression: "'\"%s\" must be a number and a unit such as 8Gi or 512Mi, with no space and no B'.format([self])"
                  rule: (type(self) == int || isQuantity(self))
                - message: must not be negative; write a size such as 8Gi
                  rule: "!(type(self) == int || isQuantity(self)) || [(type(self) == int ? quantity('0').add(int(self)) : quantity(self))].all(it, it.compareTo(quantity('0')) >= 0)"
                - message: must be 0, or at least 64Mi; a plain number is bytes, so add Mi or Gi
                  rule: "!(type(self) == int || isQuantity(self)) || [(type(self) == int ? quantity('0').add(int(self)) : quantity(self))].all(it, it.compareTo(quantity('0')) <= 0 || !it.isLessThan(quantity('64Mi')))"
                - message: must be at most 1Pi; write a size such as 8Gi
                  rule: "!(type(self) == int || isQuantity(self)) || [(type(self) == int ? quantity('0').add(int(self)) : quantity(self))].all(it, !it.isGreaterThan(quantity('1Pi')))"
              perContainer:
                description: Settings for each container.
                nullable: true
                properties:
                  default:
                    description: >-
                      The reservation of a container that asks for gpuquota.io/gpu and no
                      gpuquota.io/memory.
                    maxLength: 32
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number and a unit such as 8Gi or 512Mi, with no space and no B
                      messageExpression: "'\"%s\" must be a number and a unit such as 8Gi or 512Mi, with no space and no B'.format([self])"
                      rule: (type(self) == int || isQuantity(self))
                    - message: must not be negative; write a size such as 8Gi
                      rule: "!(type(self) == int || isQuantity(self)) || [(type(self) == int ? quantity('0').add(int(self)) : quantity(self))].all(it, it.compareTo(quantity('0')) >= 0)"
                    - message: must be at least 64Mi; a plain number is bytes, so add Mi or Gi
                      rule: "!(type(self) == int || isQuantity(self)) || [(type(self) == int ? quantity('0').add(int(self)) : quantity(self))].all(it, it.compareTo(quantity('0')) < 0 || !it.isLessThan(quantity('64Mi')))"
                    - message: must be at most 1Pi; write a size such as 8Gi
                      rule: "!(type(self) == int || isQuantity(self)) || [(type(self) == int ? quantity('0').add(int(self)) : quantity(self))].all(it, !it.isGreaterThan(quantity('1Pi')))"
                type: object
              perPod:
                description: Bounds on each pod.
                nullable: true
                properties:
                  max:
                    description: The most that one pod may reserve.
                    maxLength: 32
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number and a unit such as 8Gi or 512Mi, with no space and no B
                      messageExpression: "'\"%s\" must be a number and a unit such as 8Gi or 512Mi, with no space and no B'.format([self])"
                      rule: (type(self) == int || isQuantity(self))
                    - message: must not be negative; write a size such as 8Gi
                      rule: "!(type(self) == int || isQuantity(self)) || [(type(self) == int ? quantity('0').add(int(self)) : quantity(self))].all(it, it.compareTo(quantity('0')) >= 0)"
                    - message: must be 0, or at least 64Mi; a plain number is bytes, so add Mi or Gi
                      rule: "!(type(self) == int || isQuantity(self)) || [(type(self) == int ? quantity('0').add(int(self)) : quantity(self))].all(it, it.compareTo(quantity('0')) <= 0 || !it.isLessThan(quantity('64Mi')))"
                    - message: must be at most 1Pi; write a size such as 8Gi
                      rule: "!(type(self) == int || isQuantity(self)) || [(type(self) == int ? quantity('0').add(int(self)) : quantity(self))].all(it, !it.isGreaterThan(quantity('1Pi')))"
                  maxLimit:
                    description: >-
                      The most that one pod's limits may add up to. Unset allows none above a
                      reservation.
                    maxLength: 32
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number and a unit such as 8Gi or 512Mi, with no space and no B
                      messageExpression: "'\"%s\" must be a number and a unit such as 8Gi or 512Mi, with no space and no B'.format([self])"
                      rule: (type(self) == int || isQuantity(self))
                    - message: must not be negative; write a size such as 8Gi
                      rule: "!(type(self) == int || isQuantity(self)) || [(type(self) == int ? quantity('0').add(int(self)) : quantity(self))].all(it, it.compareTo(quantity('0')) >= 0)"
                    - message: must be 0, or at least 64Mi; a plain number is bytes, so add Mi or Gi
                      rule: "!(type(self) == int || isQuantity(self)) || [(type(self) == int ? quantity('0').add(int(self)) : quantity(self))].all(it, it.compareTo(quantity('0')) <= 0 || !it.isLessThan(quantity('64Mi')))"
                    - message: must be at most 1Pi; write a size such as 8Gi
                      rule: "!(type(self) == int || isQuantity(self)) || [(type(self) == int ? quantity('0').add(int(self)) : quantity(self))].all(it, !it.isGreaterThan(quantity('1Pi')))"
                type: object
              preemption:
                default: Never
                description: >-
                  LowerPriority lets a queued pod have this quota's pods of lower priority
                  evicted. Never does not.
                enum:
                - Never
                - LowerPriority
                type: string
              selector:
                description: The pods that the quota covers. Unset is every pod.
                nullable: true
                properties:
                  matchExpressions:
                    description: Conditions that its labels must all meet.
                    items:
                      properties:
                        key:
                          description: The label's name.
                          maxLength: 317
                          type: string
                          x-kubernetes-validations:
                          - message: "must be a label name: letters, digits, '-', '_' and '.', such as team or example.com/team"
                            rule: >-
                              self.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                        operator:
                          description: How the label relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values, for In and NotIn.
                          items:
                            maxLength: 63
                            type: string
                            x-kubernetes-validations:
                            - message: "must be one label value: letters, digits, '-', '_' and '.'"
                              rule: self.matches('^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$')
                          maxItems: 64
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: In and NotIn need at least one value; Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 32
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: "must be one label value: letters, digits, '-', '_' and '.'"
                        rule: self.matches('^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$')
                    description: Labels that it must all have.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: "each key must be a label name: letters, digits, '-', '_' and '.', such as team or example.com/team"
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                type: object
              total:
                description: >-
                  The most that the pods' reservations may add up to. 0 admits nothing; unset is
                  no bound.
                maxLength: 32
                nullable: true
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a number and a unit such as 8Gi or 512Mi, with no space and no B
                  messageExpression: "'\"%s\" must be a number and a unit such as 8Gi or 512Mi, with no space and no B'.format([self])"
                  rule: (type(self) == int || isQuantity(self))
                - message: must not be negative; write a size such as 8Gi
                  rule: "!(type(self) == int || isQuantity(self)) || [(type(self) == int ? quantity('0').add(int(self)) : quantity(self))].all(it, it.compareTo(quantity('0')) >= 0)"
                - message: must be 0, or at least 64Mi; a plain number is bytes, so add Mi or Gi
                  rule: "!(type(self) == int || isQuantity(self)) || [(type(self) == int ? quantity('0').add(int(self)) : quantity(self))].all(it, it.compareTo(quantity('0')) <= 0 || !it.isLessThan(quantity('64Mi')))"
                - message: must be at most 1Pi; write a size such as 8Gi
                  rule: "!(type(self) == int || isQuantity(self)) || [(type(self) == int ? quantity('0').add(int(self)) : quantity(self))].all(it, !it.isGreaterThan(quantity('1Pi')))"
            required:
            - namespaceSelector
            type: object
            x-kubernetes-validations:
            - fieldPath: .perContainer.default
              message: must not be above perPod.max; lower it, or raise perPod.max
              rule: "!(has(self.perContainer) && has(self.perContainer.default) && (type(self.perContainer.default) == int || isQuantity(self.perContainer.default)) && has(self.perPod) && has(self.perPod.max) && (type(self.perPod.max) == int || isQuantity(self.perPod.max))) || !(type(self.perContainer.default) == int ? quantity('0').add(int(self.perContainer.default)) : quantity(self.perContainer.default)).isGreaterThan((type(self.perPod.max) == int ? quantity('0').add(int(self.perPod.max)) : quantity(self.perPod.max)))"
            - fieldPath: .perContainer.default
              message: must not be above perPod.maxLimit; lower it, or raise perPod.maxLimit
              rule: "!(has(self.perContainer) && has(self.perContainer.default) && (type(self.perContainer.default) == int || isQuantity(self.perContainer.default)) && has(self.perPod) && has(self.perPod.maxLimit) && (type(self.perPod.maxLimit) == int || isQuantity(self.perPod.maxLimit))) || !(type(self.perContainer.default) == int ? quantity('0').add(int(self.perContainer.default)) : quantity(self.perContainer.default)).isGreaterThan((type(self.perPod.maxLimit) == int ? quantity('0').add(int(self.perPod.maxLimit)) : quantity(self.perPod.maxLimit)))"
            - fieldPath: .perPod.max
              message: must not be above perPod.maxLimit; lower it, or raise perPod.maxLimit
              rule: "!(has(self.perPod) && has(self.perPod.max) && (type(self.perPod.max) == int || isQuantity(self.perPod.max)) && has(self.perPod) && has(self.perPod.maxLimit) && (type(self.perPod.maxLimit) == int || isQuantity(self.perPod.maxLimit))) || !(type(self.perPod.max) == int ? quantity('0').add(int(self.perPod.max)) : quantity(self.perPod.max)).isGreaterThan((type(self.perPod.maxLimit) == int ? quantity('0').add(int(self.perPod.maxLimit)) : quantity(self.perPod.maxLimit)))"
            - fieldPath: .overQuotaLimit
              message: >-
                needs spec.cohort; name the cohort whose idle total it may use, or remove
                overQuotaLimit
              rule: "!has(self.overQuotaLimit) || has(self.cohort)"
            - fieldPath: .cohort
              message: >-
                needs spec.total; say what it brings to the cohort, which may be 0, or remove
                cohort
              rule: "!has(self.cohort) || has(self.total)"
          status:
            description: What the quota's pods hold and use. The operator writes it.
            nullable: true
            properties:
              admitting:
                description: >-
                  Pods whose gate is about to be removed. They count, so that no other leader
                  reuses the room.
                items:
                  properties:
                    avoidModels:
                      description: The models that the pod is kept off.
                      items:
                        type: string
                      type: array
                    forCohort:
                      description: The pod counts in another member of the cohort, and not in this quota.
                      type: boolean
                    maxGpuSize:
                      description: For a pod that asks for a percentage, the largest GPU that it is charged for.
                      maxLength: 32
                      nullable: true
                      x-kubernetes-int-or-string: true
                    resourceVersion:
                      description: >-
                        The gate is removed only at this version of the pod, so any change to it voids
                        the claim.
                      maxLength: 64
                      type: string
                    uid:
                      description: The pod's UID.
                      maxLength: 64
                      type: string
                  required:
                  - resourceVersion
                  - uid
                  type: object
                maxItems: 1024
                type: array
              conditions:
                description: >-
                  Ready; Exceeded, which says whether reservations are above the total; and
                  Ineffective, while a setting seems to be a mistake.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              denied:
                description: Allocations denied to the pods that count now.
                format: int64
                nullable: true
                type: integer
              models:
                description: >-
                  The same for each of spec.models. A pod that has no GPU yet counts under each
                  that it might get.
                items:
                  properties:
                    name:
                      description: The model's name in the spec, in lower case.
                      type: string
                    reserved:
                      description: The sum of the reservations on it.
                      maxLength: 32
                      x-kubernetes-int-or-string: true
                  required:
                  - name
                  - reserved
                  type: object
                maxItems: 8
                type: array
              overQuota:
                description: How far its reservations are above its total.
                maxLength: 32
                nullable: true
                x-kubernetes-int-or-string: true
              peak:
                description: The highest use seen since the quota was created.
                maxLength: 32
                nullable: true
                x-kubernetes-int-or-string: true
              pods:
                description: How many pods count in the quota.
                format: int64
                nullable: true
                type: integer
              queued:
                description: How many selected pods wait behind the scheduling gate.
                format: int64
                nullable: true
                type: integer
              reserved:
                description: The sum of the admitted pods' reservations.
                maxLength: 32
                nullable: true
                x-kubernetes-int-or-string: true
              used:
                description: What those pods use now, as measured on the GPUs.
                maxLength: 32
                nullable: true
                x-kubernetes-int-or-string: true
            type: object
        required:
        - spec
        title: ClusterGpuMemoryQuota
        type: object
    served: true
    storage: true
    subresources:
      status: {}
