//! Each process's memory, from KFD's count of compute memory and the render node's of all buffers.

use std::{collections::BTreeMap, io, path::Path};

use crate::{
    Bytes, ProcessUsage,
    kernel_files::{number, numbered},
};

const PROCESSES: &str = "/sys/class/kfd/kfd/proc";

/// What KFD says that a process holds.
#[derive(Clone, Copy)]
struct Compute {
    here: Bytes,
    /// On the other GPUs.
    elsewhere: Bytes,
}

/// The processes that compute on any of the GPUs.
pub(super) fn of_kfd() -> io::Result<impl Iterator<Item = u32>> {
    Ok(numbered(Path::new(PROCESSES), "")?.into_iter().map(|(pid, _)| pid))
}

/// `clients` gives the render node's figures, and gets the processes that KFD knows.
pub(super) fn on(
    gpu_id: u64,
    clients: impl FnOnce(&[u32]) -> io::Result<Vec<ProcessUsage>>,
) -> io::Result<Vec<ProcessUsage>> {
    let compute: BTreeMap<_, _> = (numbered(Path::new(PROCESSES), "")?.into_iter())
        .map(|(pid, folder)| (pid, Compute::read(&folder, gpu_id)))
        .collect();
    let clients = clients(&compute.keys().copied().collect::<Vec<_>>())?;
    Ok(merge(&compute, clients))
}

impl Compute {
    fn read(folder: &Path, gpu_id: u64) -> Self {
        let files = numbered(folder, "vram_").unwrap_or_default();
        let held = |is_here: bool| {
            let chosen = files.iter().filter(|(id, _)| (u64::from(*id) == gpu_id) == is_here);
            chosen.filter_map(|(_, file)| number(file).ok()).map(Bytes::new).sum()
        };
        Self { here: held(true), elsewhere: held(false) }
    }
}

/// The least that each holds, since nobody may be killed for memory that was counted twice. The
/// render node counts all that is mapped for this GPU: KFD's memory on it, and also what a compute
/// process reaches on linked GPUs, whether its own or imported.
fn merge(compute: &BTreeMap<u32, Compute>, clients: Vec<ProcessUsage>) -> Vec<ProcessUsage> {
    let mut all: BTreeMap<_, _> = clients.into_iter().map(|client| (client.pid, client)).collect();
    for (&pid, &Compute { here, elsewhere }) in compute {
        let private = all.get(&pid).map(|client| client.used.saturating_sub(client.shared));
        let used = private.unwrap_or_default().saturating_sub(elsewhere).max(here);
        all.insert(pid, ProcessUsage { pid, used, shared: Bytes::ZERO });
    }
    all.into_values().filter(|process| process.used > Bytes::ZERO).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn render_node_buffers_add_to_kfds_and_nothing_counts_twice() {
        // KFD's count here and elsewhere, the render node's total and shared part, and the result.
        for (kfd, [used, shared], expected) in [
            (None, [3, 1], [3, 1]),
            (Some([4, 0]), [4, 0], [4, 0]),
            (Some([4, 0]), [7, 0], [7, 0]),
            (Some([4, 0]), [0, 0], [4, 0]),
            (Some([4, 5]), [9, 0], [4, 0]),
            (Some([4, 0]), [6, 2], [4, 0]),
        ] {
            let process = |[used, shared]: [u64; 2]| ProcessUsage {
                pid: 7,
                used: Bytes::gib(used),
                shared: Bytes::gib(shared),
            };
            let compute = kfd.map(|[here, elsewhere]| {
                (7, Compute { here: Bytes::gib(here), elsewhere: Bytes::gib(elsewhere) })
            });
            assert_eq!(
                merge(&compute.into_iter().collect(), vec![process([used, shared])]),
                [process(expected)]
            );
        }
    }
}
