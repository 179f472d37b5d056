//! What the operator tells Prometheus.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use gpuquota_crds::{accounting::Totals, size::Size};
use gpuquota_daemon::metrics::{Column, Counter, Histogram, Metrics};
use gpuquota_size::Bytes;
use tokio::sync::watch;

use crate::quota::QuotaObject;

/// In MiB-seconds, by namespace, GPU model and quotas.
pub(crate) type MonthToDate = BTreeMap<[String; 3], Totals>;

pub(crate) static ADMISSIONS: Counter<0> =
    Counter::new("gpuquota_admissions_total", [], "Pods whose gate has been removed.");
pub(crate) static QUEUE_WAIT_SECONDS: Histogram<0> = Histogram::new(
    "gpuquota_queue_wait_seconds",
    [],
    &[2.0, 10.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 86_400.0],
    "Time from a pod's creation to its first admission.",
);
pub(crate) static EVICTIONS: Counter<1> = Counter::new(
    "gpuquota_evictions_total",
    ["cause"],
    "Pods that the operator has evicted. The cause is over_quota, priority, gang_timeout or idle.",
);
pub(crate) static PREEMPTION_PLANS: Counter<0> = Counter::new(
    "gpuquota_preemption_plans_total",
    [],
    "Searches for victims, or for a gang's GPUs.",
);
pub(crate) static PREEMPTION_PLAN_SECONDS: Counter<0> =
    Counter::new("gpuquota_preemption_plan_seconds_total", [], "Time in those searches.");
pub(crate) static ACCOUNTING_ROUNDS: Counter<1> = Counter::new(
    "gpuquota_accounting_rounds_total",
    ["result"],
    "Updates of the usage records, `ok` or `error`.",
);
pub(crate) static STATUS_WRITES: Counter<0> = Counter::new(
    "gpuquota_status_writes_total",
    [],
    "Writes of status and events that count against operator.statusWritesPerSecond.",
);
pub(crate) static RECONCILES: Counter<1> = Counter::new(
    "gpuquota_reconciles_total",
    ["kind"],
    "Passes over one namespace with those that share its quotas, over one quota, pod, node, agent or stranded pod, or of preemption.",
);
pub(crate) static RECONCILE_SECONDS: Counter<1> = Counter::new(
    "gpuquota_reconcile_seconds_total",
    ["kind"],
    "Time in those passes, with waits for the API server and the write budget.",
);
pub(crate) static WEBHOOK_REQUESTS: Counter<1> = Counter::new(
    "gpuquota_webhook_requests_total",
    ["result"],
    "New pods that the webhook accepted or refused.",
);

/// The state that a scrape reads.
#[derive(Default)]
pub(crate) struct Shown {
    /// `None` unless this replica leads, so that each series has one source.
    pub leader: watch::Sender<Option<LeaderState>>,
    pub certificate_expiry: watch::Sender<Option<SystemTime>>,
}

#[derive(Clone, Default)]
pub(crate) struct LeaderState {
    /// By namespace and name.
    pub quotas: Vec<([String; 2], QuotaObject)>,
    pub cluster_quotas: Vec<([String; 1], QuotaObject)>,
    pub silent_nodes: Vec<String>,
    pub totals: Arc<MonthToDate>,
}

struct Replica {
    leads: bool,
    certificate_expiry: Option<SystemTime>,
}

pub(crate) fn all(shown: &Arc<Shown>) -> Metrics {
    QUEUE_WAIT_SECONDS.start([]);
    WEBHOOK_REQUESTS.start([["accepted"], ["refused"]]);
    EVICTIONS.start([["over_quota"], ["priority"], ["gang_timeout"], ["idle"]]);
    ACCOUNTING_ROUNDS.start([["ok"], ["error"]]);
    let [for_replica, for_quotas, for_teams, for_nodes, for_totals] =
        [(); 5].map(|()| shown.clone());
    let replica = move || {
        let leads = for_replica.leader.borrow().is_some();
        vec![([], Replica { leads, certificate_expiry: *for_replica.certificate_expiry.borrow() })]
    };
    let quotas = move || for_quotas.leader.borrow().clone().unwrap_or_default().quotas;
    let teams = move || for_teams.leader.borrow().clone().unwrap_or_default().cluster_quotas;
    let silent_nodes = move || {
        let leader = for_nodes.leader.borrow();
        leader.iter().flat_map(|all| &all.silent_nodes).map(|node| ([node.clone()], ())).collect()
    };
    let totals = move || {
        let leader = for_totals.leader.borrow();
        leader.iter().flat_map(|all| (*all.totals).clone()).collect()
    };
    let unreachable = Column::gauge(
        "gpuquota_agent_unreachable",
        "1 for each node whose agent has fallen silent. Other nodes have no series.",
        |(): &()| true,
    );
    let over_quota = Column::gauge(
        "gpuquota_cluster_quota_over_quota_bytes",
        "How far its reservations are above its total.",
        |object: &QuotaObject| bytes(object.status.over_quota.as_ref()),
    );
    Metrics::default()
        .table([], replica_columns(), replica)
        .table(["namespace", "quota"], quota_columns(QUOTA_SERIES), quotas)
        .table(
            ["quota"],
            quota_columns(CLUSTER_QUOTA_SERIES).into_iter().chain([over_quota]).collect::<Vec<_>>(),
            teams,
        )
        .table(["node"], [unreachable], silent_nodes)
        .table(["namespace", "model", "quotas"], usage_columns(), totals)
        .counter(&ACCOUNTING_ROUNDS)
        .counter(&ADMISSIONS)
        .histogram(&QUEUE_WAIT_SECONDS)
        .counter(&EVICTIONS)
        .counter(&PREEMPTION_PLANS)
        .counter(&PREEMPTION_PLAN_SECONDS)
        .counter(&STATUS_WRITES)
        .counter(&RECONCILES)
        .counter(&RECONCILE_SECONDS)
        .counter(&WEBHOOK_REQUESTS)
}

