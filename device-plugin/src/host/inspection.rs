//! A look inside a running container, for what its runtime should have put there.

use std::path::{Path, PathBuf};

use gpuquota_crds::cause::Cause;
use gpuquota_ledger::LIBRARY_PATH;

use super::processes;

/// One of them may be a helper in a sandbox of its own, so a fault must show in each.
const MAX_PROCESSES: usize = 8;

/// `None` where the container has no process left to look at.
pub(crate) fn fault(pids: &[u32], device_nodes: &[PathBuf]) -> Option<Option<Cause>> {
    let looks = pids.iter().take(MAX_PROCESSES).filter_map(|pid| {
        let root = PathBuf::from(format!("/proc/{pid}/root"));
        let is_there = |node: &PathBuf| {
            root.join(node.strip_prefix("/").unwrap_or(node)).symlink_metadata().is_ok()
        };
        let has_gpus = device_nodes.iter().all(is_there);
        // Read last: a process that has ended shows no device node either, and no mapping.
        let maps = processes::read(format!("/proc/{pid}/maps")).filter(|maps| !maps.is_empty())?;
        // Without this mount its loader was never asked, which is evasion and no fault of the node.
        let is_asked = processes::read(format!("/proc/{pid}/mountinfo"))
            .is_some_and(|mounts| mounts.contains(" /etc/ld.so.preload "));
        Some((has_gpus, has_limiter(&maps).filter(|_| is_asked)))
    });
    let looks = Some(looks.collect::<Vec<_>>()).filter(|all| !all.is_empty())?;
    let lacks_limiter =
        looks.iter().any(|it| it.1 == Some(false)) && looks.iter().all(|it| it.1 != Some(true));
    Some(match () {
        () if looks.iter().all(|it| !it.0) => Some(Cause::GpuNotVisible),
        () => lacks_limiter.then_some(Cause::LimiterNotLoaded),
    })
}

/// `None` for a program that does not use glibc, whose loader maps the limiter before libc.
fn has_limiter(maps: &str) -> Option<bool> {
    let mapped =
        || maps.lines().filter_map(|line| Path::new(line.split_whitespace().nth(5)?).file_name());
    let is_glibc = |name: &str| name == "libc.so.6" || name.starts_with("libc-2.");
    let has_glibc = mapped().any(|name| is_glibc(&name.to_string_lossy()));
    has_glibc.then(|| mapped().any(|name| Some(name) == Path::new(LIBRARY_PATH).file_name()))
}
