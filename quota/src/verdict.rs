//! What a plan says of one pod.

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Admitted {
        has_quota: bool,
        message: String,
        /// What quotas in audit mode would have done to it.
        audit: Vec<String>,
    },
    Queued {
        cause: Wait,
        message: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    /// Another system's scheduling gate holds it.
    OtherGate,
    /// A quota could not admit it even if it were empty.
    ExceedsQuota,
    QuotaFull,
    /// Its quota has room, but other members of the cohort use it.
    CohortFull,
    /// Its gang lacks members, or they disagree on its size.
    GangIncomplete,
    /// It is admitted once there are GPUs for it, and holds no quota until then.
    AwaitsGpus,
    /// The pod that is first in the queue, which only those near the front are told.
    BehindPod(Option<String>),
}
