//! The operator's flags. The chart sets them.

use std::{num::NonZeroU32, time::Duration};

use gpuquota_crds::size::{MAX_SIZE, MIN_SIZE};
use gpuquota_size::Bytes;

/// The gpuquota operator: it serves the webhook, admits pods to quotas and writes their status.
#[derive(clap::Parser)]
#[command(version)]
pub(crate) struct Config {
    /// The name of the webhook configuration, its Service and Secret, and the leader's Lease
    #[arg(long, default_value = "gpuquota-operator")]
    pub name: String,
    /// The namespace that gpuquota is installed in, which holds that Service, Secret and Lease
    #[arg(long, env = "POD_NAMESPACE")]
    pub namespace: String,
    /// This replica's name, for leader election and in events
    #[arg(long, env = "POD_NAME")]
    pub identity: String,
    /// The webhook's HTTPS port; by default a private GKE control plane reaches only 10250 and 443
    #[arg(long, default_value_t = 10250)]
    pub webhook_port: u16,
    /// The port on which to serve /livez, /readyz and /metrics
    #[arg(long, default_value_t = 8080)]
    pub health_port: u16,
    /// How long the webhook's certificate is valid, from 1m to 3650d; it is replaced halfway
    #[arg(long, default_value = "365d", value_parser = lifetime)]
    pub certificate_lifetime: Duration,
    /// The most writes each second of status, events and usage records; admissions do not count
    #[arg(long, default_value = "50")]
    pub status_writes_per_second: NonZeroU32,
    /// How long an admitted gang of pods may hold its quota while a member has no node; 10s or more
    #[arg(long, default_value = "2m", value_parser = gang_timeout)]
    pub gang_timeout: Duration,
    /// The time between updates of the usage records that `kubectl gpuquota report` reads
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    pub accounting_interval: Duration,
    #[command(flatten)]
    pub logging: gpuquota_daemon::logging::Logging,
    #[command(flatten)]
    pub pods: PodSettings,
}

/// What the webhook adds to every GPU pod.
#[derive(Clone, Default, clap::Args)]
pub(crate) struct PodSettings {
    /// The key of a NoSchedule taint that the webhook makes GPU pods tolerate; may be repeated
    #[arg(long = "tolerate", value_name = "KEY")]
    pub tolerations: Vec<String>,
    /// The RuntimeClass to give to GPU pods that name none and may run on NVIDIA GPUs
    #[arg(long)]
    pub runtime_class: Option<String>,
    /// A scheduler whose GPU pods the webhook hands to gpuquota's scheduler; may be repeated
    #[arg(long = "replace-scheduler", value_name = "NAME")]
    pub replaced_schedulers: Vec<String>,
    /// The size of a whole GPU in translated requests like nvidia.com/gpu [default: the real size]
    #[arg(long, value_name = "SIZE", value_parser = gpu_size)]
    pub compat_gpu_size: Option<Bytes>,
}

impl PodSettings {
    /// The chart always replaces the default scheduler with ours, if it runs ours.
    pub(crate) fn has_scheduler(&self) -> bool {
        !self.replaced_schedulers.is_empty()
    }
}

fn lifetime(text: &str) -> anyhow::Result<Duration> {
    let lifetime = humantime::parse_duration(text)?;
    let allowed = Duration::from_mins(1)..=Duration::from_hours(24 * 3650);
    anyhow::ensure!(allowed.contains(&lifetime), "must be between 1m and 3650d");
    Ok(lifetime)
}

fn gang_timeout(text: &str) -> anyhow::Result<Duration> {
    let timeout = humantime::parse_duration(text)?;
    anyhow::ensure!(timeout >= Duration::from_secs(10), "must be at least 10s");
    Ok(timeout)
}

fn gpu_size(text: &str) -> anyhow::Result<Bytes> {
    let size: Bytes = text.parse()?;
    anyhow::ensure!((MIN_SIZE..=MAX_SIZE).contains(&size), "must be from {MIN_SIZE} to {MAX_SIZE}");
    Ok(size.floor_mib())
}
