//! What each of a pod's containers reserves and uses, read from the pod alone. Pure.

use gpuquota_crds::{
    names::{
        AGENT_UNREACHABLE, ENFORCED_CONDITION, LIMIT_ANNOTATION_PREFIX, MEMORY_CONDITION,
        QUOTA_GATE,
    },
    pod_request::{ContainerRequest, is_finished, requests},
    record, usage_message,
};
use gpuquota_size::Bytes;
use k8s_openapi::{
    api::core::v1::{ContainerStatus, Event, Pod, PodCondition},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::ResourceExt;
use serde::Serialize;

/// One container that has GPU memory. Its measured figures are `None` until it has started.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Usage {
    pub namespace: String,
    pub pod: String,
    pub container: String,
    pub node: Option<String>,
    pub status: Status,
    /// `None` until its pod has finished.
    pub outcome: Option<Outcome>,
    /// The reason of the pod's `Enforced` condition.
    pub enforcement: Option<String>,
    pub gpus: u64,
    pub reserved_bytes: Bytes,
    pub limit_bytes: Bytes,
    pub used_bytes: Option<Bytes>,
    pub peak_bytes: Option<Bytes>,
    pub lent_bytes: Bytes,
    pub denied: u64,
    pub killed: u64,
    /// As `nodes` prints them. Empty until it has its GPUs.
    pub gpu_ids: Vec<String>,
    /// When it last used a GPU, once that is some minutes ago.
    pub idle_since: Option<Time>,
    /// The driver does not say whether it uses its GPUs.
    pub activity_unknown: bool,
    /// What it asks for of each GPU, until it has GPUs and so a size.
    #[serde(skip)]
    pub unsized_percent: Option<u8>,
    /// The size of the last denied allocation.
    #[serde(skip)]
    pub asked: Option<Bytes>,
    #[serde(skip)]
    pub overhead: Option<Bytes>,
    #[serde(skip)]
    pub host: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) enum Status {
    Queued,
    #[default]
    Pending,
    WaitingForGpuMemory,
    WithinLimit,
    Borrowing,
    AllocationDenied,
    AboveLoweredLimit,
    OverLimit,
    Reclaimed,
    GpuUnhealthy,
    AgentUnreachable,
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) enum Outcome {
    Succeeded,
    Failed,
    /// By gpuquota, for passing its limit or holding a loan.
    Killed,
}

pub(crate) fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|one| one.type_ == kind)
}

pub(crate) fn reason<'a>(pod: &'a Pod, kind: &str) -> Option<&'a str> {
    condition(pod, kind)?.reason.as_deref()
}

pub(crate) fn message<'a>(pod: &'a Pod, kind: &str) -> &'a str {
    condition(pod, kind).and_then(|one| one.message.as_deref()).unwrap_or_default()
}

/// Why the scheduler found no node, without what it adds about its own plugins and preemption.
pub(crate) fn scheduler_message(pod: &Pod) -> String {
    let said = message(pod, "PodScheduled");
    let said = said.split(" preemption:").next().unwrap_or(said);
    said.trim_end_matches(',').trim_end_matches(" no new claims to deallocate").into()
}

pub(crate) fn node(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref().filter(|name| !name.is_empty())
}

pub(crate) fn gates(pod: &Pod) -> impl Iterator<Item = &str> {
    let gates = pod.spec.iter().flat_map(|spec| spec.scheduling_gates.iter().flatten());
    gates.map(|gate| gate.name.as_str())
}

/// Behind our gate, or sent back to the queue from beyond it.
pub(crate) fn is_queued(pod: &Pod) -> bool {
    gates(pod).any(|gate| gate == QUOTA_GATE) || record::is_requeued(pod.annotations())
}

pub(crate) fn container_statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let lists =
        pod.status.iter().flat_map(|all| [&all.init_container_statuses, &all.container_statuses]);
    lists.flatten().flatten()
}

/// The size that a `GpuMemoryDenied` event says was refused to this container. The figures of
/// 0.2.0 do not have it.
pub(crate) fn denied_size(event: &Event, container: &str) -> Option<Bytes> {
    let note =
        event.message.as_deref()?.strip_prefix(&format!("container {container} was denied "))?;
    note.split(' ').next()?.parse().ok()
}

impl Usage {
    pub(crate) fn of(pod: &Pod) -> Vec<Self> {
        let shares = requests(pod)
            .filter_map(|declared| Some((&declared.container.name, declared.share(None).ok()??)));
        shares.map(|(name, share)| Self::of_one(pod, name, share)).collect()
    }

    fn of_one(pod: &Pod, container: &str, share: ContainerRequest) -> Self {
        let figures = message(pod, MEMORY_CONDITION);
        let text = |key| usage_message::value(figures, container, key);
        let size = |key| text(key)?.parse::<Bytes>().ok();
        // A percentage has a size only once it has its GPUs.
        let reserved = share.percent.and_then(|_| size("reserved")).unwrap_or(share.total());
        let count = |key| text(key)?.parse().ok();
        let limit = pod.annotations().get(&format!("{LIMIT_ANNOTATION_PREFIX}{container}"));
        let mut usage = Self {
            namespace: pod.namespace().unwrap_or_default(),
            pod: pod.name_any(),
            container: container.into(),
            node: node(pod).map(Into::into),
            status: Status::Pending,
            outcome: None,
            enforcement: reason(pod, ENFORCED_CONDITION).map(Into::into),
            gpus: share.gpus,
            reserved_bytes: reserved,
            limit_bytes: size("limit").or_else(|| limit?.parse().ok()).unwrap_or(reserved),
            used_bytes: size("used"),
            peak_bytes: size("peak"),
            lent_bytes: size("lent").unwrap_or_default(),
            denied: count("denied").unwrap_or(0),
            killed: count("killed").unwrap_or(0),
            gpu_ids: text("gpus")
                .into_iter()
                .flat_map(|all| all.split(','))
                .map(Into::into)
                .collect(),
            idle_since: text("idle-since").and_then(|time| time.parse().ok()).map(Time),
            activity_unknown: text("activity").is_some(),
            unsized_percent: share.percent.filter(|_| reserved == Bytes::ZERO),
            asked: size("asked"),
            overhead: size("overhead"),
            host: size("host"),
        };
        usage.status = usage.status_in(pod);
        if usage.status == Status::AgentUnreachable {
            (usage.idle_since, usage.activity_unknown) = (None, true);
        }
        usage.outcome = match pod.status.as_ref().and_then(|status| status.phase.as_deref()) {
            Some("Succeeded") => Some(Outcome::Succeeded),
            Some("Failed") if usage.killed > 0 => Some(Outcome::Killed),
            Some("Failed") => Some(Outcome::Failed),
            _ => None,
        };
        usage
    }

