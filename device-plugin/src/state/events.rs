//! What the state is told, and what it asks for in return.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use gpuquota_crds::node::StopCause;
use gpuquota_ledger::Usage;
use gpuquota_size::Bytes;

use super::{
    allocation::{Allocation, ContainerId, LimitsChange},
    placement::GpuChoice,
    reading::{Holder, Reading},
};

/// A failure travels as the text for the log and the pod's status. Nothing is decided by it.
pub(crate) type Outcome<T = ()> = Result<T, String>;

pub(crate) enum Event {
    /// The drivers have been read, and then the ledgers.
    Tick {
        reading: Reading,
        began: Instant,
        ledgers: Vec<LedgerReading>,
    },
    /// The GPUs that take no new pods, and why.
    Excluded(BTreeMap<String, String>),
    Cordoned(gpuquota_crds::node::NodeSpec),
    /// By UID. `None` once the API server no longer has it.
    Pod(String, Option<PodInfo>),
    ReportOnly(bool),
    KillsStopped(bool),

    Prepare(Box<Preparation>),
    /// Where the caller cannot tell which container is about to start, this one `may_be_running`.
    Start {
        id: ContainerId,
        may_be_running: bool,
    },
    /// Its pod has ended, and no process is left.
    Unprepare(ContainerId),
    /// The last usage of these has been reported.
    Forget(Vec<ContainerId>),
    /// It wants a grant of `bytes` on the GPU at this position in its limits file.
    Borrow {
        id: ContainerId,
        position: u64,
        bytes: Bytes,
    },
    /// The driver has refused it `bytes` that are within its grant.
    Reclaim {
        id: ContainerId,
        position: u64,
        bytes: Bytes,
    },

    // The results of effects.
    Killed(Violation),
    /// With the ledger from just afterwards, if that was asked for and could be read.
    LimitsWritten(ContainerId, Outcome<Option<Usage>>),
    AttachFailed(ContainerId),
    /// With the ledger as it was left.
    Detached(ContainerId, Option<Usage>),
    /// Unused loans have been recalled for a container that wants a grant of `wanted`.
    Recalled {
        id: ContainerId,
        gpu: String,
        wanted: Bytes,
    },
    Inspected(Inspection, InspectionResult),
    Saved(Box<Allocation>, Outcome),
    Repaired(ContainerId, Outcome),
    PendingSaved(Vec<ContainerId>),
    RemoveFailed(ContainerId),
}

/// They run in order, and a result is applied before the next one runs. Only [`Effect::Disk`] and
/// [`Effect::Inspect`] can be slow, and nothing waits for those two.
#[derive(Debug)]
pub(crate) enum Effect {
    /// `Killed`, if it had any process.
    Kill(Violation),
    CountKill(StopCause),
    /// `LimitsWritten`.
    WriteLimits {
        id: ContainerId,
        changes: Vec<LimitsChange>,
        then_read_ledger: bool,
    },
    /// Opens its loan socket, and reads its ledger for each tick. `AttachFailed`, or nothing.
    Attach(ContainerId),
    /// `Detached`.
    Detach(ContainerId),
    /// `Recalled`, with no more ado: the writes before it have then run.
    AwaitRecalls {
        id: ContainerId,
        gpu: String,
        wanted: Bytes,
    },
    Answer(ContainerId, Question, Answer),
    /// `Inspected`.
    Inspect(Inspection),
    /// These keep their order among themselves.
    Disk(DiskWrite),
}

#[derive(Debug)]
pub(crate) enum DiskWrite {
    /// Its checkpoint, and first its files if it has none. `Saved`.
    Save(Box<Allocation>),
    /// Makes anew whatever is lost or damaged of its files. `Repaired`.
    Repair(Box<Allocation>),
    /// `PendingSaved`, even after a failure.
    SavePending(Vec<Allocation>),
    /// `RemoveFailed`, or nothing.
    Remove(ContainerId),
    /// Removes every other build of the limiter but the current one.
    KeepLimiters(HashSet<String>),
    KillsStopped(bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Question {
    Prepare,
    Start,
    /// A loan or a reclaim. A container's socket serves one at a time.
    Memory,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Answer {
    Yes,
    /// And other containers' grants have shrunk for it.
    YesAfterRecall,
    No,
    /// It names no such container or GPU, or passes the container's limit.
    Invalid,
}

/// A container that has come to the node.
pub(crate) struct Preparation {
    pub id: ContainerId,
    pub namespace: String,
    pub pod: String,
    pub slots: Vec<String>,
    pub limit: Option<Bytes>,
    pub priority: i32,
    pub gpus: GpuChoice,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PodInfo {
    pub namespace: String,
    pub name: String,
    pub finished: bool,
    pub deleting: bool,
    pub is_running: bool,
    /// The name and the runtime ID of each container that runs.
    pub running: Vec<(String, String)>,
    /// What its usage is put down to, named as in a usage record.
    pub workload: String,
    pub quotas: Vec<String>,
    /// On each GPU, by container.
    pub limits: Vec<(String, Bytes)>,
}

/// One ledger, from before and after the drivers were read. `None` where it could not be read.
pub(crate) struct LedgerReading {
    pub id: ContainerId,
    pub before: Option<Arc<Usage>>,
    pub after: Option<Arc<Usage>>,
}

/// A container that is to be killed.
#[derive(Debug)]
pub(crate) struct Violation {
    pub cause: StopCause,
    /// Itself, or for a container with no grant, its pod's first that has one.
    pub charged_to: ContainerId,
    pub runtime_id: String,
    pub used: Bytes,
    pub limit: Bytes,
}

/// After the `pause`, asks about disruption budgets, and then reads one GPU again.
#[derive(Debug)]
pub(crate) struct Inspection {
    pub gpu: String,
    pub purpose: Purpose,
    pub pause: Duration,
    pub budget_namespaces: BTreeSet<String>,
    /// A GPU that was not read at the last tick may hang, and each try would then cost a thread.
    pub is_readable: bool,
}

#[derive(Debug)]
pub(crate) enum Purpose {
    Loan {
        id: ContainerId,
        wanted: Bytes,
    },
    Reclaim(ReclaimRequest),
    /// Loans keep a container from starting.
    Start,
    /// Excess has taken the reservations of containers that cannot ask for them.
    Unasked,
}

#[derive(Debug)]
pub(crate) struct ReclaimRequest {
    pub id: ContainerId,
    pub bytes: Bytes,
    pub began: Instant,
    pub last_stop: Option<Instant>,
    /// `None` until the budgets have been asked about.
    pub guarded: Option<HashSet<String>>,
}

pub(crate) struct InspectionResult {
    /// When the driver was asked.
    pub began: Instant,
    /// What is free, and who holds the rest. `None` where the driver was not quick to say.
    pub usage: Option<(Bytes, Vec<Holder>)>,
    /// The UIDs of the pods whose disruption budgets have nothing left.
    pub guarded: HashSet<String>,
}
