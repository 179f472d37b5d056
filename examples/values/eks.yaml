# EKS with an overlay network such as Calico's, where the API server cannot reach pods.
# NOT TRIED THERE. With Amazon's own network plugin, EKS needs no values.
operator:
  hostNetwork: true
  # The kubelet has 10250, and other programs on a node often have 8080.
  webhookPort: 10260
  healthPort: 10261
