//! The agent's flags. The chart sets them.

use std::{path::PathBuf, time::Duration};

use gpuquota_crds::gpu_selector::Policy;
use gpuquota_size::Bytes;

use crate::{devices::PERIOD, host::processes::Membership, platform};

/// The gpuquota agent: a device plugin that shares out a node's GPU memory and enforces limits.
#[derive(clap::Parser)]
#[command(version)]
pub(crate) struct Config {
    /// The name of the Kubernetes node that this agent runs on
    #[arg(long, env = "NODE_NAME")]
    pub node_name: String,
    /// The namespace that gpuquota is installed in
    #[arg(long, env = "POD_NAMESPACE")]
    pub namespace: String,
    /// The directory for the agent's state and containers' limits; it must be the node's own path
    #[arg(long, default_value = "/var/lib/gpuquota")]
    pub state_dir: PathBuf,
    /// The limiter library, which is preloaded into GPU containers to deny allocations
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
    /// A GPU to keep pods off, by ID, PCI address or device name such as nvidia0; may be repeated
    #[arg(long = "exclude-gpu", value_name = "NAME")]
    pub excluded_gpus: Vec<String>,
    /// How many units of gpuquota.io/gpu the node offers for each of its GPUs, from 1 to 512
    #[arg(long, default_value_t = 110, value_parser = clap::value_parser!(u16).range(1..=512))]
    pub slots_per_gpu: u16,
    /// How to choose a pod's GPUs: binpack (the fullest that has room) or spread (the emptiest)
    ///
    /// It applies to pods that name no policy, and whose GPUs gpuquota's scheduler did not choose.
    #[arg(long, default_value = "binpack")]
    pub placement_policy: Policy,
    /// The shortest time between reports of changed memory use; denials and kills do not wait
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    pub report_interval: Duration,
    /// How long a container must leave its GPUs unused before its status shows it as idle
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    pub idle_after: Duration,
    /// The longest time between writes of the node's usage totals to its GpuMeter
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    pub accounting_interval: Duration,
    /// How long a container may stay above its grant (reservation plus loan) before it is killed
    ///
    /// An excess within --excess-allowance does not start this clock.
    #[arg(long, default_value = "2s", value_parser = humantime::parse_duration)]
    pub grace_period: Duration,
    /// How far above its grant a container may stay on each GPU, until another needs the memory
    ///
    /// This covers memory that the driver takes by itself. The container must have the limiter.
    #[arg(long, default_value = "2Gi", value_name = "SIZE")]
    pub excess_allowance: Bytes,
    /// The path at which the node's cgroup filesystem is mounted in the agent's container
    #[arg(long, default_value = "/host/sys/fs/cgroup")]
    pub cgroup_root: PathBuf,
    /// Also limit AMD and Intel GPUs with the kernel's dmem cgroup controller, if there is one
    #[arg(long)]
    pub dmem: bool,
    /// The port on which to serve /livez, /readyz and /metrics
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
