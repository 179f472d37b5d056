//! The node's status, and when a change to it is worth a write.

use gpuquota_backend::Vendor;
use gpuquota_crds::{
    condition::NewCondition,
    node::{ContainerReport, GpuReport, NodeStatus},
};
use gpuquota_size::Bytes;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Condition, jiff::Timestamp};

use crate::{
    platform::Choice,
    state::{GpuReading, Node, Reading},
};

/// The scheduler steers pods away from borrowers, so it must hear of this much at once.
const LARGE_LOAN: Bytes = Bytes::gib(1);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change {
    None,
    /// Only sizes in use, which may wait for the report interval.
    Usage,
    Urgent,
}

pub(super) fn status(
    node: &Node,
    containers: Vec<ContainerReport>,
    choice: Option<&Choice>,
    conditions_before: &[Condition],
    now: Timestamp,
) -> NodeStatus {
    let reading = &node.reading;
    let report = |gpu: &GpuReading| {
        let in_force =
            node.allocations.values().filter(|one| one.is_reserved() && one.gpus.contains(&gpu.id));
        let reserved = in_force.clone().map(|one| one.per_gpu).sum();
        GpuReport {
            exclusive: in_force.clone().any(|one| one.exclusive),
            id: gpu.id.clone(),
            vendor: gpu.vendor.to_string(),
            model: gpu.model.clone(),
            healthy: gpu.free.is_ok(),
            unavailable: gpu.why_closed().or_else(|| {
                (gpu.vendor == Vendor::Nvidia && choice.is_some_and(|it| it.awaits_toolkit))
                    .then(|| "the GPU Operator has not set up its container toolkit yet".into())
            }),
            total_bytes: gpu.total,
            usable_bytes: gpu.usable,
            reserved_bytes: reserved,
            lent_bytes: in_force
                .map(|one| one.held_on(&gpu.id))
                .sum::<Bytes>()
                .saturating_sub(reserved),
            unmanaged_bytes: gpu.unmanaged,
            links: gpu.links.clone(),
        }
    };
    let gpus: Vec<_> = reading.gpus.iter().map(report).collect();
    NodeStatus {
        gpu_count: gpus.len().try_into().ok(),
        usable: Some(gpus.iter().map(|gpu| gpu.usable_bytes).sum::<Bytes>().into()),
        reserved: Some(gpus.iter().map(|gpu| gpu.reserved_bytes).sum::<Bytes>().into()),
        conditions: vec![ready(reading, &gpus).dated(conditions_before, None, now)],
        nvidia: choice.map(Choice::report),
        gpus,
        containers,
        ..NodeStatus::default()
    }
}

fn ready(reading: &Reading, gpus: &[GpuReport]) -> NewCondition {
    let count = gpus.len();
    let unavailable =
        gpus.iter().filter_map(|gpu| Some(format!("{}: {}", gpu.id, gpu.unavailable.as_ref()?)));
    let unavailable: Vec<_> = unavailable.collect();
    let available = count - unavailable.len();
    let (reason, summary, details) = match (count, available) {
        (0, _) => ("NoGpus", "the agent is idle until a driver shows GPUs".into(), &reading.absent),
        (_, 0) => ("NoGpuAvailable", "no GPU takes new pods".into(), &unavailable),
        _ => ("GpusFound", format!("{available} of {count} GPUs take new pods"), &unavailable),
    };
    let parts: Vec<_> =
        [&summary].into_iter().chain(details).chain(&reading.skipped).map(String::as_str).collect();
    NewCondition::new("Ready", available > 0, reason, parts.join("; "))
}

pub(super) fn change(published: &NodeStatus, fresh: &NodeStatus) -> Change {
    let is_alike = fresh.conditions == published.conditions
        && (&fresh.gpu_count, &fresh.usable, &fresh.reserved)
            == (&published.gpu_count, &published.usable, &published.reserved)
        && (&fresh.nvidia, &fresh.limiter_problem)
            == (&published.nvidia, &published.limiter_problem)
        && fresh.gpus.len() == published.gpus.len()
        && fresh.containers.len() == published.containers.len();
    // Most are as they were, and cost only the comparison.
    let containers =
        published.containers.iter().zip(&fresh.containers).filter(|(old, new)| old != new);
    let gpus = published.gpus.iter().zip(&fresh.gpus).filter(|(old, new)| old != new);
    let changes = containers.map(container_change).chain(gpus.map(gpu_change));
    if is_alike { changes.max().unwrap_or(Change::None) } else { Change::Urgent }
}

/// What may be ignored is made the same as published, a step at a time.
fn container_change((old, new): (&ContainerReport, &ContainerReport)) -> Change {
    let mut rest = new.clone();
    (rest.allocations, rest.deallocations) = (old.allocations, old.deallocations);
    if rest == *old {
        return Change::None;
    }
    (rest.used_bytes, rest.peak_bytes) = (old.used_bytes, old.peak_bytes);
    (rest.overhead_bytes, rest.host_bytes) = (old.overhead_bytes, old.host_bytes);
    rest.granted_bytes = old.granted_bytes;
    // The end of idleness must reach the operator before an eviction does.
    if old.idle_since.is_none() {
        (rest.idle_since, rest.activity_unknown) = (None, old.activity_unknown);
    }
    if rest.excess.is_some() == old.excess.is_some() {
        rest.excess = old.excess;
    }
    if rest == *old { Change::Usage } else { Change::Urgent }
}

fn gpu_change((old, new): (&GpuReport, &GpuReport)) -> Change {
    let rest = GpuReport {
        lent_bytes: old.lent_bytes,
        unmanaged_bytes: old.unmanaged_bytes,
        ..new.clone()
    };
    let has_lent_much = new.lent_bytes >= old.lent_bytes.saturating_add(LARGE_LOAN);
    if rest == *old && !has_lent_much { Change::Usage } else { Change::Urgent }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn denials_go_at_once_usage_waits_and_counters_never_go_alone() {
        let with = |report| NodeStatus { containers: vec![report], ..NodeStatus::default() };
        let idle = ContainerReport::default;
        let after = |report| change(&with(idle()), &with(report));
        assert_eq!(after(ContainerReport { allocations: 5, ..idle() }), Change::None);
        assert_eq!(after(ContainerReport { used_bytes: Bytes::mib(1), ..idle() }), Change::Usage);
        assert_eq!(after(ContainerReport { denied: 1, ..idle() }), Change::Urgent);
    }

    #[test]
    fn a_large_loan_goes_at_once() {
        let lending = |mib| GpuReport { lent_bytes: Bytes::mib(mib), ..GpuReport::default() };
        let after = |mib| gpu_change((&lending(2048), &lending(mib)));
        assert_eq!([0, 2304, 3072].map(after), [Change::Usage, Change::Usage, Change::Urgent]);
    }
}