fn replica_columns() -> [Column<Replica>; 2] {
    [
        Column::gauge(
            "gpuquota_operator_leader",
            "1 on the replica that leads. Only it has the series of quotas and agents.",
            |replica: &Replica| replica.leads,
        ),
        Column::gauge(
            "gpuquota_webhook_certificate_expiry_timestamp_seconds",
            "When the certificate that this replica serves expires.",
            |replica: &Replica| replica.certificate_expiry?.duration_since(UNIX_EPOCH).ok(),
        ),
    ]
}

fn usage_columns() -> [Column<Totals>; 4] {
    fn bytes(mib: u64) -> f64 {
        mib as f64 * f64::from(1 << 20)
    }
    [
        Column::counter(
            "gpuquota_usage_reserved_byte_seconds_total",
            "Memory reserved, over time, as `report` has it. It starts from zero with each month in UTC, and leaves out what is counted after its month has ended.",
            |totals: &Totals| bytes(totals.reserved),
        ),
        Column::counter(
            "gpuquota_usage_used_byte_seconds_total",
            "The same for what containers held, by the driver's count.",
            |totals: &Totals| bytes(totals.used),
        ),
        Column::counter(
            "gpuquota_usage_lent_byte_seconds_total",
            "The same for loans above reservations.",
            |totals: &Totals| bytes(totals.lent),
        ),
        Column::counter(
            "gpuquota_usage_unmeasured_byte_seconds_total",
            "The part of reserved and lent during which use could not be measured.",
            |totals: &Totals| bytes(totals.unmeasured),
        ),
    ]
}

const QUOTA_SERIES: [&str; 6] = [
    "gpuquota_quota_total_bytes",
    "gpuquota_quota_reserved_bytes",
    "gpuquota_quota_used_bytes",
    "gpuquota_quota_pods",
    "gpuquota_quota_queued_pods",
    "gpuquota_quota_exceeded",
];
const CLUSTER_QUOTA_SERIES: [&str; 6] = [
    "gpuquota_cluster_quota_total_bytes",
    "gpuquota_cluster_quota_reserved_bytes",
    "gpuquota_cluster_quota_used_bytes",
    "gpuquota_cluster_quota_pods",
    "gpuquota_cluster_quota_queued_pods",
    "gpuquota_cluster_quota_exceeded",
];

fn bytes(size: Option<&Size>) -> Option<Bytes> {
    size?.bytes().ok()
}

fn quota_columns(names: [&'static str; 6]) -> [Column<QuotaObject>; 6] {
    let [total, reserved, used, pods, queued, exceeded] = names;
    [
        Column::gauge(
            total,
            "The quota's total. A quota without one has no series.",
            |object: &QuotaObject| object.quota.bounds.total,
        ),
        Column::gauge(reserved, "The sum of its pods' reservations.", |object: &QuotaObject| {
            bytes(object.status.quota.reserved.as_ref())
        }),
        Column::gauge(used, "What its pods hold on the GPUs.", |object: &QuotaObject| {
            bytes(object.status.quota.used.as_ref())
        }),
        Column::gauge(pods, "Pods that count in it.", |object: &QuotaObject| {
            object.status.quota.pods
        }),
        Column::gauge(queued, "Pods that wait for it.", |object: &QuotaObject| {
            object.status.quota.queued
        }),
        Column::gauge(
            exceeded,
            "1 while its reservations are above what it may hold.",
            |object: &QuotaObject| {
                object
                    .status
                    .quota
                    .conditions
                    .iter()
                    .any(|one| one.type_ == "Exceeded" && one.status == "True")
            },
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_is_current() {
        all(&Arc::default()).check_reference("Operator").unwrap();
    }
}
