//! A hundred teams in ten cohorts, and the time that it takes to choose their victims.

use std::{
    slice,
    time::{Duration, Instant},
};

use gpuquota_crds::{ClusterGpuMemoryQuota, names::SCHEDULER_NAME, pod_request::ContainerRequest};
use gpuquota_daemon::watch::Key;
use gpuquota_size::Bytes;
use k8s_openapi::api::{core::v1::Pod, scheduling::v1::PriorityClass};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;

use crate::{
    admin::{Admin, for_all},
    objects,
    progress::Progress,
    results::{row, row_with_target},
};

const TEAMS: usize = 100;
const COHORTS: usize = 10;
const RECLAIMS: usize = 20;
/// Most nodes have no room for it, so each of them is searched for victims.
const LARGE: ContainerRequest = ContainerRequest::sized(2, Bytes::gib(20));

/// The team, and the namespace, of the pod with this number.
pub(crate) fn name(number: usize) -> String {
    format!("team-{}", number % TEAMS)
}

/// The first half have a total far above their share of `pods`, and the rest run over quota on it.
pub(crate) async fn add(admin: &Admin, pods: usize) -> anyhow::Result<()> {
    for_all(0..TEAMS, async |team| {
        let for_each_pod = Bytes::gib(if team < TEAMS / 2 { 40 } else { 2 });
        add_team(
            admin,
            &name(team),
            team % COHORTS,
            for_each_pod.saturating_mul((pods / TEAMS) as u64),
        )
        .await
    })
    .await
}

async fn add_team(admin: &Admin, name: &str, cohort: usize, total: Bytes) -> anyhow::Result<()> {
    let spec = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
        "total": total.to_string(),
        "cohort": format!("cohort-{cohort}"),
    });
    admin
        .create::<ClusterGpuMemoryQuota>(None, json!({"metadata": {"name": name}, "spec": spec}))
        .await?;
    admin.add_namespace(name).await
}

/// Leaves the first cohort nothing idle but a new member's total, which the others hold, and takes that back.
/// The pods outrank all others, so every pod in the cluster is a candidate.
pub(crate) async fn reclaim(admin: &Admin, progress: &Progress) -> anyhow::Result<()> {
    let (quotas, mut lent) = (Api::<ClusterGpuMemoryQuota>::all(admin.client.clone()), Bytes::ZERO);
    for team in (0..TEAMS).step_by(COHORTS).map(name) {
        let held: Bytes = progress
            .pods()
            .iter()
            .filter(|it| it.0.namespace == team)
            .map(|it| it.1.reservation)
            .sum();
        let total = Bytes::new(held.get() / 2).floor_mib();
        lent = lent.saturating_add(held.saturating_sub(total));
        let patch = Patch::Merge(json!({"spec": {"total": total.to_string()}}));
        quotas.patch(&team, &PatchParams::default(), &patch).await?;
    }
    add_team(admin, "owner", 0, lent).await?;
    admin.create::<PriorityClass>(None, json!({"metadata": {"name": "owner"}, "value": 1})).await?;

    let page = admin.operator_metrics().await?;
    let sum = async |name: &str| admin.sum(&page, |series| series == name).await;
    let (mut searches, mut waits, before) = (Vec::new(), Vec::new(), progress.pods().len());
    let count = RECLAIMS.min(usize::try_from(lent.get() / LARGE.total().get())?);
    for index in 0..count {
        let key = Key { namespace: "owner".into(), name: format!("owner-{index}") };
        let mut pod = objects::pod(&key.name, SCHEDULER_NAME, LARGE);
        pod["spec"]["priorityClassName"] = json!("owner");
        let totals = async || {
            anyhow::Ok([
                sum("gpuquota_preemption_plan_seconds_total").await?,
                sum("gpuquota_preemption_plans_total").await?,
            ])
        };
        let ([seconds, plans], start) = (totals().await?, Instant::now());
        admin.create::<Pod>(Some("owner"), pod).await?;
        waits.push(progress.times(slice::from_ref(&key), |pod| pod.bound).await?[0] - start);
        let after = totals().await?;
        searches.extend(Duration::try_from_secs_f64((after[0] - seconds) / (after[1] - plans)));
    }
    let evicted = before + count - progress.pods().len();
    anyhow::ensure!(evicted > 0 && !searches.is_empty(), "nobody was evicted");
    searches.sort_unstable();
    waits.sort_unstable();
    let (median, slowest) = (searches[searches.len() / 2], searches[searches.len() - 1]);
    let figure = format!("{median:.0?}, and {slowest:.0?} at the slowest");
    row_with_target(
        "choosing a pod's victims",
        figure,
        "50 ms",
        median < Duration::from_millis(50),
    );
    row(
        &format!("from creation to a node, for {count} pods with {evicted} victims"),
        format!("{:.1?}", waits[count / 2]),
    );
    Ok(())
}
