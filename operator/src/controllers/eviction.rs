//! Evicts pods through the Eviction API, which honours disruption budgets and grace periods.

use std::time::Duration;

use gpuquota_daemon::{
    api::{Collection, found},
    errors::brief,
};
use gpuquota_quota::Quota;
use k8s_openapi::{
    api::{core::v1::Pod, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use serde_json::json;
use tracing::{info, warn};

use crate::{metrics::EVICTIONS, pod::GpuPod, term::Term};

#[derive(Clone, Copy)]
pub(super) enum Cause<'a> {
    /// This cluster quota takes its total back, for this pod.
    OverQuota(&'a str, &'a GpuPod),
    Priority(&'a GpuPod),
    GangTimeout,
    /// By this quota's timeout, after this long.
    Idle(&'a Quota, Duration),
}

impl Cause<'_> {
    /// It names no pod of another namespace.
    fn note(self, victim: &GpuPod) -> String {
        let name = |pod: &GpuPod| match pod.key.namespace == victim.key.namespace {
            true => format!("pod {}", pod.key.name),
            false => "a pod of another namespace".into(),
        };
        let who = if victim.standing.gang.is_some() { "with its whole gang " } else { "" };
        match self {
            Self::OverQuota(quota, pod) => format!(
                "evicting it {who}for {}: it runs over quota, and cluster quota {quota} needs its own total back",
                name(pod)
            ),
            Self::Priority(pod) => {
                format!(
                    "evicting it {who}for {}, which has the higher priority {}",
                    name(pod),
                    pod.standing.priority
                )
            }
            Self::GangTimeout => {
                format!(
                    "evicting it {who}because some of the gang's pods were not scheduled within the chart's operator.gangTimeout"
                )
            }
            Self::Idle(quota, time) => format!(
                "evicting it {who}by the idleTimeout of {quota}: it has not used its GPUs for {}",
                humantime::format_duration(time)
            ),
        }
    }

    /// The event's reason, and the metric's label.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::OverQuota(..) => ("GpuQuotaPreempted", "over_quota"),
            Self::Priority(_) => ("GpuQuotaPreempted", "priority"),
            Self::GangTimeout => ("GpuGangTimeout", "gang_timeout"),
            Self::Idle(..) => ("GpuIdle", "idle"),
        }
    }
}

/// Whether the API server would evict each of them. Another's webhook may refuse where no budget does.
pub(super) async fn would_evict(
    term: &Term,
    pods: impl Iterator<Item = &GpuPod>,
) -> kube::Result<bool> {
    for pod in pods {
        match request(term, pod, true).await {
            Err(kube::Error::Api(status)) => {
                info!(pod = ?pod.key, cause = status.message, "cannot be evicted");
                term.waiting.recent.borrow_mut().refused.insert(pod.standing.uid.clone());
                return Ok(false);
            }
            answer => answer?,
        };
    }
    Ok(true)
}

/// Evicts all of them or none, as their budgets allow. Those with no node go last, so that after a
/// failure the rest of a gang that has timed out still counts as that.
pub(super) async fn evict_together(
    term: &Term,
    mut pods: Vec<&GpuPod>,
    cause: Cause<'_>,
) -> kube::Result<()> {
    let ready = pods.iter().filter(|pod| pod.is_ready);
    let mut spent: Vec<_> =
        ready.flat_map(|pod| term.cache.disruption_budgets.covering(pod)).collect();
    spent.sort_unstable();
    let is_affordable = spent.chunk_by(|a, b| a == b).all(|same| same.len() <= same[0].1);
    if is_affordable && would_evict(term, pods.iter().copied()).await? {
        pods.sort_by_key(|pod| pod.node.is_none());
        for pod in pods {
            evict(term, pod, cause).await?;
        }
    }
    Ok(())
}

/// It may be repeated, by any leader: the event has one name, and only this very pod can be evicted.
pub(super) async fn evict(term: &Term, pod: &GpuPod, cause: Cause<'_>) -> kube::Result<()> {
    if pod.gone_by.is_some() || term.waiting.recent.borrow().evicted.contains(&pod.standing.uid) {
        return Ok(());
    }
    let ((reason, label), note) = (cause.names(), cause.note(pod));
    let event = json!({
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"name": format!("gpuquota-eviction.{}", pod.standing.uid)},
        "eventTime": MicroTime(term.now()),
        "reportingController": term.reporter.controller,
        "reportingInstance": term.reporter.instance.as_ref().unwrap_or(&term.reporter.controller),
        "regarding": pod.reference(),
        "type": "Warning",
        "action": "Evict",
        "reason": reason,
        "note": note,
    });
    // First, since a pod that has gone cannot be told by the next leader.
    if let Err(error) =
        Collection::of::<Event>(&term.client, Some(&pod.key.namespace)).create(&event).await
        && !matches!(&error, kube::Error::Api(status) if status.is_already_exists())
    {
        warn!(pod = ?pod.key, error = brief(&error), "could not record an event");
    }
    if request(term, pod, false).await? {
        info!(pod = ?pod.key, note, "evicted");
        EVICTIONS.inc([label]);
    }
    term.waiting.recent.borrow_mut().evicted.insert(pod.standing.uid.clone());
    Ok(())
}

/// False where the pod has gone.
async fn request(term: &Term, pod: &GpuPod, is_dry_run: bool) -> kube::Result<bool> {
    let pods = Collection::of::<Pod>(&term.evictor, Some(&pod.key.namespace));
    Ok(found(pods.evict(&pod.key.name, &pod.standing.uid, is_dry_run).await)?.is_some())
}
