//! What the agent has promised one container, and how far it has got with that.

use std::{
    collections::{BTreeMap, HashSet},
    fmt::Display,
    sync::Arc,
    time::Instant,
};

use gpuquota_crds::{
    cause::Cause,
    node::{ContainerReport, Stop},
};
use gpuquota_ledger::{GpuUsage, Usage};
use gpuquota_size::Bytes;

use super::grants::Grant;

/// Slots and pod names are both reused, so neither can name a container.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ContainerId {
    pub pod_uid: String,
    pub container: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Allocation {
    pub id: ContainerId,
    pub namespace: String,
    pub pod: String,
    /// The kubelet's device IDs, sorted. Empty where the checkpoint had to be rebuilt.
    pub slots: Vec<String>,
    /// Fixed for the pod's life, since the kubelet asks only once.
    pub gpus: Vec<String>,
    pub per_gpu: Bytes,
    /// By GPU.
    pub grants: BTreeMap<String, Grant>,
    /// On each GPU. `None` is the reservation.
    pub limit: Option<Bytes>,
    pub priority: i32,
    /// Whether its node was set to report only when it last started.
    pub report_only: bool,
    pub stops: i64,
    pub last_stop: Option<Stop>,
    pub exclusive: bool,
    /// The UID of the Job whose worker it is.
    pub job: Option<String>,
    /// Its place in the start queue.
    pub sequence: u64,
    /// The limiter's build that it mounts. `None` where the checkpoint had to be rebuilt.
    pub limiter: Option<String>,
    pub stage: Stage,

    // No checkpoint holds the rest.
    pub start: Start,
    pub disk: Disk,
    pub limits_file: LimitsFile,
    /// As last read. The container writes it, so it may say anything.
    pub ledger: Option<Arc<Usage>>,
    /// The runtime IDs of containers that were killed on its account and still hold memory.
    pub stopped: HashSet<String>,
    pub idleness: Idleness,
}

/// Both times are `None` while the container's pod is not running.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Idleness {
    /// When it last used a GPU, or could have done so unseen.
    pub since: Option<Instant>,
    /// Since when the driver has not told.
    pub unknown_since: Option<Instant>,
    pub checked: Option<Instant>,
    /// What it held at the last tick, and how many allocations it had made.
    pub signs: (Bytes, u64),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Stage {
    /// It is in the start queue.
    #[default]
    Waiting,
    /// Its memory is set aside, and its checkpoint says so.
    Reserved,
    /// Its pod has ended and no process is left. It is kept until its last usage is reported.
    Released,
    /// It can never start on this node, for this reason.
    Unfit(String),
}

/// The kubelet's request to start the container.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Start {
    pub step: StartStep,
    /// Until the kubelet asks, the pod may be rejected or stuck, and nobody is stopped for it.
    pub was_asked: bool,
    /// Until when it holds back those behind it. Each request renews this.
    pub keeps_place_until: Option<Instant>,
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum StartStep {
    #[default]
    Idle,
    /// So it is not running.
    Asked,
    RepairingFiles,
    ResettingLimits,
}

/// Why a container may not start.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Obstacle {
    pub cause: Cause,
    pub message: String,
}

/// How the state directory stands with an allocation.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Disk {
    pub files: Files,
    pub is_outdated: bool,
    /// One write at a time, so that each result is that of the last write.
    pub is_writing: bool,
    /// Its turn has come, and it is `Reserved` as soon as its checkpoint is.
    pub is_reserving: bool,
    /// `prepare` is answered only once an agent that restarts would know of the container.
    pub is_preparing: bool,
    /// Why the last checkpoint was not saved.
    pub failure: Option<String>,
    /// A write has failed, and the next waits for a tick.
    pub is_backing_off: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Files {
    #[default]
    Made,
    NotTried,
    /// The disk refused them, so it is among the pending checkpoints.
    Pending,
}

