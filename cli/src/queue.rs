//! `gpuquota queue`: who waits, in order, and for what.

use std::{cmp::Reverse, process::ExitCode};

use gpuquota_crds::{
    cause::{Cause, causes_in, without_tags},
    names::{ADMITTED_CONDITION, QUOTA_GATE},
    pod_request::{percent, requests},
    record,
};
use gpuquota_size::Bytes;
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::ResourceExt;
use serde::Serialize;

use crate::{
    cluster::Connection,
    output::Output,
    page::{Page, Table, known, plain, span},
    selection::Selection,
    usage::{Status, Usage, gates, message, node, scheduler_message},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Leave out the column headings
    #[arg(long)]
    no_headers: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Waiter {
    namespace: String,
    pod: String,
    waits_for: Need,
    /// The one that stops it, or those that have admitted it.
    quotas: Vec<String>,
    reserved_bytes: Bytes,
    /// Of one GPU, where its size is not known yet.
    percent: u64,
    priority: i32,
    waited_seconds: i64,
    cause: Option<Cause>,
    message: String,
}

/// The nearest to running comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum Need {
    GpuMemory,
    Node,
    Quota,
    Gate,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (cluster, now) = (args.connection.open().await?, Timestamp::now());
    let found = args.selection.pods(&cluster, |pod| Vec::from_iter(Waiter::of(pod, now))).await?;
    let rows = in_order(found);
    let none = args.selection.none_found(&cluster, "waiting GPU pods");
    let page = |_| page(&rows, args.selection.all_namespaces, !args.no_headers);
    args.output.show("WaitingPodList", &rows, &none, page)?;
    Ok(ExitCode::SUCCESS)
}

fn in_order(mut rows: Vec<Waiter>) -> Vec<Waiter> {
    rows.sort_by_cached_key(|row| {
        (row.waits_for, Reverse((row.priority, row.waited_seconds)), row.pod.clone())
    });
    rows
}

impl Waiter {
    fn of(pod: &Pod, now: Timestamp) -> Option<Self> {
        let usages = Usage::of(pod);
        let has = |status| usages.iter().any(|usage| usage.status == status);
        let (waits_for, said) = match gates(pod).find(|&gate| gate != QUOTA_GATE) {
            _ if pod.metadata.deletion_timestamp.is_some() => return None,
            Some(gate) if !usages.is_empty() => (Need::Gate, format!("the scheduling gate {gate}")),
            _ if has(Status::Queued) => (Need::Quota, message(pod, ADMITTED_CONDITION).into()),
            _ if has(Status::Pending) && node(pod).is_none() => {
                (Need::Node, scheduler_message(pod))
            }
            _ if has(Status::WaitingForGpuMemory) => {
                (Need::GpuMemory, format!("its memory on {} is not free yet", node(pod)?))
            }
            _ => return None,
        };
        let terms = record::terms(pod.annotations());
        let shares = requests(pod).filter_map(|declared| declared.share(None).ok()?);
        Some(Self {
            namespace: pod.namespace().unwrap_or_default(),
            pod: pod.name_any(),
            quotas: match waits_for {
                Need::Quota => Vec::from_iter(named_quota(&said).map(Into::into)),
                _ => [terms.quotas, terms.cluster_quotas].concat(),
            },
            reserved_bytes: usages.iter().map(|usage| usage.reserved_bytes).sum(),
            percent: if node(pod).is_some() { 0 } else { percent(shares) },
            priority: pod.spec.as_ref()?.priority.unwrap_or_default(),
            waited_seconds: now.duration_since(pod.creation_timestamp()?.0).as_secs().max(0),
            cause: causes_in(&said).first().map(|tag| tag.cause),
            message: without_tags(&said),
            waits_for,
        })
    }

    fn size(&self) -> String {
        match (self.percent, self.reserved_bytes) {
            (0, bytes) => bytes.to_string(),
            (percent, Bytes::ZERO) => format!("{percent}%"),
            (percent, bytes) => format!("{bytes}+{percent}%"),
        }
    }
}

/// A tenant may have no right to read quotas, so the name comes from the pod's own condition.
fn named_quota(said: &str) -> Option<&str> {
    said.split([':', ',']).find_map(|part| {
        let name = part.trim().trim_start_matches("cluster ").strip_prefix("quota ")?;
        (!name.contains(' ')).then_some(name)
    })
}

fn page(rows: &[Waiter], namespaces: bool, headings: bool) -> Page {
    let mut table = Table::new(rows);
    let unless_empty = |text: String| known(Some(text).filter(|text| !text.is_empty()));
    if namespaces {
        table.column("NAMESPACE", |row| plain(&row.namespace));
    }
    table.column("POD", |row| plain(&row.pod));
    table.column("QUOTA", |row| unless_empty(row.quotas.join(",")));
    table.column("SIZE", |row| plain(row.size()));
    table.column("PRIORITY", |row| plain(row.priority));
    table.column("WAITED", |row| plain(span(row.waited_seconds)));
    table.column("FOR", |row| plain(format!("{:?}", row.waits_for)));
    table.column("OBSTACLE", |row| unless_empty(row.message.clone()));
    let mut page = Page::default();
    page.table(table, headings);
    page
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::SignedDuration;
    use serde_json::json;

    use super::*;
    use crate::{
        fixtures::{CREATED, pod},
        page::Screen,
    };

    #[test]
    fn the_nearest_to_running_come_first_and_then_priority_decides() {
        let full = "0/1 nodes are available: no room [GpusFull]. no new claims to deallocate, preemption: x";
        let half = json!({"gpuquota.io/memory-percent": "50"});
        let pods = [
            pod("held", "")
                .set("spec containers 0 resources limits", half)
                .set("spec schedulingGates", json!([{"name": "kueue"}])),
            pod("early", "8Gi")
                .queued("cannot fit unless the quota changes: quota q: too big [ExceedsQuota]"),
            pod("urgent", "2Gi")
                .queued("cluster quota vision: full [QuotaFull]")
                .set("spec priority", 9),
            pod("placeless", "4Gi")
                .condition("PodScheduled", "Unschedulable", full)
                .set("metadata annotations record.gpuquota.io/quotas", "q"),
            pod("running", "1Gi").memory("WithinLimit", "used=0"),
            pod("bound", "1Gi").memory("WaitingForGpuMemory", "used=0"),
        ];
        let now = CREATED.parse::<Timestamp>().unwrap() + SignedDuration::from_secs(90);
        let rows =
            in_order(pods.into_iter().filter_map(|it| Waiter::of(&it.build(), now)).collect());
        let expected = "\
POD        QUOTA   SIZE  PRIORITY  WAITED  FOR        OBSTACLE
bound      -       1Gi   0         1m30s   GpuMemory  its memory on node-1 is not free yet
placeless  q       4Gi   0         1m30s   Node       0/1 nodes are available: no room.
urgent     vision  2Gi   9         1m30s   Quota      cluster quota vision: full
early      q       8Gi   0         1m30s   Quota      cannot fit unless the quota changes: quota q: too big
held       -       50%   0         1m30s   Gate       the scheduling gate kueue
";
        assert_eq!(page(&rows, false, true).draw(Screen::default()), expected);
    }
}