    /// The pod's condition has the reason of its worst container, which may be another.
    fn status_in(&self, pod: &Pod) -> Status {
        let granted = self.reserved_bytes.saturating_add(self.lent_bytes);
        let is_over = self.used_bytes > Some(granted.max(self.limit_bytes));
        match reason(pod, MEMORY_CONDITION) {
            _ if is_finished(pod) => Status::Finished,
            _ if is_queued(pod) => Status::Queued,
            _ if self.enforcement.as_deref() == Some(AGENT_UNREACHABLE) => Status::AgentUnreachable,
            _ if self.used_bytes.is_none() => Status::Pending,
            Some("WaitingForGpuMemory") if self.used_bytes == Some(Bytes::ZERO) => {
                Status::WaitingForGpuMemory
            }
            _ if usage_message::shows_fault(message(pod, MEMORY_CONDITION), &self.container) => {
                Status::GpuUnhealthy
            }
            Some("Reclaimed") if self.killed > 0 => Status::Reclaimed,
            _ if self.killed > 0 || is_over => Status::OverLimit,
            Some("AboveLoweredLimit") if self.used_bytes > Some(self.limit_bytes) => {
                Status::AboveLoweredLimit
            }
            _ if self.denied > 0 => Status::AllocationDenied,
            _ if self.lent_bytes > Bytes::ZERO => Status::Borrowing,
            _ => Status::WithinLimit,
        }
    }

    pub(crate) fn idle_seconds(&self, now: Timestamp) -> Option<i64> {
        let since = self.idle_since.as_ref().filter(|_| self.status != Status::Finished)?;
        Some(now.duration_since(since.0).as_secs().max(0))
    }

    /// What would have held its peak and a refused allocation together.
    pub(crate) fn need(&self, refused: Bytes) -> Bytes {
        self.peak_bytes.unwrap_or_default().saturating_add(refused.saturating_mul(self.gpus))
    }

    /// A size that is easy to type: whole steps of 256Mi on each GPU.
    pub(crate) fn round_up(&self, size: Bytes) -> Bytes {
        let step = Bytes::mib(256).saturating_mul(self.gpus);
        step.saturating_mul(size.get().div_ceil(step.get()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{PodBuilder, pod};

    #[test]
    fn each_container_has_its_own_status() {
        let running = |reason, figures| pod("a", "4Gi").memory(reason, figures);
        let cases: [(PodBuilder, Status); 9] = [
            (pod("a", "4Gi").queued("no room"), Status::Queued),
            (pod("a", "4Gi"), Status::Pending),
            (running("WaitingForGpuMemory", "used=0"), Status::WaitingForGpuMemory),
            (running("AllocationDenied", "used=1Gi denied=0"), Status::WithinLimit),
            (running("AllocationDenied", "used=1Gi denied=2"), Status::AllocationDenied),
            (running("WithinLimit", "used=5Gi limit=8Gi lent=1Gi"), Status::Borrowing),
            (running("OverLimit", "used=5Gi limit=4Gi"), Status::OverLimit),
            (running("Reclaimed", "used=0 killed=1"), Status::Reclaimed),
            (
                running("WithinLimit", "used=1Gi").enforced("AgentUnreachable"),
                Status::AgentUnreachable,
            ),
        ];
        for (pod, status) in cases {
            assert_eq!(Usage::of(&pod.build())[0].status, status);
        }
    }

    #[test]
    fn a_finished_pod_says_how_it_ended() {
        let ended = |(phase, figures)| {
            let pod = pod("a", "1Gi").memory("WithinLimit", figures).set("status phase", phase);
            Usage::of(&pod.build())[0].outcome.unwrap()
        };
        let ends = [("Succeeded", "killed=1"), ("Failed", "killed=0"), ("Failed", "killed=1")];
        assert_eq!(ends.map(ended), [Outcome::Succeeded, Outcome::Failed, Outcome::Killed]);
    }

    /// Scripts read these names.
    #[test]
    fn version_1_has_these_fields() {
        let pod = pod("a", "1Gi")
            .memory("WithinLimit", "used=1Ki peak=2Ki limit=3Ki denied=0")
            .enforced("Limiter");
        let expected = json!([{
            "namespace": "team", "pod": "a", "container": "main", "node": "node-1",
            "status": "WithinLimit", "outcome": null, "enforcement": "Limiter", "gpus": 1,
            "reservedBytes": 1 << 30, "limitBytes": 3072, "usedBytes": 1024, "peakBytes": 2048,
            "lentBytes": 0, "denied": 0, "killed": 0, "gpuIds": [], "idleSince": null,
            "activityUnknown": false,
        }]);
        assert_eq!(json!(Usage::of(&pod.build())), expected);
    }
}
