//! Warns, and then evicts, the pods that have left their GPUs unused for their quota's `idleTimeout`.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    rc::Rc,
    time::Duration,
};

use gpuquota_daemon::errors::brief;
use gpuquota_quota::{Quota, Stage};
use humantime::format_duration;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::events::{Event, EventType};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::eviction::{Cause, evict_together};
use crate::{
    idleness::{self, Step},
    pod::GpuPod,
    quota::QuotaObject,
    term::Term,
};

const CHECK_EVERY: Duration = Duration::from_secs(5);

/// When each pod was warned, by its UID, the start of its idleness and the terms that it was told.
type Warnings = HashMap<(String, Timestamp, Duration, bool), Instant>;

pub(super) async fn run(term: &Term) -> Infallible {
    let mut warnings = Warnings::new();
    loop {
        sleep(CHECK_EVERY).await;
        warnings = check(term, warnings).await;
    }
}

/// Gives the warnings that still stand.
async fn check(term: &Term, earlier: Warnings) -> Warnings {
    term.waiting.forget_old_answers();
    let mut warnings = Warnings::new();
    for (pods, quotas) in under_a_timeout(term) {
        let counting = quotas.iter().map(|object| &object.quota);
        let counting = counting.filter(|quota| pods.iter().any(|pod| quota.counts(&pod.standing)));
        let Some(((quota, timeout), since)) =
            idleness::strictest(counting).zip(idle_since(term, &pods))
        else {
            continue;
        };
        let idle = Duration::from_secs(
            (term.now().as_second() - since.as_second()).try_into().unwrap_or(0),
        );
        let key = (pods[0].standing.uid.clone(), since, timeout, quota.audit);
        let warned = earlier.get(&key).copied();
        warnings.extend(warned.map(|at| (key.clone(), at)));
        let outcome = match idleness::step(idle, timeout, warned.map(|at| at.elapsed())) {
            Step::Warn(notice) => {
                let told = tell(term, &pods, quota, idle, notice).await;
                told.map(|()| warnings.extend([(key, Instant::now())]))
            }
            Step::Evict if !quota.audit && !was_refused(term, &pods) => {
                let pods = pods.iter().map(AsRef::as_ref).collect();
                evict_together(term, pods, Cause::Idle(quota, idle)).await
            }
            Step::Evict | Step::Wait => Ok(()),
        };
        if let Err(error) = outcome {
            warn!(pod = ?pods[0].key, error = brief(&error), "cannot act on an idle pod");
        }
    }
    warnings
}

type Group = (Vec<Rc<GpuPod>>, Rc<[Rc<QuotaObject>]>);

/// Each pod or whole gang, with the quotas over its namespace that have a timeout.
fn under_a_timeout(term: &Term) -> Vec<Group> {
    let (cache, mut groups) = (&term.cache, Vec::new());
    let mut cluster_wide = cache.teams.quotas();
    cluster_wide.retain(|object| object.quota.idle_timeout.is_some());
    for name in cache.namespaces.names() {
        let Some(info) = cache.teams.namespace(&name).filter(|it| !it.is_terminating) else {
            continue;
        };
        let quotas = cache.namespaces.quotas(&name).into_iter().chain(cluster_wide.iter().cloned());
        let applies =
            |quota: &Quota| quota.idle_timeout.is_some() && quota.spans(&name, &info.labels);
        let quotas: Rc<[_]> = quotas.filter(|object| applies(&object.quota)).collect();
        if quotas.is_empty() {
            continue;
        }
        let mut pods = cache.namespaces.pods(&name);
        pods.retain(|pod| pod.standing.stage == Stage::Admitted && pod.gone_by.is_none());
        pods.sort_by(|a, b| a.standing.uid.cmp(&b.standing.uid));
        let mut by_gang = BTreeMap::<_, Vec<_>>::new();
        for pod in pods {
            let id = pod.standing.gang.as_ref().map_or(&pod.standing.uid, |gang| &gang.id);
            by_gang.entry(id.clone()).or_default().push(pod);
        }
        groups.extend(by_gang.into_values().map(|pods| (pods, quotas.clone())));
    }
    groups
}

/// A gang is idle only while all of it is. A silent agent's last report proves nothing.
fn idle_since(term: &Term, pods: &[Rc<GpuPod>]) -> Option<Timestamp> {
    let nodes = &term.cache.nodes;
    let of_pod = |pod: &Rc<GpuPod>| {
        pod.node.as_ref().filter(|node| !nodes.is_silent(node))?;
        nodes.with_reports(pod, idleness::idle_since)
    };
    pods.iter().map(of_pod).collect::<Option<Vec<_>>>()?.into_iter().max()
}

fn was_refused(term: &Term, pods: &[Rc<GpuPod>]) -> bool {
    pods.iter().any(|pod| term.waiting.recent.borrow().refused.contains(&pod.standing.uid))
}

async fn tell(
    term: &Term,
    pods: &[Rc<GpuPod>],
    quota: &Quota,
    idle: Duration,
    notice: Duration,
) -> kube::Result<()> {
    let [idle, notice] =
        [idle, notice].map(|time| format_duration(Duration::from_secs(time.as_secs())));
    let effect = if quota.audit { "would be evicted in Enforce mode" } else { "will be evicted" };
    let note = format!(
        "it has not used its GPUs for {idle}. Unless it does within {notice}, it {effect} by the \
         idleTimeout of {quota}"
    );
    let event = Event {
        type_: EventType::Warning,
        reason: "GpuIdleWarning".into(),
        // Events of one action become one, with the first one's note.
        action: format!("Warn after {idle}"),
        note: Some(note),
        secondary: None,
    };
    for pod in pods {
        term.budget.spend().await;
        term.publish(&event, pod).await?;
    }
    Ok(())
}
