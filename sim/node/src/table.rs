//! The layout of the shared count, and the rules for changing it.

use crate::{Cgroup, Hardware, Limit, Limits, MAX_GPUS};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Ordering::SeqCst};

pub(crate) const MAX_SLOTS: usize = 4096;
const MAX_CGROUP_DEPTH: usize = 16;

/// What one process holds, or one exported allocation, which may outlive the process that made it.
#[repr(C, align(64))]
pub struct Slot {
    pub used: [AtomicU64; MAX_GPUS],
    pub contexts: [AtomicU32; MAX_GPUS],
    /// Vulkan's logical devices on NVIDIA's GPUs.
    pub graphics_contexts: [AtomicU32; MAX_GPUS],
    /// In the server's PID namespace.
    pub(crate) pid: AtomicU32,
    /// An exported allocation's size, also when it is in host memory and so not in `used`.
    pub exported_size: AtomicU64,
    /// Not zero while the process has NVML initialised.
    pub nvml_client: AtomicU32,
    /// Not zero if its CUDA goes through an MPS server.
    pub mps_client: AtomicU32,
    /// The part of `used` that is managed memory, which cgroup limits do not cover.
    pub(crate) managed: [AtomicU64; MAX_GPUS],
    /// What it has imported from other slots, which is no part of `used`.
    pub imported: [AtomicU64; MAX_GPUS],
    /// When it last gave each GPU work, in microseconds since 1970.
    pub worked: [AtomicU64; MAX_GPUS],
    /// The process's cgroup when it joined, then that cgroup's ancestors, then zeros.
    cgroups: [AtomicU64; MAX_CGROUP_DEPTH],
}

impl Slot {
    pub(crate) fn lineage(&self) -> impl Iterator<Item = Cgroup> {
        self.cgroups.iter().map(|id| id.load(SeqCst)).take_while(|id| *id != 0).map(Cgroup)
    }

    pub(crate) fn set_lineage(&self, lineage: &[Cgroup]) {
        self.cgroups.iter().zip(lineage).for_each(|(place, cgroup)| place.store(cgroup.0, SeqCst));
    }

    pub(crate) fn clear(&self) {
        self.used.iter().for_each(|used| used.store(0, SeqCst));
        self.contexts.iter().for_each(|contexts| contexts.store(0, SeqCst));
        self.graphics_contexts.iter().for_each(|contexts| contexts.store(0, SeqCst));
        self.managed.iter().chain(&self.cgroups).for_each(|word| word.store(0, SeqCst));
        self.imported.iter().chain(&self.worked).for_each(|word| word.store(0, SeqCst));
        self.exported_size.store(0, SeqCst);
        self.nvml_client.store(0, SeqCst);
        self.mps_client.store(0, SeqCst);
    }
}

/// A process's figures on one GPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessUsage {
    pub pid: u32,
    /// The true count.
    pub used: u64,
    /// NVML's figure, which the profile decides.
    pub reported: u64,
    pub contexts: u32,
    pub graphics_contexts: u32,
    pub is_mps_client: bool,
    /// As in its slot.
    pub worked: u64,
}

/// The shared count. There is no lock and no stored total, so no kill or freeze can leave it wrong or block others.
#[repr(C)]
pub struct Table {
    pub hardware: Hardware,
    pub(crate) conditions: [AtomicU8; MAX_GPUS],
    /// No slot at or above this index is taken.
    pub(crate) slot_bound: AtomicUsize,
    pub(crate) slots: [Slot; MAX_SLOTS],
    pub limits: [Limits; MAX_GPUS],
    peaks: [AtomicU64; MAX_GPUS],
}

impl Table {
    pub(crate) fn taken_slots(&self) -> &[Slot] {
        &self.slots[..self.slot_bound.load(SeqCst)]
    }

    /// What all processes hold on a GPU, without the driver's reserve.
    pub fn used(&self, minor: usize) -> u64 {
        self.taken_slots().iter().map(|slot| slot.used[minor].load(SeqCst)).sum()
    }

