# The speech team needs half of its own total, which the vision team's sweep is using.
apiVersion: v1
kind: Pod
metadata:
  name: transcriber
  namespace: speech
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: gpuquota:dev
      command: [gpuquota, probe, --allocate, 2Gi, --hold, 1h]
      resources:
        limits:
          gpuquota.io/memory: 4Gi
