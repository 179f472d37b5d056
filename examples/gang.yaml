# Two workers that start together, on different GPUs, or not at all.
apiVersion: batch/v1
kind: Job
metadata:
  name: ranks
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  # An eviction is then not counted as a failure.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    metadata:
      annotations:
        gpuquota.io/gang-size: "2"
        gpuquota.io/placement-policy: spread
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: gpuquota:dev
          command: [gpuquota, probe, --allocate, 2Gi, --hold, 1m]
          resources:
            limits:
              gpuquota.io/memory: 4Gi
