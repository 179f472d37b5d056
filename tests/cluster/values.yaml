# The chart's values on the local cluster.
image:
  tag: dev
  pullPolicy: Never
gpuAccess: direct
nvidia:
  driverRoot: /var/lib/nvidia
scheduler:
  image:
    repository: localhost/kube-scheduler
accounting:
  interval: 10s