    /// The most that [`Self::used`] has been since the server started.
    pub fn peak(&self, minor: usize) -> u64 {
        self.peaks[minor].load(SeqCst)
    }

    pub(crate) fn raise_peak(&self, minor: usize, used: u64) {
        if used > self.peak(minor) {
            self.peaks[minor].fetch_max(used, SeqCst);
        }
    }

    /// What can still be taken on a GPU.
    pub fn free(&self, minor: usize) -> u64 {
        self.hardware.gpus[minor].usable().saturating_sub(self.used(minor))
    }

    /// The PIDs that have NVML initialised.
    pub fn nvml_clients(&self) -> BTreeSet<u32> {
        let clients = self.taken_slots().iter().filter(|slot| slot.nvml_client.load(SeqCst) != 0);
        clients.map(|slot| slot.pid.load(SeqCst)).collect()
    }

    fn reported(&self, slot: &Slot, minor: usize) -> u64 {
        let profile = &self.hardware.nvidia;
        let [used, managed, imported] =
            [&slot.used, &slot.managed, &slot.imported].map(|figures| figures[minor].load(SeqCst));
        let left_out = if profile.managed_in_process_figure { 0 } else { managed };
        let added = if profile.imports_in_process_figure { imported } else { 0 };
        let unlisted = profile.context_unlisted * u64::from(slot.contexts[minor].load(SeqCst));
        used.saturating_sub(left_out + unlisted) + added
    }

    /// The processes that hold memory or a context on a GPU, by PID.
    pub fn processes(&self, minor: usize) -> Vec<ProcessUsage> {
        let mut processes = BTreeMap::new();
        for slot in self.taken_slots() {
            let pid = slot.pid.load(SeqCst);
            let process =
                processes.entry(pid).or_insert(ProcessUsage { pid, ..ProcessUsage::default() });
            process.used += slot.used[minor].load(SeqCst);
            process.reported += self.reported(slot, minor);
            process.contexts += slot.contexts[minor].load(SeqCst);
            process.worked = process.worked.max(slot.worked[minor].load(SeqCst));
            process.is_mps_client |= slot.mps_client.load(SeqCst) != 0;
            process.graphics_contexts += slot.graphics_contexts[minor].load(SeqCst);
        }
        processes.into_values().filter(|process| process.used > 0 || process.contexts > 0).collect()
    }

    /// What counts against a cgroup's limit.
    pub fn charged_to(&self, minor: usize, cgroup: Cgroup) -> u64 {
        let is_limited = |one| self.limits[minor].get(one).and_then(Limit::hard).is_some();
        let is_charged = |slot: &&Slot| {
            slot.lineage().any(|one| one == cgroup)
                && !slot.lineage().take_while(|one| *one != cgroup).any(is_limited)
        };
        let covered = |slot: &Slot| {
            slot.used[minor].load(SeqCst).saturating_sub(slot.managed[minor].load(SeqCst))
        };
        self.taken_slots().iter().filter(is_charged).map(covered).sum()
    }

    pub(crate) fn is_within_limit(&self, minor: usize, slot: &Slot) -> bool {
        let nearest = self.limits[minor].nearest(slot.lineage());
        nearest.is_none_or(|(cgroup, hard)| self.charged_to(minor, cgroup) <= hard)
    }

    /// Free and total memory as a slot's process sees them, if its own leaf cgroup is limited.
    pub fn limited_view(&self, minor: usize, slot_index: usize) -> Option<(u64, u64)> {
        let leaf = self.slots[slot_index].lineage().next()?;
        let hard = self.limits[minor].get(leaf)?.hard()?;
        let free = hard.saturating_sub(self.charged_to(minor, leaf)).min(self.free(minor));
        Some((free, hard.min(self.hardware.gpus[minor].usable())))
    }
}
