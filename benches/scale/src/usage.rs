//! The operator's work in a full cluster: for one pod at a time, and with every pod's usage changing.

use std::{
    collections::BTreeMap,
    slice,
    time::{Duration, Instant},
};

use anyhow::Context;
use gpuquota_crds::{
    names::SCHEDULER_NAME,
    node::{ContainerReport, Denial, Enforcement, Layer},
    pod_request::ContainerRequest,
};
use gpuquota_daemon::watch::Key;
use gpuquota_size::Bytes;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::DeleteParams};
use tokio::time::sleep;

use crate::{
    admin::{Admin, for_all},
    objects,
    process::Process,
    progress::{Progress, Seen},
    results::{row, row_with_target},
};

const SINGLE_PODS: usize = 100;
/// The chart's default.
pub(crate) const BUDGET: f64 = 50.0;
/// The agent's default report interval.
const ROUND: Duration = Duration::from_secs(5);
const ROUNDS: u64 = 6;
const DENIALS_A_ROUND: usize = 5;

/// The same work at any size of cluster: a pod is created, admitted, bound, reported and deleted.
pub(crate) async fn reconcile_cost(
    admin: &Admin,
    progress: &Progress,
    operator: &Process,
    namespace: &str,
) -> anyhow::Result<()> {
    let neighbours = progress.pods().keys().filter(|key| key.namespace == namespace).count();
    let page = admin.operator_metrics().await?;
    let reconciles = || admin.sum(&page, |series| series.starts_with("gpuquota_reconciles_total"));
    let (passes, cpu) = (reconciles().await?, operator.cpu()?);
    for index in 0..SINGLE_PODS {
        let key = Key { namespace: namespace.into(), name: format!("single-{index}") };
        let share = ContainerRequest::sized(1, Bytes::gib(1));
        admin
            .create::<Pod>(Some(namespace), objects::pod(&key.name, SCHEDULER_NAME, share))
            .await?;
        progress.times(slice::from_ref(&key), |pod| pod.bound).await?;
        let seen = progress.pods()[&key].clone();
        let node = seen.node.as_ref().context("it has no node")?;
        admin.report(node, vec![container(&key, &seen, 1, false)]).await?;
        progress.times(slice::from_ref(&key), |pod| pod.reported).await?;
        let pods = Api::<Pod>::namespaced(admin.client.clone(), namespace);
        pods.delete(&key.name, &DeleteParams::default().grace_period(0)).await?;
    }
    let (passes, cpu) = (reconciles().await? - passes, (operator.cpu()? - cpu).as_secs_f64() * 1e3);
    let figure =
        format!("{:.2} ms a pod, {:.2} ms a reconcile", cpu / SINGLE_PODS as f64, cpu / passes);
    row(&format!("operator's CPU, in a namespace of {neighbours} other pods"), figure);
    Ok(())
}

/// Every node reports new usage for every pod, again and again, and a few pods are denied memory.
pub(crate) async fn storm(admin: &Admin, progress: &Progress) -> anyhow::Result<()> {
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    for (key, seen) in progress.pods().iter() {
        by_node
            .entry(seen.node.clone().unwrap_or_default())
            .or_default()
            .push((key.clone(), seen.clone()));
    }
    let (start, writes_before) = (Instant::now(), operator_writes(admin).await?);
    let mut denials = BTreeMap::new();
    for round in 1..=ROUNDS {
        let report = async |node: &String, denials: &BTreeMap<Key, Instant>| {
            let figures =
                |(key, seen): &(Key, Seen)| container(key, seen, round, denials.contains_key(key));
            admin.report(node, by_node[node].iter().map(figures).collect()).await
        };
        let paced = async {
            tokio::join!(
                for_all(by_node.keys(), async |node| report(node, &denials).await),
                sleep(ROUND)
            )
            .0
        };
        paced.await?;
        // The nodes that reported last have their pods at the back of the queue.
        for (node, pods) in by_node.iter().rev().skip(denials.len()).take(DENIALS_A_ROUND) {
            denials.insert(pods[0].0.clone(), Instant::now());
            report(node, &denials).await?;
        }
    }
    let rate = (operator_writes(admin).await? - writes_before) / start.elapsed().as_secs_f64();
    let target = format!("{BUDGET} a second");
    row_with_target(
        "operator's writes, all usage changing",
        format!("{rate:.1} a second"),
        &target,
        rate <= BUDGET,
    );

    let mut slowest = Duration::ZERO;
    for (key, sent) in &denials {
        let shown = progress.times(slice::from_ref(key), |pod| pod.denied).await?;
        slowest = slowest.max(shown[0] - *sent);
    }
    let backlog = Duration::from_secs_f64(progress.pods().len() as f64 / BUDGET);
    let figure = format!("{:.2} s", slowest.as_secs_f64());
    let target = format!("well before the queue's {} s", backlog.as_secs());
    row_with_target(
        &format!("slowest of {} denials to reach its pod", denials.len()),
        figure,
        &target,
        slowest < backlog / 10,
    );
    Ok(())
}

/// Nothing else writes these while the pods stand still.
async fn operator_writes(admin: &Admin) -> anyhow::Result<f64> {
    admin.writes(&["pods", "events", "gpumemoryquotas"]).await
}

pub(crate) fn container(key: &Key, seen: &Seen, round: u64, is_denied: bool) -> ContainerReport {
    let (used, size) = (Bytes::mib(round * 100), seen.reservation);
    let unrecorded = || vec![objects::gpu_id(seen.node.as_deref().unwrap_or_default(), 0)];
    ContainerReport {
        namespace: key.namespace.clone(),
        pod: key.name.clone(),
        pod_uid: seen.uid.clone(),
        container: "main".into(),
        gpus: if seen.gpus.is_empty() { unrecorded() } else { seen.gpus.clone() },
        enforcement: Enforcement::Limiter,
        layers: vec![Layer::Limiter, Layer::Watchdog],
        reserved_bytes: size,
        granted_bytes: size,
        limit_bytes: size,
        used_bytes: used,
        peak_bytes: used,
        denied: is_denied.into(),
        last_denial: is_denied.then_some(Denial {
            asked_bytes: size,
            limit_bytes: size,
            context: false,
        }),
        ..ContainerReport::default()
    }
}
