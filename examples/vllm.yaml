# vLLM on 8Gi of a GPU. It sees 8Gi as the GPU's size, and sizes its cache from that.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
spec:
  replicas: 1
  # A rolling update needs quota for a second pod, and waits where there is none.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: chat}
  template:
    metadata:
      labels: {app: chat}
      annotations:
        gpuquota.io/vendor: nvidia
    spec:
      containers:
        - name: server
          image: vllm/vllm-openai:v0.11.0
          command: [vllm, serve, Qwen/Qwen2.5-0.5B-Instruct]
          args:
            # vLLM starts only if this share of the 8Gi is free, and its CUDA contexts count too.
            - --gpu-memory-utilization=0.8
            - --max-model-len=4096
          env:
            # Some of vLLM's images leave out the place where GKE's driver is mounted.
            - {name: LD_LIBRARY_PATH, value: "/usr/local/nvidia/lib64:/usr/local/cuda/lib64"}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: http}
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits:
              gpuquota.io/memory: 8Gi
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: chat
spec:
  selector: {app: chat}
  ports:
    - {name: http, port: 80, targetPort: http}
