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

pub(crate) static ADMISSIONS: Counter<0> = Counter::new(
    "gpuquota_admissions_total",
    [],
    "Pods that the operator has admitted, by removing their scheduling gate.",
);
pub(crate) static QUEUE_WAIT_SECONDS: Histogram<0> = Histogram::new(
    "gpuquota_queue_wait_seconds",
    [],
    &[2.0, 10.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 86_400.0],
    "Time from a GPU pod's creation until the operator first admitted it.",
);
pub(crate) static EVICTIONS: Counter<1> = Counter::new(
    "gpuquota_evictions_total",
    ["cause"],
    "Pods that the operator has evicted. The cause is over_quota, priority, gang_timeout or idle.",
);
pub(crate) static PREEMPTION_PLANS: Counter<0> = Counter::new(
    "gpuquota_preemption_plans_total",
    [],
    "Searches that the operator has made for pods to evict, or for GPUs that fit a whole gang.",
);
pub(crate) static PREEMPTION_PLAN_SECONDS: Counter<0> = Counter::new(
    "gpuquota_preemption_plan_seconds_total",
    [],
    "Time spent searching for pods to evict, or for GPUs that fit a whole gang.",
);
pub(crate) static ACCOUNTING_ROUNDS: Counter<1> = Counter::new(
    "gpuquota_accounting_rounds_total",
    ["result"],
    "The operator's periodic updates of the usage records. The result is `ok` or `error`.",
);
pub(crate) static STATUS_WRITES: Counter<0> = Counter::new(
    "gpuquota_status_writes_total",
    [],
    "Writes of status, events and usage records that count against \
     operator.statusWritesPerSecond.",
);
pub(crate) static RECONCILES: Counter<1> = Counter::new(
    "gpuquota_reconciles_total",
    ["kind"],
    "Reconciliations that the operator has run. The kind is namespace (which admits pods), \
     preemption, quota, pod, node, agent (which checks heartbeats) or stranded (for pods whose \
     scheduler is turned off).",
);
pub(crate) static RECONCILE_SECONDS: Counter<1> = Counter::new(
    "gpuquota_reconcile_seconds_total",
    ["kind"],
    "Time spent in reconciliations, including waits for the API server and for \
     operator.statusWritesPerSecond.",
);
pub(crate) static WEBHOOK_REQUESTS: Counter<1> = Counter::new(
    "gpuquota_webhook_requests_total",
    ["result"],
    "New pods that the admission webhook has checked. The result is `accepted` or `refused`.",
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
        "1 for each node whose agent has sent no heartbeat for 40 seconds. Other nodes have no \
         series.",
        |(): &()| true,
    );
    let over_quota = Column::gauge(
        "gpuquota_cluster_quota_over_quota_bytes",
        "How far the reservations of the cluster quota's pods are above its spec.total.",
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
            "1 on the operator replica that is the leader. Only the leader exports the metrics of \
             quotas, usage and unreachable agents.",
            |replica: &Replica| replica.leads,
        ),
        Column::gauge(
            "gpuquota_webhook_certificate_expiry_timestamp_seconds",
            "When the webhook certificate that this replica serves expires, as a Unix time.",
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
            "Reserved GPU memory multiplied by time, as in `kubectl gpuquota report`. It restarts \
             from zero each month in UTC, and leaves out usage that is counted after its month \
             has ended.",
            |totals: &Totals| bytes(totals.reserved),
        ),
        Column::counter(
            "gpuquota_usage_used_byte_seconds_total",
            "GPU memory that containers held by the driver's count, multiplied by time. It \
             restarts from zero each month in UTC.",
            |totals: &Totals| bytes(totals.used),
        ),
        Column::counter(
            "gpuquota_usage_lent_byte_seconds_total",
            "GPU memory that containers borrowed above their reservations, multiplied by time. It \
             restarts from zero each month in UTC.",
            |totals: &Totals| bytes(totals.lent),
        ),
        Column::counter(
            "gpuquota_usage_unmeasured_byte_seconds_total",
            "The part of the reserved and lent byte-seconds during which use could not be \
             measured. It restarts from zero each month in UTC.",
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
            "The quota's spec.total. A quota that sets none has no series.",
            |object: &QuotaObject| object.quota.bounds.total,
        ),
        Column::gauge(
            reserved,
            "GPU memory that the quota's pods have reserved.",
            |object: &QuotaObject| bytes(object.status.quota.reserved.as_ref()),
        ),
        Column::gauge(used, "GPU memory that the quota's pods use.", |object: &QuotaObject| {
            bytes(object.status.quota.used.as_ref())
        }),
        Column::gauge(pods, "Admitted pods that count in the quota.", |object: &QuotaObject| {
            object.status.quota.pods
        }),
        Column::gauge(
            queued,
            "The quota's pods that wait in the queue, including those that wait for another of \
             their quotas.",
            |object: &QuotaObject| object.status.quota.queued,
        ),
        Column::gauge(
            exceeded,
            "1 while the quota's pods reserve more than it allows, in total or on one GPU model. \
             A member of a cohort is allowed its total plus its overQuotaLimit.",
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
