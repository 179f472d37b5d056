//! The CPU time and memory of a container's process, from the host's /proc.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::Context;
use k8s_openapi::api::core::v1::Pod;

pub(crate) struct Process(PathBuf);

impl Process {
    pub(crate) fn of(pod: &Pod, container: &str) -> anyhow::Result<Self> {
        let lists =
            pod.status.iter().flat_map(|it| [&it.container_statuses, &it.init_container_statuses]);
        let status = lists.flatten().flatten().find(|status| status.name == container);
        let id = status.and_then(|status| status.container_id.as_ref()?.rsplit('/').next());
        let id = id.with_context(|| format!("{container} is not running"))?;
        let mut all = fs::read_dir("/proc")?.flatten().map(|entry| entry.path());
        let found = all
            .find(|path| fs::read_to_string(path.join("cgroup")).is_ok_and(|it| it.contains(id)));
        found.map(Self).with_context(|| format!("{container} has no process"))
    }

    pub(crate) fn cpu(&self) -> anyhow::Result<Duration> {
        let stat = fs::read_to_string(self.0.join("stat"))?;
        let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
        // User and system time, which Linux gives in hundredths of a second.
        let ticks = fields.skip(11).take(2).map(str::parse::<u64>).sum::<Result<u64, _>>()?;
        Ok(Duration::from_millis(ticks * 10))
    }

    /// Starts the peak afresh, and gives what is resident now.
    pub(crate) fn forget_peak(&self) -> anyhow::Result<u64> {
        fs::write(self.0.join("clear_refs"), "5")?;
        self.peak_mib()
    }

    /// The most that has been resident.
    pub(crate) fn peak_mib(&self) -> anyhow::Result<u64> {
        let status = fs::read_to_string(self.0.join("status"))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(peak.context("no VmHWM")?.trim().parse::<u64>()?.div_ceil(1024))
    }
}
