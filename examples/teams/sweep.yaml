# Four pods of 4Gi, which is twice the vision team's own total.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sweep
  namespace: vision
spec:
  replicas: 4
  selector:
    matchLabels: {app: sweep}
  template:
    metadata:
      labels: {app: sweep}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: gpuquota:dev
          command: [gpuquota, probe, --allocate, 2Gi, --hold, 1h]
          resources:
            limits:
              gpuquota.io/memory: 4Gi
