//! What accounting costs the operator in a full cluster, and how long a year's report takes.

use std::{
    env,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::ensure;
use gpuquota_crds::accounting::{
    ClusterGpuUsageRecord, Days, GpuMeter, GpuUsageJournal, JOURNAL_NAME, MONTH_LABEL, Month,
    NAMESPACE_LABEL, RecordSpec, Series, SeriesKey, Sizing, Totals, day_of,
};
use k8s_openapi::{api::core::v1::Namespace, jiff::Timestamp};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    admin::{Admin, for_all},
    objects,
    process::Process,
    results::row_with_target,
    usage::BUDGET,
};

const NAMESPACES: usize = 200;
/// In each namespace, on every day of the year.
const WORKLOADS: usize = 10;
const PODS_PER_NODE: usize = 10;
/// The chart's default. The local cluster's is shorter, so that rounds come soon.
const INTERVAL: f64 = 300.0;
const DAY: Totals =
    Totals { reserved: 707_788_800, used: 353_894_400, lent: 8_847_360, unmeasured: 0 };

fn namespace(index: usize) -> String {
    format!("billed-{:03}", index % NAMESPACES)
}

fn key(workload: usize) -> SeriesKey {
    let (container, model, quotas) = ("main".into(), "NVIDIA A30".into(), vec!["research".into()]);
    SeriesKey { workload: format!("deployment/inference-{workload}"), container, model, quotas }
}

pub(crate) async fn run(admin: &Admin, operator: &Process, nodes: usize) -> anyhow::Result<()> {
    let add = async |index| {
        admin.create::<Namespace>(None, json!({"metadata": {"name": namespace(index)}})).await
    };
    for_all(0..NAMESPACES, add).await?;
    let (peak, before) = (operator.peak_mib()?, operator.forget_peak()?);
    add_year(admin).await?;
    round(admin, nodes, 1).await?;
    let writes_before = writes(admin).await?;
    round(admin, nodes, 2).await?;
    let each = writes(admin).await? - writes_before;
    let share = 100.0 * each / INTERVAL / BUDGET;
    let figure = format!("{each} in {INTERVAL} s, {share:.1}% of the budget");
    row_with_target("operator's writes for accounting", figure, "10%", share < 10.0);
    let added = operator.peak_mib()?.saturating_sub(before);
    row_with_target(
        "operator's memory for accounting",
        format!("{added} MiB on {peak} MiB"),
        "10%",
        added * 10 < peak,
    );

    let (start, mut report) =
        (Instant::now(), Command::new(env::current_exe()?.with_file_name("gpuquota")));
    let output =
        report.args(["report", "--since", "365d", "--by", "workload", "-o", "csv"]).output()?;
    let (time, rows) = (start.elapsed(), String::from_utf8_lossy(&output.stdout).lines().count());
    ensure!(rows > NAMESPACES * WORKLOADS, "report: {}", String::from_utf8_lossy(&output.stderr));
    let what = format!("report over a year of {NAMESPACES} namespaces");
    row_with_target(
        &what,
        format!("{:.2} s", time.as_secs_f64()),
        "2 s",
        time < Duration::from_secs(2),
    );
    Ok(())
}

/// The twelve months before this one.
async fn add_year(admin: &Admin) -> anyhow::Result<()> {
    let this_month = Month::of(day_of(Timestamp::now()));
    for_all(0..12 * NAMESPACES, async |index| {
        let month = this_month.before(1 + i32::try_from(index / NAMESPACES)?);
        let days = Days((1..=31).filter(|&day| month.day(day).is_some()).map(|day| (day, DAY)).collect());
        let series = (0..WORKLOADS).map(|at| Series { key: key(at), days: days.clone(), ..Series::default() });
        let (namespace, month) = (namespace(index), month.to_string());
        let metadata = json!({"name": format!("{namespace}.{month}"), "labels": {NAMESPACE_LABEL: namespace, MONTH_LABEL: month}});
        let spec = RecordSpec { namespace, month, series: series.collect(), ..RecordSpec::default() };
        admin.create::<ClusterGpuUsageRecord>(None, json!({"metadata": metadata, "spec": spec})).await
    })
    .await
}

/// Every node publishes a batch in which each pod is a workload of its own. A round that begins
/// meanwhile leaves the rest to a second one, so the figure may be up to twice the true one.
async fn round(admin: &Admin, nodes: usize, number: i64) -> anyhow::Result<()> {
    let (now, params) = (Timestamp::now(), PatchParams::apply("bench").force());
    let meters = Api::<GpuMeter>::all(admin.client.clone());
    for_all(0..nodes, async |node| {
        let entries = (node * PODS_PER_NODE..).take(PODS_PER_NODE).map(|pod| {
            let mut entry = json!(key(pod / NAMESPACES));
            (entry["namespace"], entry["day"]) =
                (json!(namespace(pod)), json!(day_of(now).to_string()));
            (entry["mibSeconds"], entry["sizing"]) = (json!(DAY), json!(Sizing::default()));
            entry
        });
        let (name, batch) = (
            objects::node_name(node),
            json!({"number": number, "entries": Value::from_iter(entries)}),
        );
        let spec = json!({"node": name, "published": now, "batches": [batch]});
        let meter = json!({"apiVersion": "gpuquota.io/v1alpha1", "kind": "GpuMeter", "metadata": {"name": name}, "spec": spec});
        Ok(meters.patch(&name, &params, &Patch::Apply(meter)).await.map(drop)?)
    })
    .await?;
    let journals = Api::<GpuUsageJournal>::all(admin.client.clone());
    let has_all = |it: GpuUsageJournal| {
        (0..nodes).all(|at| it.spec.last_counted(&objects::node_name(at)) == number)
    };
    while !journals.get_opt(JOURNAL_NAME).await?.is_some_and(has_all) {
        sleep(Duration::from_secs(1)).await;
    }
    // For the copies.
    sleep(Duration::from_secs(20)).await;
    Ok(())
}

async fn writes(admin: &Admin) -> anyhow::Result<f64> {
    admin.writes(&["clustergpuusagerecords", "gpuusagerecords", "gpuusagejournals"]).await
}
