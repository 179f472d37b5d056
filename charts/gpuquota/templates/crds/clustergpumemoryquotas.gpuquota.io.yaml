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
          A ClusterGpuMemoryQuota bounds the GPU memory that the pods of several
          namespaces may reserve together, and reports what they use. A container's reservation is
          its gpuquota.io/memory.
        properties:
          spec:
            description: |-
              Which namespaces and pods the quota covers, and how much GPU memory they may
              reserve. A pod must fit every quota that selects it.
            properties:
              allowExclusive:
                default: false
                description: |-
                  Whether a pod may set the annotation gpuquota.io/exclusive, which keeps all
                  other pods off its GPUs. Such a pod needs a quota that allows this, and is
                  refused if any of its enforcing quotas does not.
                type: boolean
              cohort:
                description: |-
                  The name of a group of cluster quotas that may use each other's unused
                  totals, such as research. Pods that run above their own quota's total can be
                  evicted when another member needs its total back. A member must set
                  spec.total.
                maxLength: 63
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be a name of lower-case letters, digits, '-' and '.', such as research
                  rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
              idleTimeout:
                description: |-
                  How long a pod may leave its GPUs unused before it is evicted, such as 30m,
                  8h or 2d. The pod first gets the event GpuIdleWarning. If unset, this quota
                  evicts no pod for being idle.
                maxLength: 20
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be a time above zero, such as 30m, 8h or 2d; leave it out for no timeout
                  rule: self.matches('^([0-9]{1,4}[dhms]){1,4}$') && self.matches('[1-9]')
              mode:
                default: Enforce
                description: |-
                  In Enforce mode a pod waits until it fits, and a pod that could never fit is
                  refused. In Audit mode the quota never queues, refuses or evicts a pod. It
                  only reports what it would have done.
                enum:
                - Enforce
                - Audit
                type: string
              models:
                description: |-
                  Separate totals for particular GPU models, which apply in addition to
                  spec.total. A pod is kept off each model whose total had no room for it when
                  the pod was admitted.
                items:
                  properties:
                    name:
                      description: |-
                        A part of a GPU's product name, such as H100. The entry covers every GPU
                        whose name contains this text, in upper or lower case.
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          must be a part of one GPU's name, such as H100, with no comma and no space
                          around it
                        rule: self.matches('^[!-+.-~-]([ -+.-~-]*[!-+.-~-])?$')
                    total:
                      description: |-
                        The most memory that the quota's pods may reserve together on those GPUs,
                        such as 40Gi. 0 keeps the pods off them.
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
                description: |-
                  Selects the namespaces that the quota covers, by their labels. An empty
                  selector, {}, selects every namespace.
                properties:
                  matchExpressions:
                    description: |-
                      Requirements that an object's labels must all meet in order for it to be
                      selected.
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
                          description: |-
                            In and NotIn compare the label's value with the listed values. Exists and
                            DoesNotExist test only whether the label is present.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: |-
                            The values to compare with. In and NotIn need at least one, and the other
                            operators take none.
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
                    description: Labels that an object must all have in order to be selected.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: "each key must be a label name: letters, digits, '-', '_' and '.', such as team or example.com/team"
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                type: object
              overQuotaLimit:
                description: |-
                  The most that the quota's pods may reserve above spec.total, such as 40Gi.
                  If unset they may use all that the cohort's other members leave unused, and
                  with 0 they use none of it. It requires spec.cohort.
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
                description: Defaults for each container of the quota's pods.
                nullable: true
                properties:
                  default:
                    description: |-
                      The GPU memory that is reserved for a container that sets gpuquota.io/gpu
                      but no size, such as 4Gi. If several of a pod's quotas have a default, the
                      smallest applies. If none has one, such a pod is refused.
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
                description: |-
                  Bounds on the size of any one pod. A pod that is above them is refused when
                  it is created.
                nullable: true
                properties:
                  max:
                    description: |-
                      The most GPU memory that one pod's containers may reserve together, such as
                      16Gi. If unset, only the quota's totals bound a pod.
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
                    description: |-
                      The most that the limits of one pod's containers may add up to, such as
                      32Gi. A limit is set by the annotation limit.gpuquota.io/CONTAINER, and lets
                      a container borrow spare memory above its reservation. If this field is
                      unset, a pod's limits may add up to no more than its reservations.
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
                description: |-
                  Whether running pods are evicted to make room in this quota. With
                  LowerPriority, a queued pod can have the quota's pods of lower priority
                  evicted. With Never, it waits for them to end.
                enum:
                - Never
                - LowerPriority
                type: string
              selector:
                description: |-
                  Selects the pods that the quota covers, by their labels. If unset, the quota
                  covers every pod that asks for GPU memory.
                nullable: true
                properties:
                  matchExpressions:
                    description: |-
                      Requirements that an object's labels must all meet in order for it to be
                      selected.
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
                          description: |-
                            In and NotIn compare the label's value with the listed values. Exists and
                            DoesNotExist test only whether the label is present.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: |-
                            The values to compare with. In and NotIn need at least one, and the other
                            operators take none.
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
                    description: Labels that an object must all have in order to be selected.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: "each key must be a label name: letters, digits, '-', '_' and '.', such as team or example.com/team"
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                type: object
              total:
                description: |-
                  The most GPU memory that the quota's pods may reserve together, such as
                  40Gi. A pod that does not fit waits behind a scheduling gate. If unset there
                  is no bound, and 0 admits no pod unless the quota is a cluster quota in a
                  cohort.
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
                needs spec.cohort; name the cohort whose unused quota it may use, or remove
                overQuotaLimit
              rule: "!has(self.overQuotaLimit) || has(self.cohort)"
            - fieldPath: .cohort
              message: >-
                needs spec.total; say what it brings to the cohort, which may be 0, or remove
                cohort
              rule: "!has(self.cohort) || has(self.total)"
          status:
            description: What the quota's pods reserve and use. The operator writes it.
            nullable: true
            properties:
              admitting:
                description: |-
                  For the operator's own use: the pods whose scheduling gate it is about to
                  remove. They already count in the quota, so that a replica that takes over
                  cannot give the same memory to other pods.
                items:
                  properties:
                    avoidModels:
                      description: |-
                        The GPU models that the pod is kept off, because their totals had no room
                        for it.
                      items:
                        type: string
                      type: array
                    forCohort:
                      description: |-
                        True if the pod counts in another quota of the same cohort, and not in this
                        one.
                      type: boolean
                    maxGpuSize:
                      description: |-
                        For a pod that asks for gpuquota.io/memory-percent, the size of GPU that its
                        quotas are charged for. The pod is kept off larger GPUs.
                      maxLength: 32
                      nullable: true
                      x-kubernetes-int-or-string: true
                    resourceVersion:
                      description: |-
                        The pod's resourceVersion. The operator removes the gate only from this
                        version of the pod, so any change to the pod voids this entry.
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
                description: |-
                  Ready is False if the spec cannot be read. Exceeded is True while the pods
                  reserve more than the quota allows, as after its total was lowered.
                  Ineffective is present only while a setting looks like a mistake, such as a
                  selector that matches no pod.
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
                description: |-
                  How many GPU memory allocations have been denied to the pods that count in
                  the quota now. The number falls when those pods end.
                format: int64
                nullable: true
                type: integer
              models:
                description: |-
                  The memory that is reserved under each entry of spec.models. A pod that has
                  no GPU yet counts under every model that it might get.
                items:
                  properties:
                    name:
                      description: The name of the entry in spec.models, in lower case.
                      type: string
                    reserved:
                      description: The sum of the reservations that count under this model.
                      maxLength: 32
                      x-kubernetes-int-or-string: true
                  required:
                  - name
                  - reserved
                  type: object
                maxItems: 8
                type: array
              overQuota:
                description: |-
                  How far the pods' reservations are above spec.total, or 0 if they are within
                  it.
                maxLength: 32
                nullable: true
                x-kubernetes-int-or-string: true
              peak:
                description: |-
                  The highest use seen since the quota was created. It is the highest value of
                  status.used, or one container's own peak if that was higher.
                maxLength: 32
                nullable: true
                x-kubernetes-int-or-string: true
              pods:
                description: |-
                  How many pods count in the quota. These are the admitted pods that have not
                  ended, whether or not they run yet.
                format: int64
                nullable: true
                type: integer
              queued:
                description: |-
                  How many of the quota's pods are queued, waiting to be admitted. A pod that
                  waits for another of its quotas is counted too.
                format: int64
                nullable: true
                type: integer
              reserved:
                description: |-
                  The sum of the reservations of the pods that count in the quota. This is the
                  figure that spec.total bounds.
                maxLength: 32
                nullable: true
                x-kubernetes-int-or-string: true
              used:
                description: The GPU memory that the quota's pods use now, as their nodes last reported.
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
