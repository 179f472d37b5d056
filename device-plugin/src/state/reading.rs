//! What the drivers said at one moment.

use std::{
    collections::{BTreeMap, HashSet},
    path::PathBuf,
    time::Instant,
};

use gpuquota_backend::Vendor;
use gpuquota_crds::{cause::Cause, node::Cordon};
use gpuquota_size::Bytes;

use super::allocation::{Allocation, ContainerId};

/// The fault of a GPU that a container has, and the reading has not.
pub(crate) const MISSING: &str = "the driver does not show it";

#[derive(Clone, Default)]
pub(crate) struct Reading {
    pub gpus: Vec<GpuReading>,
    /// Why a vendor's driver is not there.
    pub absent: Vec<String>,
    /// Why GPUs are left out.
    pub skipped: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct GpuReading {
    pub id: String,
    pub vendor: Vendor,
    pub model: String,
    pub total: Bytes,
    pub usable: Bytes,
    pub device_nodes: Vec<PathBuf>,
    pub other_names: Vec<String>,
    /// The GPUs that it reaches over NVLink.
    pub links: Vec<String>,
    /// Or the fault that makes it unhealthy.
    pub free: Result<Bytes, String>,
    /// `None` where the reading failed, was late, or the driver does not tell. Sorted by pod.
    pub holders: Option<Vec<Holder>>,
    /// Held by processes outside the pods that we serve.
    pub unmanaged: Bytes,
    /// Why it takes no new pods, sound or not.
    pub exclusion: Option<String>,
    /// Unlike an exclusion, it leaves restarts and loans alone.
    pub cordon: Option<Cordon>,
    /// By the latest look, which is not made at every reading. `None` where the driver did not tell.
    pub activity: Option<GpuActivity>,
}

/// Who has given a GPU work between the look before and this one.
#[derive(Clone, Debug)]
pub(crate) struct GpuActivity {
    pub at: Instant,
    pub active: Vec<Owner>,
    pub unknown: Vec<Owner>,
}

/// Whose a process is.
#[derive(Clone, Debug)]
pub(crate) struct Owner {
    pub pod_uid: String,
    /// Its name, where it has a grant.
    pub container: Option<String>,
}

/// What the driver says that one container holds on one GPU. Processes outside pods count as one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Holder {
    pub pod_uid: String,
    pub runtime_id: String,
    /// Its name, where it has a grant.
    pub container: Option<String>,
    /// `measured`, or more by its ledger's word: see `merge_ledgers`.
    pub used: Bytes,
    /// The least that it holds, by the driver alone.
    pub measured: Bytes,
    /// The same with any memory that the driver may have counted twice.
    pub listed: Bytes,
    pub pids: Vec<u32>,
    /// Processes that have ended and are still listed. NVIDIA's driver keeps a process's memory for
    /// as long as any child that it forked lives.
    pub ended: Vec<u32>,
}

impl Reading {
    pub(crate) fn gpu(&self, id: &str) -> Option<&GpuReading> {
        self.gpus.iter().find(|gpu| gpu.id == id)
    }

    /// Whether the container may still hold memory. A GPU that was not read shows nothing gone.
    pub(super) fn may_list(&self, runtime_id: &str) -> bool {
        let lists = |all: &Vec<Holder>| all.iter().any(|holder| holder.runtime_id == runtime_id);
        self.gpus.iter().any(|gpu| gpu.holders.as_ref().is_none_or(lists))
    }

    pub(crate) fn holders_in<'a>(&'a self, pod_uid: &str) -> impl Iterator<Item = &'a Holder> {
        self.gpus.iter().flat_map(move |gpu| gpu.holders_in(pod_uid))
    }

    /// Completes the reading from the one before it, and from knowing which pods are ours.
    pub(super) fn complete(&mut self, last: &Self, ours: &BTreeMap<ContainerId, Allocation>) {
        let served: HashSet<_> = ours.keys().map(|id| &id.pod_uid).collect();
        for gpu in &mut self.gpus {
            let last = last.gpu(&gpu.id);
            gpu.keep_names(last);
            gpu.unmanaged = match &gpu.holders {
                Some(holders) => {
                    let others = holders.iter().filter(|holder| !served.contains(&holder.pod_uid));
                    others.map(|holder| holder.used).sum::<Bytes>().ceil_mib()
                }
                None => last.map(|last| last.unmanaged).unwrap_or_default(),
            };
            gpu.merge_ledgers(ours.values());
        }
    }
}

impl GpuReading {
    /// The same GPU by a later look at what is free and who holds the rest, if that gave any.
    pub(super) fn with_usage(&self, usage: Option<(Bytes, Vec<Holder>)>) -> Self {
        let (free, holders) = usage.unzip();
        let mut fresh = Self { free: free.map_or(self.free.clone(), Ok), holders, ..self.clone() };
        fresh.keep_names(Some(self));
        fresh
    }

    /// A process that is exiting no longer shows the mounts that name its container.
    fn keep_names(&mut self, last: Option<&Self>) {
        for holder in self.holders.iter_mut().flatten().filter(|holder| holder.container.is_none())
        {
            let mut known = last.into_iter().flat_map(|last| last.holders.iter().flatten());
            holder.container = known
                .find(|known| known.runtime_id == holder.runtime_id)
                .and_then(|known| known.container.clone());
        }
    }