/// What the container's limits file still has to be told.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct LimitsFile {
    pub lacks_grants: bool,
    pub changes: Vec<LimitsChange>,
    /// Whether it is known to hold no measurement.
    pub is_cleared: bool,
    /// The GPUs on which the last reading gave cause to lower the overhead.
    pub falling: Vec<String>,
    pub is_failing: bool,
}

/// A change to a limits file. All but the last name a GPU.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum LimitsChange {
    Grant { gpu: String, grant: Bytes, limit: Bytes },
    Overhead { measured_on: GpuUsage, context: Option<Bytes>, uncounted: Bytes, is_in_doubt: bool },
    ClearOverhead { gpu: String },
    Reclaimable { gpu: String, bytes: Bytes },
    ReportOnly(bool),
}

impl ContainerId {
    pub(crate) fn of(report: &ContainerReport) -> Self {
        Self { pod_uid: report.pod_uid.clone(), container: report.container.clone() }
    }
}

impl Obstacle {
    pub(super) fn busy(gpu: &str, why: impl Display) -> Self {
        Self { cause: Cause::GpuMemoryBusy, message: format!("{gpu}: {why}") }
    }

    pub(super) fn unwritable(error: &str) -> Self {
        let message = format!("the agent cannot write its state directory: {error}");
        Self { cause: Cause::StateDirectoryUnwritable, message }
    }
}

impl Allocation {
    /// By its ledger's word.
    pub(crate) fn has_limiter(&self) -> bool {
        self.ledger.as_ref().is_some_and(|ledger| ledger.processes > 0)
    }

    pub(super) fn ledger_on(&self, gpu: &str) -> Option<&GpuUsage> {
        self.ledger.as_ref()?.gpus.iter().find(|own| own.identity == gpu)
    }

    pub(crate) fn total(&self) -> Bytes {
        self.per_gpu.saturating_mul(self.gpus.len() as u64)
    }

    pub(crate) fn limit(&self) -> Bytes {
        self.limit.unwrap_or(self.per_gpu)
    }

    pub(crate) fn is_reserved(&self) -> bool {
        self.stage == Stage::Reserved
    }

    pub(super) fn has_loan(&self) -> bool {
        self.grants.values().any(|grant| grant.held > self.per_gpu)
    }

    /// Its reservation and loan on a GPU: nothing, where the GPU is not its own.
    pub(crate) fn held_on(&self, gpu: &str) -> Bytes {
        self.grants.get(gpu).map(Grant::taken).unwrap_or_default()
    }

    /// Gives it a grant on each of its GPUs, of at least its reservation and what `written` says
    /// that its limits file has.
    pub(crate) fn with_grants(mut self, written: impl Fn(&str) -> Bytes) -> Self {
        self.grants.retain(|gpu, _| self.gpus.contains(gpu));
        for gpu in &self.gpus {
            let grant = self.grants.entry(gpu.clone()).or_default();
            grant.held = grant.taken().max(self.per_gpu).max(written(gpu));
        }
        self
    }

    /// Its grants and limit, as the limiter is to see them.
    pub(crate) fn grant_changes(&self) -> impl Iterator<Item = LimitsChange> {
        let limit = self.limit();
        self.grants.iter().map(move |(gpu, grant)| LimitsChange::Grant {
            gpu: gpu.clone(),
            grant: grant.written().min(limit),
            limit,
        })
    }

    /// Why it may not start, once the kubelet has asked.
    pub(crate) fn obstacle(&self) -> Option<Obstacle> {
        match &self.stage {
            Stage::Unfit(message) => {
                Some(Obstacle { cause: Cause::NeverFitsNode, message: message.clone() })
            }
            Stage::Released => None,
            _ => self.start.obstacle.clone().filter(|_| self.start.was_asked),
        }
    }

    pub(crate) fn has_files(&self) -> bool {
        self.disk.files == Files::Made
    }

    pub(crate) fn is_unsaved(&self) -> bool {
        self.disk.files == Files::Pending || self.disk.failure.is_some()
    }
}
