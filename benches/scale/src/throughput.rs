//! Half of the pods go through a plain client and the stock scheduler, and then half through ours.

use std::{
    env, fs,
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::Context;
use gpuquota_crds::{
    names::{ADMITTED_CONDITION, QUOTA_GATE, SCHEDULER_NAME},
    pod_request::ContainerRequest,
};
use gpuquota_daemon::watch::Key;
use gpuquota_size::Bytes;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    accounting,
    admin::{Admin, SYSTEM, for_all},
    lease::Held,
    objects,
    process::Process,
    progress::Progress,
    results::{row, row_with_target},
    teams, usage,
};

/// With fewer nodes, and so fewer requests, opening connections is much of the webhook's time.
const FULL_SCALE: usize = 1000;
const PODS_PER_NODE: usize = 10;
const STOCK: &str = "stock";
/// For a program to notice that its lease is taken, and for work that trails behind to end.
const SETTLE: Duration = Duration::from_secs(12);

pub(crate) async fn run(admin: &Admin, progress: &Progress, nodes: usize) -> anyhow::Result<()> {
    println!("{nodes} nodes of {} GPUs, {} pods", objects::GPUS, nodes * PODS_PER_NODE);
    let [operator_held, stock_held, scheduler_held] =
        ["gpuquota-operator", STOCK, "gpuquota-scheduler"]
            .map(|name| Held::new(&admin.client, name));
    sleep(SETTLE).await;
    let folder = tempfile::tempdir()?;
    let stock = start_stock_scheduler(folder.path())?;
    let operator = Process::of(&admin.pod_of("operator").await?, "operator")?;
    let extender = Process::of(&admin.pod_of("scheduler").await?, "extender")?;

    teams::add(admin, nodes * PODS_PER_NODE).await?;
    let (each, before) = (nodes * PODS_PER_NODE / 2, operator.cpu()?);
    let theirs = create_pods(admin, STOCK, each).await?;
    let ours = create_pods(admin, SCHEDULER_NAME, each).await?;
    let webhook = (operator.cpu()? - before).as_secs_f64() * 1e3 / (2 * each) as f64;
    let (what, figure) = ("webhook's CPU a request", format!("{webhook:.2} ms"));
    match nodes < FULL_SCALE {
        true => row(what, figure),
        false => row_with_target(what, figure, "1 ms", webhook < 1.0),
    }

    let client = admin.as_operator().await?;
    for_all(&theirs, async |key| admit_plainly(&client, key).await).await?;
    let plain = admission_rate(progress, &theirs).await?;
    drop(operator_held);
    compare("admission", admission_rate(progress, &ours).await?, "a plain client", plain, 0.7);
    sleep(SETTLE).await;

    drop(stock_held);
    let stock_rate = binding_rate(progress, &theirs).await?;
    drop(scheduler_held);
    compare(
        "binding",
        binding_rate(progress, &ours).await?,
        "the stock scheduler",
        stock_rate,
        0.8,
    );
    drop(stock);
    sleep(SETTLE).await;

    admin.add_namespace("empty").await?;
    for namespace in ["empty", &ours[0].namespace] {
        usage::reconcile_cost(admin, progress, &operator, namespace).await?;
    }
    usage::storm(admin, progress).await?;
    teams::reclaim(admin, progress).await?;
    for (name, process, most) in [("operator", &operator, 100), ("extender", &extender, 150)] {
        let peak = process.peak_mib()?;
        row_with_target(
            &format!("{name}'s peak memory"),
            format!("{peak} MiB"),
            &format!("{most} MiB"),
            peak < most,
        );
    }
    accounting::run(admin, &operator, nodes).await
}

/// Until it is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // It can fail only for a process that has ended already.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// With its defaults, but for the client's rate limit, which is the same as in the chart.
fn start_stock_scheduler(folder: &Path) -> anyhow::Result<Running> {
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": env::var("KUBECONFIG")?, "qps": 500, "burst": 1000},
        "leaderElection": {"leaderElect": true, "resourceName": STOCK, "resourceNamespace": SYSTEM},
        "profiles": [{"schedulerName": STOCK}],
    });
    let path = folder.join("config.json");
    fs::write(&path, config.to_string())?;
    let mut command = Command::new("kube-scheduler");
    command.arg("--secure-port=0").arg("--config").arg(path).stderr(Stdio::null());
    command.spawn().map(Running).context("starting kube-scheduler")
}

/// Both halves get the same sizes, and fill about half of the cluster together.
async fn create_pods(admin: &Admin, scheduler: &str, count: usize) -> anyhow::Result<Vec<Key>> {
    let key = |index| Key { namespace: teams::name(index), name: format!("{scheduler}-{index}") };
    let keys: Vec<_> = (0..count).map(key).collect();
    let halved = objects::mixed_shares()
        .map(|share| ContainerRequest { per_gpu: Bytes::new(share.per_gpu.get() / 2), ..share });
    for_all(keys.iter().zip(halved), async |(key, share)| {
        admin.create::<Pod>(Some(&key.namespace), objects::pod(&key.name, scheduler, share)).await
    })
    .await?;
    Ok(keys)
}

async fn admit_plainly(client: &Client, key: &Key) -> anyhow::Result<()> {
    let (pods, params) =
        (Api::<Pod>::namespaced(client.clone(), &key.namespace), PatchParams::default());
    let spec = json!({"spec": {"schedulingGates": [{"name": QUOTA_GATE, "$patch": "delete"}]}});
    pods.patch(&key.name, &params, &Patch::Strategic(spec)).await?;
    let admitted = json!({"type": ADMITTED_CONDITION, "status": "True", "reason": "WithinQuota"});
    let status = json!({"status": {"conditions": [admitted]}});
    Ok(pods.patch_status(&key.name, &params, &Patch::Strategic(status)).await.map(drop)?)
}

/// From the first gate ungated to the last status written.
async fn admission_rate(progress: &Progress, keys: &[Key]) -> anyhow::Result<f64> {
    let admitted = progress.times(keys, |pod| pod.admitted).await?;
    rate(&progress.times(keys, |pod| pod.ungated).await?, &admitted)
}

async fn binding_rate(progress: &Progress, keys: &[Key]) -> anyhow::Result<f64> {
    let bound = progress.times(keys, |pod| pod.bound).await?;
    rate(&bound, &bound)
}

fn rate(starts: &[Instant], ends: &[Instant]) -> anyhow::Result<f64> {
    let (first, last) = starts.first().zip(ends.last()).context("no pods")?;
    Ok(ends.len() as f64 / (*last - *first).as_secs_f64())
}

fn compare(what: &str, ours: f64, rival: &str, theirs: f64, target: f64) {
    row(&format!("{what} by {rival}"), format!("{theirs:.0} pods/s"));
    let figure = format!("{ours:.0} pods/s, {:.2}x", ours / theirs);
    row_with_target(
        &format!("{what} by gpuquota"),
        figure,
        &format!("{target}x"),
        ours / theirs >= target,
    );
}