    /// Where the driver's figure may be too low, takes a ledger's word up to its grant. So a loan in
    /// use is not given away.
    pub(super) fn merge_ledgers<'a>(&mut self, allocations: impl Iterator<Item = &'a Allocation>) {
        let undercounts = self.vendor.conventions().undercounts;
        let is_doubtful = |holder: &Holder| undercounts || holder.used < holder.listed;
        let Some(holders) = self.holders.as_mut().filter(|all| all.iter().any(is_doubtful)) else {
            return;
        };
        for one in allocations {
            let claimed = one
                .ledger_on(&self.id)
                .map(|own| own.used.saturating_sub(own.overhead).saturating_sub(own.managed));
            let own = holders.iter_mut().filter(|holder| holder.is(&one.id));
            if let Some((holder, claimed)) = own.max_by_key(|holder| holder.used).zip(claimed) {
                let claimed = if undercounts { claimed } else { claimed.min(holder.listed) };
                holder.used = holder.used.max(claimed.min(one.held_on(&self.id)));
            }
        }
    }

    /// Why it takes no new pods.
    pub(crate) fn why_closed(&self) -> Option<String> {
        let Some(Cordon { reason }) = &self.cordon else {
            return self.unavailable().map(Into::into);
        };
        let reason = reason.iter().map(|reason| format!(" ({reason})"));
        let other = self.unavailable().map(|why| format!(", and {why}"));
        let detail: String = reason.chain(other).collect();
        Some(format!("it is cordoned{detail} {}", Cause::Cordoned.tag()))
    }

    /// The same apart from a cordon: why its containers may not borrow either.
    pub(crate) fn unavailable(&self) -> Option<&str> {
        self.exclusion.as_deref().or(self.free.as_ref().err().map(String::as_str))
    }

    pub(crate) fn holders_in(&self, pod_uid: &str) -> &[Holder] {
        let all = self.holders.as_deref().unwrap_or_default();
        let rest = &all[all.partition_point(|holder| *holder.pod_uid < *pod_uid)..];
        &rest[..rest.iter().take_while(|holder| holder.pod_uid == pod_uid).count()]
    }

    /// `None` where that is not known.
    pub(crate) fn used_by(&self, id: &ContainerId) -> Option<Bytes> {
        let own = self.holders_in(&id.pod_uid).iter().filter(|holder| holder.is(id));
        self.holders.is_some().then(|| own.map(|holder| holder.used).sum())
    }

    /// The container's holder, unless it has been killed and its memory is coming back.
    pub(crate) fn living(&self, allocation: &Allocation) -> Option<&Holder> {
        let own = self.holders_in(&allocation.id.pod_uid).iter();
        own.filter(|holder| {
            holder.is(&allocation.id) && !allocation.stopped.contains(&holder.runtime_id)
        })
        .max_by_key(|holder| holder.used)
    }

    /// Whether the limiter is at work in the container, or was in the processes that it has left behind.
    pub(crate) fn has_limiter(&self, allocation: &Allocation) -> bool {
        let was_attached = allocation.ledger.as_ref().is_some_and(|ledger| ledger.attached);
        let has_only_orphans = |holder: &Holder| holder.has_orphans() && holder.pids.is_empty();
        allocation.has_limiter()
            || was_attached && self.living(allocation).is_some_and(has_only_orphans)
    }

    /// How far a running container is above its grant.
    pub(crate) fn excess_of(&self, allocation: &Allocation) -> Bytes {
        let is_held_to_it = allocation.is_reserved() && !allocation.report_only;
        let used = self.living(allocation).filter(|_| is_held_to_it).map(|holder| holder.used);
        used.unwrap_or_default().saturating_sub(allocation.held_on(&self.id))
    }

    /// What the pod's sidecars and debug containers hold.
    pub(crate) fn used_without_grant(&self, pod_uid: &str) -> Bytes {
        let others = self.holders_in(pod_uid).iter().filter(|one| one.container.is_none());
        others.map(|holder| holder.used).sum()
    }
}

impl Holder {
    pub(crate) fn is(&self, id: &ContainerId) -> bool {
        self.pod_uid == id.pod_uid && self.container.as_ref() == Some(&id.container)
    }

    pub(super) fn has_orphans(&self) -> bool {
        !self.ended.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::{
        allocation::Stage,
        fixtures::{allocation, gpu, holding},
    };

    #[test]
    fn on_amd_alone_a_ledger_adds_to_the_drivers_figure_up_to_the_grant() {
        for (vendor, claimed, used) in
            [(Vendor::Amd, 3, 3), (Vendor::Amd, 9, 4), (Vendor::Amd, 0, 1), (Vendor::Nvidia, 3, 1)]
        {
            let (mut ledger, mut own) =
                (gpuquota_ledger::Usage::default(), gpuquota_ledger::GpuUsage::default());
            (own.identity, own.used) = ("GPU-0".into(), Bytes::gib(claimed));
            ledger.gpus.push(own);
            let one = Allocation {
                ledger: Some(ledger.into()),
                ..allocation("a", &["GPU-0"], 4, Stage::Reserved)
            };
            let mut gpu =
                holding(GpuReading { vendor, ..gpu(0) }, [("a", Some("main"), Bytes::gib(1))]);
            gpu.merge_ledgers([&one].into_iter());
            assert_eq!(gpu.used_by(&one.id), Some(Bytes::gib(used)));
        }
    }

    #[test]
    fn a_killed_container_is_gone_only_when_every_gpu_says_so() {
        let dying = holding(gpu(0), [("a", Some("main"), Bytes::gib(1))]);
        let may_list = [dying, GpuReading { holders: None, ..gpu(0) }, gpu(0)].map(|first| {
            Reading { gpus: vec![first, gpu(1)], ..Reading::default() }.may_list("a/main")
        });
        assert_eq!(may_list, [true, true, false]);
    }
}
