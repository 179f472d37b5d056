//! One tenant's status beside another's long queue.

use std::time::{Duration, Instant};

use anyhow::Context;
use gpuquota_crds::{GpuMemoryQuota, names::SCHEDULER_NAME, pod_request::ContainerRequest};
use gpuquota_daemon::watch::Key;
use gpuquota_size::Bytes;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{DeleteParams, Patch, PatchParams},
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    admin::{Admin, for_all},
    objects,
    process::Process,
    progress::Progress,
    results::row_with_target,
    usage,
};

const QUEUED: usize = 3000;
/// So many of the queued pods have an annotation of 200 KB.
const LARGE: usize = 500;
const SHARE: ContainerRequest = ContainerRequest::sized(1, Bytes::gib(1));

pub(crate) async fn run(admin: &Admin, progress: &Progress) -> anyhow::Result<()> {
    let operator = Process::of(&admin.pod_of("operator").await?, "operator")?;
    let quotas = Api::<GpuMemoryQuota>::namespaced(admin.client.clone(), "crowded");
    let set_total = async |total: &str| {
        let patch = Patch::Merge(json!({"spec": {"total": total}}));
        quotas.patch("all", &PatchParams::default(), &patch).await
    };
    admin.add_namespace("quiet").await?;
    admin.add_namespace("crowded").await?;
    set_total("1Gi").await?;
    for_all(0..=QUEUED, async |index| {
        let mut pod = objects::pod(&format!("queued-{index}"), SCHEDULER_NAME, SHARE);
        if index < LARGE {
            pod["metadata"]["annotations"] = json!({"note": "x".repeat(200_000)});
        }
        admin.create::<Pod>(Some("crowded"), pod).await
    })
    .await?;

    let mut slowest = delay_of_usage(admin, progress, "as-it-forms").await?;
    let first = progress.pods().iter().find_map(|(key, seen)| {
        (key.namespace == "crowded" && seen.ungated.is_some()).then(|| key.name.clone())
    });
    let pods = Api::<Pod>::namespaced(admin.client.clone(), "crowded");
    pods.delete(&first.context("no pod was admitted")?, &DeleteParams::default().grace_period(0))
        .await?;
    slowest = slowest.max(delay_of_usage(admin, progress, "as-it-moves").await?);
    set_total("0").await?;
    slowest = slowest.max(delay_of_usage(admin, progress, "as-all-are-told").await?);

    let (what, figure) = (format!("usage beside a queue of {QUEUED}"), format!("{slowest:.2?}"));
    // The agent's report interval takes the other half of the ten seconds.
    row_with_target(&what, figure, "5 s", slowest < Duration::from_secs(5));
    let peak = operator.peak_mib()?;
    let what = format!("operator's peak memory, with {LARGE} pods of 200 KB");
    row_with_target(&what, format!("{peak} MiB"), "100 MiB", peak < 100);
    Ok(())
}

/// From the first report of a new pod in the quiet namespace until its status shows that.
async fn delay_of_usage(
    admin: &Admin,
    progress: &Progress,
    name: &str,
) -> anyhow::Result<Duration> {
    sleep(Duration::from_secs(1)).await;
    let keys = [Key { namespace: "quiet".into(), name: name.into() }];
    admin.create::<Pod>(Some("quiet"), objects::pod(name, SCHEDULER_NAME, SHARE)).await?;
    progress.times(&keys, |pod| pod.bound).await?;
    let (seen, sent) = (progress.pods()[&keys[0]].clone(), Instant::now());
    let node = seen.node.as_ref().context("it has no node")?;
    admin.report(node, vec![usage::container(&keys[0], &seen, 1, false)]).await?;
    Ok(progress.times(&keys, |pod| pod.reported).await?[0] - sent)
}
