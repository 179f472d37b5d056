# What the agent would choose on GKE by itself, written out. NOT TRIED THERE.
gpuAccess: direct
nvidia:
  driverRoot: /home/kubernetes/bin/nvidia
agent:
  # Earlier releases needed this, since /var is noexec there. Keep it if you installed with it.
  stateDir: /home/kubernetes/bin/gpuquota
