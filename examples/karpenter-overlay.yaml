# Tells Karpenter what gpuquota will offer on an instance type. It needs the NodeOverlay feature gate,
# and a NodePool that labels its nodes gpuquota.io/enabled=true.
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata:
  name: gpuquota-one-l4
spec:
  # One GPU each, so that a pod that fits the node's sum also fits a GPU.
  requirements:
    - key: node.kubernetes.io/instance-type
      operator: In
      values: [g6.xlarge, g6.2xlarge, g6.4xlarge]
  # The webhook gives every GPU pod gpuquota.io/gpu, and one of the other two.
  capacity:
    # At most USABLE in `kubectl get gpunodes` for such a node, which is less than the data sheet's size.
    gpuquota.io/memory: 22000Mi
    # 100 for each GPU.
    gpuquota.io/memory-percent: "100"
    # The chart's agent.slotsPerGpu for each GPU.
    gpuquota.io/gpu: "110"
