# shellcheck shell=bash disable=SC2154 # state.sh sets the variables.
# Starting and stopping. The cluster lives in one PID namespace: killing its first process ends
# every other, and the kernel then drops their mounts and networks. Only cgroups and files remain.

state_format='gpuquota local cluster 1'

require_tools() {
  local program
  [[ -z $variant_tools || -d $variant_tools ]] || die "GPUQUOTA_CLUSTER_TOOLS names $variant_tools, which is no directory"
  for program in "$tools"/{etcd,kubelet,kubectl,helm,containerd,runc,ptp} busybox curl ip iptables jq openssl; do
    command -v "$program" >/dev/null || die "${program##*/} is missing; install it with 'tools/install cluster'"
  done
}

require_visible_to_nodes() {
  local path
  for path in "$@"; do
    case $path in /dev/* | /run/* | /var/lib/* | /var/log/*)
      die "nodes have their own /dev, /run, /var/lib and /var/log, and would not see $path; use another folder" ;;
    esac
  done
}

is_cluster_folder() {
  [[ -f $state/format && $(<"$state/format") == "$state_format" ]]
}

# `down` deletes files here, so the folder must be ours alone.
claim_folder() {
  is_cluster_folder && return
  mkdir -p "$state"
  [[ -z $(ls -A "$state") ]] || die "$state holds other files; set GPUQUOTA_CLUSTER_DIR to an empty or new folder"
  echo "$state_format" >"$state/format"
}

write_environment() {
  local program
  mkdir "$state/bin"
  for program in kubectl helm; do
    printf '#!/usr/bin/env bash\nGPUQUOTA_CLUSTER_DIR=%q exec %q exec %q "$@"\n' \
      "$state" "$here/cluster" "$tools/$program" >"$state/bin/$program"
    chmod +x "$state/bin/$program"
  done
  # shellcheck disable=SC2016 # The user's shell expands PATH.
  printf 'export GPUQUOTA_CLUSTER_DIR=%q KUBECONFIG=%q PATH=%q:"$PATH"\n' \
    "$state" "$state/kubeconfig" "$state/bin" >"$state/env"
}

nodes_take_pods() {
  in_control_plane kubectl get nodes --output json --request-timeout 10s | jq --exit-status --argjson count ${#nodes[@]} '
    [.items[]
      | select(any(.status.conditions[]; .type == "Ready" and .status == "True"))
      | select(all(.spec.taints[]?; .key | startswith("node.kubernetes.io/") | not))
    ] | length == $count'
}

routes_services() {
  in_node "$1" iptables-save -t nat | grep "$api_service_address"
}

wait_until_usable() {
  local node
  wait_for "the API server" api-server test -e "$state/run/api-ready"
  wait_for "the nodes" node-1-kubelet nodes_take_pods
  for node in "${nodes[@]}"; do wait_for "Services on $node" "$node-proxy" routes_services "$node"; done
  wait_for "the controllers" controllers \
    in_control_plane kubectl get serviceaccount/default configmap/kube-root-ca.crt --request-timeout 10s
}

up() {
  require_tools
  require_gpusim
  require_visible_to_nodes "$state" "$repository" "$gpusim"
  claim_folder
  exec 9>>"$state/lock"
  if ! flock --wait 1 9; then
    [[ -e $state/env ]] || die "the cluster in $state is starting, or was left half started; 'make cluster-down' removes it"
    say "already running"
    return
  fi
  trap 'exec 9>&-; down' EXIT
  trap 'exit 129' HUP
  trap 'exit 130' INT
  trap 'exit 143' TERM

  remove_remains
  rm -rf "$state/logs"
  mkdir "$state/logs" "$state/run"
  ln -s "$(dirname "$gpusim")" "$state/run/gpusim"
  [[ -d $state/run/gpusim/runtimes ]] ||
    say "pods will lack HIP and Level Zero; 'make gpusim' installs them if micromamba is on PATH"
  create_credentials
  make_pause_image "$state/run/pause.tar"
  create_cgroups
  env --ignore-environment "PATH=$PATH" "GPUQUOTA_CLUSTER_DIR=$state" "GPUQUOTA_CLUSTER_TOOLS=$variant_tools" \
    setsid --fork unshare --net --mount --uts --ipc --pid --kill-child "$here/control-plane" \
    </dev/null >"$state/logs/control-plane.log" 2>&1
  exec 9>&-

  make_scheduler_image "$state/run/scheduler.tar"
  wait_until_usable
  load "$state/run/scheduler.tar"
  start_driver node-1 nvidia:2x16Gi ${GPUQUOTA_CLUSTER_CONTEXT:+"--context-overhead=$GPUQUOTA_CLUSTER_CONTEXT"}
  start_driver node-2 amd:1x16Gi,intel:1x16Gi
  write_environment
  trap - EXIT
  say "ready in $SECONDS s; for kubectl and helm, run: . $(realpath --relative-base=. "$state/env")"
}

remove_remains() {
  local tries=0
  # A cgroup stays busy for a moment after its last process has gone.
  until remove_cgroups 2>/dev/null; do
    ((++tries < 100)) || remove_cgroups || die "could not remove the cgroups named $(cluster_cgroup)"
    sleep 0.1
  done
  rm -rf "${state:?}"/{bin,env,kubeconfig,run}
}

down() {
  local pid deadline=$((SECONDS + 60))
  # A second Ctrl-C must not leave the job half done.
  trap '' HUP INT TERM
  if [[ -e $state ]] && ! is_cluster_folder; then return 0; fi
  while pid=$(pid_of control-plane) || has_processes; do
    [[ -z $pid ]] || kill -KILL "$pid" 2>/dev/null || true
    thaw_cgroups
    ((SECONDS < deadline)) || die "processes that hold $state/lock did not end"
    sleep 0.1
  done
  remove_remains
}
