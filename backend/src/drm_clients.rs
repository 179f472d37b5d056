//! Each process's GPU memory, from the DRM statistics of its open files.

use std::{
    collections::{HashMap, HashSet},
    fs, io,
    path::Path,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    Activity, Bytes, ProcessUsage,
    drm_activity::EngineTimes,
    kernel_files::{DRM_NODES, field, numbered, text},
};

/// How the drivers begin the keys for memory that is on the GPU.
const RESIDENT: &[&str] = &["drm-resident-vram", "drm-resident-local"];
/// Older amdgpu has only this key for it.
const LEGACY_RESIDENT: &[&str] = &["drm-memory-vram"];
/// The same for buffers that are exported or imported, which each client that has them counts.
const SHARED: &[&str] = &["drm-shared-vram", "drm-shared-local"];
/// Finds a client that only shares another's buffers, and so leaves the GPU's own count unchanged.
const SEARCH_EVERY: Duration = Duration::from_secs(30);

/// The GPU's count and its clients' are read a moment apart, and seldom agree to the byte.
const TOLERANCE: Bytes = Bytes::mib(16);
/// A search that takes longer is followed by a pause of `PAUSE` times the excess, in which all GPUs
/// use its result. So searching cannot make every reading late on a node with many open files.
const QUICK_SEARCH: Duration = Duration::from_millis(200);
const PAUSE: u32 = 20;

/// The clients of a vendor's GPUs. A client is an open file of a DRM node.
#[derive(Debug, Default)]
pub(crate) struct DrmClients(Mutex<(Search, HashMap<String, Clients>)>);

/// The latest look at every open file on the node.
#[derive(Debug, Default)]
struct Search {
    files: Vec<(u32, u32)>,
    paused_until: Option<Instant>,
}

