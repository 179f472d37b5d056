# shellcheck shell=bash disable=SC2034 # The scripts that source this use its variables.
# Where a cluster keeps its state, and how its processes are found, entered and awaited.

repository=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
tools=$repository/target/tools/bin
state=$(realpath -m -- "${GPUQUOTA_CLUSTER_DIR:-$repository/target/cluster}")
nodes=(node-1 node-2)
# The node whose containers can use AMD and Intel GPUs.
simulated_kernel_node='node-2'
driver_dir=/var/lib/nvidia
agent_state_dir=/var/lib/gpuquota
# A directory of programs that take the place of the default ones.
variant_tools=${GPUQUOTA_CLUSTER_TOOLS:+$(realpath -m -- "$GPUQUOTA_CLUSTER_TOOLS")}
export PATH=${variant_tools:+$variant_tools:}$tools:$PATH:/usr/sbin:/sbin

# These addresses exist only in the cluster's own network namespaces.
control_plane_address=10.99.0.1
service_range=10.96.0.0/16
api_service_address=10.96.0.1
pod_range=10.244.0.0/16
node_address() { echo "10.99.0.1${1#node-}"; }
node_pod_range() { echo "10.244.${1#node-}.0/24"; }

say() { echo "cluster: $*" >&2; }
die() { say "$@"; exit 1; }

require_root() {
  ((EUID == 0)) || die "root is needed to make namespaces: run this again from 'sudo -E env \"PATH=\$PATH\" bash'"
}

require_node() {
  local node
  for node in "${nodes[@]}"; do [[ $1 == "$node" ]] && return; done
  die "no node is named $(printf %q "$1"); choose from: ${nodes[*]}"
}

require_running() {
  pid_of control-plane >/dev/null || die "no cluster is running in $state; start one with 'make cluster-up'"
}

# Sets `identity` to a process's ID and start time, which together are never reused.
# It must not fork: `self` would then name the child.
identify() {
  local stat fields
  { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return
  read -ra fields <<<"${stat##*) }"
  [[ ${fields[0]} != Z ]] && identity="${stat%% *} ${fields[19]}"
}

# Call this while /proc is still the host's, so that the ID is the one that the host knows.
record_own_pid() {
  local identity
  identify self
  echo "$identity" >"$state/run/$1.pid"
}

pid_of() {
  local recorded identity
  { read -r recorded <"$state/run/$1.pid"; } 2>/dev/null || return
  identify "${recorded% *}" && [[ $identity == "$recorded" ]] && echo "${recorded% *}"
}

# Clients cache by server address, which every cluster shares, so each cluster gets its own cache.
exec_in_control_plane() {
  export KUBECONFIG=$state/kubeconfig KUBECACHEDIR=$state/run/cache
  exec nsenter --target "$(pid_of control-plane)" --net -- "$@"
}

in_control_plane() (exec_in_control_plane "$@")

in_node() {
  nsenter --target "$(pid_of "$1")" --net --mount --uts --ipc --pid -- "${@:2}"
}

# Every process of the cluster inherits the lock, so it is free exactly when none is left.
has_processes() {
  [[ -e $state/lock ]] && ! flock --nonblock --shared "$state/lock" true
}

fail_with_log() {
  tail -n 15 "$state/logs/$2.log" >&2 || true
  die "$1; see $state/logs/$2.log"
}

# wait_for WHAT LOG CMD...: tries CMD until it succeeds, a part of the cluster stops, or time runs out.
wait_for() {
  local what=$1 log=$2 deadline=$((SECONDS + 180)) stopped
  shift 2
  until "$@" >/dev/null 2>&1; do
    if [[ -s $state/run/stopped ]]; then
      read -r stopped <"$state/run/stopped"
      fail_with_log "$stopped stopped" "$stopped"
    fi
    has_processes || fail_with_log "the cluster stopped" control-plane
    ((SECONDS < deadline)) || fail_with_log "timed out waiting for $what" "$log"
    sleep 0.2
  done
}

# start_daemon LOG CMD...: runs CMD in the background, and tells wait_for if it stops.
start_daemon() {
  local log=$1
  shift
  {
    # Background jobs ignore SIGINT and SIGQUIT, and containers must not inherit that.
    env --default-signal "$@" >>"$state/logs/$log.log" 2>&1 || true
    echo "$log" >>"$state/run/stopped"
  } &
}

# supervise NAME LOG CMD...: starts CMD again whenever it exits, as a service manager does, but not while
# /run/NAME.held exists. Each line of /run/NAME.options is a further argument.
supervise() {
  local name=$1 log=$2 options
  shift 2
  touch "/run/$name.options"
  while true; do
    if [[ ! -e /run/$name.held ]]; then
      mapfile -t options <"/run/$name.options"
      env --default-signal "$@" "${options[@]}" >>"$state/logs/$log.log" 2>&1 &
      echo $! >"/run/$name.pid"
      wait $! || true
      rm "/run/$name.pid"
    fi
    sleep 0.5
  done
}
