# Beside NVIDIA's GPU Operator 26.7 or later. NOT TRIED THERE: written from its source.
agent:
  nodeSelector:
    # Before it unloads the driver, the Operator changes this label and waits for pods that select it.
    nvidia.com/gpu.deploy.client: "true"
