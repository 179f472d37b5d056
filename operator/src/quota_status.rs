//! A quota's status, from a plan and its pods' reports.

use std::rc::Rc;

use gpuquota_crds::{
    cluster_quota::ClusterQuotaStatus,
    condition::NewCondition,
    node::ContainerReport,
    quota::{Claim, ModelUsage, QuotaStatus},
};
use gpuquota_quota::{Quota, Usage};
use gpuquota_size::Bytes;
use k8s_openapi::jiff::Timestamp;

use crate::{planning::Snapshot, pod::GpuPod, quota::QuotaObject};

/// What one pod uses.
pub(crate) struct PodUsage {
    used: Bytes,
    /// The highest of its containers' peaks. Their sum may never have been held at one time.
    peak: Bytes,
    denied: i64,
    /// If so, the pod never counts as idle.
    activity_unknown: bool,
}

impl PodUsage {
    pub(crate) fn of(reports: &[ContainerReport]) -> Self {
        Self {
            used: reports.iter().map(|report| report.used_bytes.ceil_mib()).sum(),
            peak: reports
                .iter()
                .map(|report| report.peak_bytes.ceil_mib())
                .max()
                .unwrap_or_default(),
            denied: reports.iter().map(|report| report.denied).fold(0, i64::saturating_add),
            activity_unknown: reports.iter().any(|report| report.activity_unknown),
        }
    }
}

pub(crate) fn status(
    object: &QuotaObject,
    snapshot: &Snapshot,
    planned: &Usage<GpuPod>,
    usage: impl Fn(&GpuPod) -> PodUsage,
    now: Timestamp,
) -> ClusterQuotaStatus {
    let holders: Vec<_> = planned.holders.iter().map(|pod| usage(pod)).collect();
    let used: Bytes = holders.iter().map(|usage| usage.used).sum();
    let peaks = (holders.iter().map(|usage| usage.peak))
        .chain(planned.ended.iter().map(|pod| usage(pod).peak))
        .chain(object.status.quota.peak.as_ref().and_then(|peak| peak.bytes().ok()));
    let dated = |condition: NewCondition| {
        condition.dated(&object.status.quota.conditions, object.generation, now)
    };
    let claim = |(pod, claim): &(&GpuPod, gpuquota_quota::Claim)| Claim {
        uid: pod.standing.uid.clone(),
        resource_version: claim.version.clone(),
        for_cohort: claim.is_for_cohort,
        allowed: claim.allowance.clone().into(),
    };
    let quota = planned.quota;
    let models = quota.models.iter().zip(&planned.reserved_by_model);
    let status = QuotaStatus {
        models: models
            .map(|(model, &sum)| ModelUsage { name: model.name.clone(), reserved: sum.into() })
            .collect(),
        reserved: Some(planned.reserved.into()),
        used: Some(used.into()),
        peak: Some(peaks.fold(used, Bytes::max).into()),
        denied: Some(holders.iter().map(|usage| usage.denied).fold(0, i64::saturating_add)),
        pods: holders.len().try_into().ok(),
        queued: planned.queued.try_into().ok(),
        conditions: ([ready(quota), exceeded(planned)].into_iter())
            .chain(ineffective(planned, &holders, snapshot))
            .map(dated)
            .collect(),
        admitting: planned.claims.iter().map(claim).collect(),
    };
    let over_quota = quota.is_cluster_wide().then(|| planned.over_quota().into());
    ClusterQuotaStatus { over_quota, quota: status }
}

fn ready(quota: &Quota) -> NewCondition {
    match &quota.fault {
        Some(fault) => NewCondition::new("Ready", false, "InvalidSpec", fault),
        None if quota.audit => NewCondition::new(
            "Ready",
            true,
            "Auditing",
            "only reports: no pod is queued or refused",
        ),
        None => NewCondition::new(
            "Ready",
            true,
            "Enforcing",
            "admits each pod when the quota has room for it",
        ),
    }
}

/// What is valid, and is unlikely to do what its author meant.
fn ineffective(
    usage: &Usage<GpuPod>,
    holders: &[PodUsage],
    snapshot: &Snapshot,
) -> Option<NewCondition> {
    let quota = Some(usage.quota).filter(|quota| quota.fault.is_none())?;
    let spans =
        |name: &str| snapshot.namespaces.get(name).is_some_and(|it| quota.spans(name, &it.labels));
    let is_passed_over =
        |pod: &Rc<GpuPod>| !quota.selects(&pod.standing.labels) && spans(&pod.key.namespace);
    let is_unused = usage.holders.is_empty() && usage.ended.is_empty() && usage.queued == 0;
    let (reason, message) = match quota.bounds.default.zip(quota.reach()) {
        Some((default, most)) if default > most && most > Bytes::ZERO => (
            "DefaultAboveTotal",
            format!(
                "perContainer.default is {default}, above the {most} that it may hold, so a pod that names no size never fits"
            ),
        ),
        _ if quota.is_cluster_wide() && !snapshot.namespaces.keys().any(|name| spans(name)) => {
            ("SelectsNoNamespace", "no namespace has the labels of spec.namespaceSelector".into())
        }
        _ if is_unused && snapshot.pods.iter().any(is_passed_over) => {
            ("SelectsNoPod", "there are GPU pods, and none has the labels of spec.selector".into())
        }
        _ if quota.idle_timeout.is_some() && holders.iter().any(|pod| pod.activity_unknown) => (
            "ActivityUnknown",
            "spec.idleTimeout has no effect on some of its pods, because the driver does not \
             report their GPU activity, as with ROCm programs, MPS clients, and xe before Linux \
             6.16; `kubectl gpuquota top -o wide` shows them with IDLE unknown"
                .into(),
        ),
        _ => return None,
    };
    Some(NewCondition::new("Ineffective", true, reason, message))
}

/// A cohort's member may be above its own total, as far as its limit.
fn exceeded(usage: &Usage<GpuPod>) -> NewCondition {
    let (quota, reserved) = (usage.quota, usage.reserved);
    let total = quota
        .reach()
        .filter(|&most| reserved > most)
        .map(|most| format!("pods reserve {reserved}, above the {most} allowed"));
    let mut models =
        quota.models.iter().zip(&usage.reserved_by_model).filter(|(it, sum)| **sum > it.total);
    let model = models.next().map(|(it, sum)| {
        format!("pods reserve {sum}, above the {} allowed for the model {}", it.total, it.name)
    });
    let (holds, reason, message) = match (total.or(model), &quota.cohort) {
        (Some(excess), _) => {
            let effect =
                if quota.audit { "would wait in Enforce mode" } else { "wait until there is room" };
            (true, "OverTotal", format!("{excess}; running pods go on, and new ones {effect}"))
        }
        (None, Some(cohort)) if usage.over_quota() > Bytes::ZERO => (
            false,
            "OverQuota",
            format!(
                "its pods reserve more than its total, using what other members of cohort {cohort} leave unused; they can be evicted when those members need it"
            ),
        ),
        (None, _) => (false, "WithinTotal", "reservations are within the total".into()),
    };
    NewCondition::new("Exceeded", holds, reason, message)
}
