//! The agent's flags. The chart sets them.

use std::{path::PathBuf, time::Duration};

use gpuquota_crds::gpu_selector::Policy;
use gpuquota_size::Bytes;

use crate::{devices::PERIOD, host::processes::Membership, platform};

/// The gpuquota node agent.
#[derive(clap::Parser)]
#[command(version)]
pub(crate) struct Config {
    /// The Kubernetes node that this agent serves
    #[arg(long, env = "NODE_NAME")]
    pub node_name: String,
    /// gpuquota's namespace
    #[arg(long, env = "POD_NAMESPACE")]
    pub namespace: String,
    /// Where containers' limits are kept; the path must be the same on the node
    #[arg(long, default_value = "/var/lib/gpuquota")]
    pub state_dir: PathBuf,
    /// The limiter to give to containers
    #[arg(long, default_value = "/usr/local/lib/libgpuquota.so")]
    pub limiter: PathBuf,
    /// The kubelet's directory of device plugin sockets
    #[arg(long, default_value = "/var/lib/kubelet/device-plugins")]
    pub device_plugin_dir: PathBuf,
    /// The kubelet's PodResources socket
    #[arg(long, default_value = "/var/lib/kubelet/pod-resources/kubelet.sock")]
    pub pod_resources_socket: PathBuf,
    #[command(flatten)]
    pub platform: platform::Settings,
    /// A GPU to leave alone, by identity, PCI address or device name; may be repeated
    #[arg(long = "exclude-gpu", value_name = "NAME")]
    pub excluded_gpus: Vec<String>,
    /// How many gpuquota.io/gpu the node offers for each GPU
    #[arg(long, default_value_t = 110, value_parser = clap::value_parser!(u16).range(1..=512))]
    pub slots_per_gpu: u16,
    /// binpack or spread, for pods that name no policy and come with no choice of GPUs
    #[arg(long, default_value = "binpack")]
    pub placement_policy: Policy,
    /// The least time between reports of a change in usage; denials do not wait for it
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    pub report_interval: Duration,
    /// How long a container must leave its GPUs unused before its status says so
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    pub idle_after: Duration,
    /// The longest time between publications of the node's usage totals
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    pub accounting_interval: Duration,
    /// How long a container may stay above its grant before it is killed
    #[arg(long, default_value = "2s", value_parser = humantime::parse_duration)]
    pub grace_period: Duration,
    /// How far above its grant a container with the limiter may stay, while nobody needs the memory
    #[arg(long, default_value = "2Gi", value_name = "SIZE")]
    pub excess_allowance: Bytes,
    /// Where the agent sees the node's cgroups
    #[arg(long, default_value = "/host/sys/fs/cgroup")]
    pub cgroup_root: PathBuf,
    /// Limit AMD and Intel GPUs with the kernel's dmem controller too, where it has one
    #[arg(long)]
    pub dmem: bool,
    /// The port of /livez, /readyz and /metrics
    #[arg(long, default_value_t = 8080)]
    pub health_port: u16,
    #[arg(skip)]
    pub membership: Membership,
    /// The pause between readings of the drivers.
    #[arg(skip = PERIOD)]
    pub period: Duration,
    #[command(flatten)]
    pub logging: gpuquota_daemon::logging::Logging,
}