impl Search {
    /// Whether it did look again.
    fn repeat(&mut self) -> io::Result<bool> {
        let start = Instant::now();
        if self.paused_until.is_some_and(|end| start < end) {
            return Ok(false);
        }
        self.files = drm_files()?;
        self.paused_until =
            Some(Instant::now() + start.elapsed().saturating_sub(QUICK_SEARCH) * PAUSE);
        Ok(true)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Vram {
    pub total: Bytes,
    pub free: Bytes,
}

impl DrmClients {
    /// It sees the processes whose files this one may look at: all of them, for root. A client that
    /// several have goes to one of `preferred` if it can.
    pub(crate) fn usage(
        &self,
        pci_address: &str,
        vram: Vram,
        preferred: &[u32],
    ) -> io::Result<Vec<ProcessUsage>> {
        let (search, by_address) = &mut *self.0.lock();
        by_address.entry(pci_address.into()).or_default().usage(
            search,
            pci_address,
            vram,
            preferred,
        )
    }

    pub(crate) fn activity(&self, pci_address: &str) -> Activity {
        let by_address = &mut self.0.lock().1;
        let Clients { files, engine_times, .. } = by_address.entry(pci_address.into()).or_default();
        engine_times.advance(files.iter().map(|&(pid, fd)| (pid, fdinfo(pid, fd))))
    }
}

/// Where one GPU's clients were last found.
#[derive(Debug, Default)]
struct Clients {
    /// Process IDs and descriptors.
    files: Vec<(u32, u32)>,
    /// When they were searched for, and the GPU's free memory plus theirs at that time.
    searched: Option<(Instant, Bytes)>,
    engine_times: EngineTimes,
}

impl Clients {
    fn usage(
        &mut self,
        search: &mut Search,
        pci_address: &str,
        Vram { total, free }: Vram,
        preferred: &[u32],
    ) -> io::Result<Vec<ProcessUsage>> {
        let accounted =
            |usage: &[ProcessUsage]| usage.iter().map(|one| one.used).chain([free]).sum::<Bytes>();
        // Without CAP_PERFMON, some kernels call all memory free.
        let is_counted = free < total;
        if let Some((_, before)) =
            self.searched.filter(|(at, _)| is_counted && at.elapsed() < SEARCH_EVERY)
        {
            // Memory that a new client takes is missing from this sum.
            let usage = self.read(pci_address, preferred);
            if accounted(&usage).get().abs_diff(before.get()) <= TOLERANCE.get() {
                return Ok(usage);
            }
        }
        let is_fresh = search.repeat()?;
        self.files.clone_from(&search.files);
        let usage = self.read(pci_address, preferred);
        self.searched = is_fresh.then(|| (Instant::now(), accounted(&usage)));
        Ok(usage)
    }

    /// Forgets the files that are not this GPU's.
    fn read(&mut self, pci_address: &str, preferred: &[u32]) -> Vec<ProcessUsage> {
        self.files.sort_by_key(|&(pid, _)| (!preferred.contains(&pid), pid));
        // A client that was inherited or duplicated shows under several descriptors.
        let (mut counted, mut usage) = (HashSet::new(), Vec::<ProcessUsage>::new());
        self.files.retain(|&(pid, fd)| {
            let Some((id, used, shared)) = client(&fdinfo(pid, fd), pci_address) else {
                return false;
            };
            if used > Bytes::ZERO && counted.insert(id) {
                match usage.last_mut().filter(|last| last.pid == pid) {
                    Some(last) => {
                        // Two clients of one process may have the same buffers.
                        last.used =
                            last.used.saturating_add(used).saturating_sub(last.shared.min(shared));
                        last.shared = last.shared.max(shared);
                    }
                    None => usage.push(ProcessUsage { pid, used, shared }),
                }
            }
            true
        });
        usage
    }
}

/// Empty where the file has been closed.
fn fdinfo(pid: u32, fd: u32) -> String {
    text(Path::new(&format!("/proc/{pid}/fdinfo/{fd}"))).unwrap_or_default()
}

fn drm_files() -> io::Result<Vec<(u32, u32)>> {
    let files = numbered(Path::new("/proc"), "")?.into_iter().flat_map(|(pid, process)| {
        let descriptors = numbered(&process.join("fd"), "").unwrap_or_default().into_iter();
        descriptors
            .filter(|(_, link)| fs::read_link(link).is_ok_and(|file| file.starts_with(DRM_NODES)))
            .map(move |(fd, _)| (pid, fd))
    });
    Ok(files.collect())
}

/// The client's ID, its memory and the shared part of that, if it is a client of this GPU.
fn client(fdinfo: &str, pci_address: &str) -> Option<(u64, Bytes, Bytes)> {
    field(fdinfo, "drm-pdev", ':').filter(|&address| address == pci_address)?;
    let sum = |keys: &[&str]| {
        let lines = fdinfo.lines().filter(|line| keys.iter().any(|key| line.starts_with(key)));
        let sizes = lines.filter_map(|line| {
            // `12 MiB` is a quantity once the space and the B are gone.
            line.split_once(':')?.1.replace([' ', '\t', 'B'], "").parse::<Bytes>().ok()
        });
        sizes.reduce(Bytes::saturating_add)
    };
    let resident = sum(RESIDENT).or_else(|| sum(LEGACY_RESIDENT)).unwrap_or_default();
    // Where the kernel does not say, any of it may be another client's too.
    let shared = sum(SHARED).unwrap_or(resident);
    Some((field(fdinfo, "drm-client-id", ':')?.parse().ok()?, resident, shared.min(resident)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_regions_and_units_of_each_driver() {
        let start = "pos:\t0\ndrm-client-id:\t42\ndrm-pdev:\t0000:03:00.0\n";
        let xe = "drm-resident-system:\t9 MiB\ndrm-total-vram0:\t99 MiB\ndrm-resident-vram0:\t2048 KiB\ndrm-resident-vram1:\t1048576\ndrm-shared-vram0:\t1 MiB\n";
        let i915 = "drm-resident-system0:\t9 MiB\ndrm-resident-stolen-local0:\t9 MiB\ndrm-resident-local0:\t3 MiB\ndrm-shared-local0:\t1 MiB\n";
        let amdgpu = "drm-resident-gtt:\t9 MiB\ndrm-resident-vram:\t3 MiB\ndrm-shared-vram:\t1 MiB\ndrm-memory-vram:\t3072 KiB\n";
        let older_amdgpu = "drm-memory-vram:\t3072 KiB\ndrm-shared-vram:\t1024 KiB\n";
        for regions in [xe, i915, amdgpu, older_amdgpu] {
            let fdinfo = format!("{start}{regions}");
            assert_eq!(client(&fdinfo, "0000:03:00.0"), Some((42, Bytes::mib(3), Bytes::mib(1))));
            assert_eq!(client(&fdinfo, "0000:04:00.0"), None);
        }
    }
}
