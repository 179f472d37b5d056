//! What the agent tells Prometheus.

mod containers;
mod gpus;
mod source;

use std::{sync::Arc, time::Duration};

use gpuquota_daemon::metrics::{Column, Metrics};

use self::source::{Scrape, Source};
use crate::{
    cluster::{Cluster, PUBLICATIONS, REPORTS},
    kubelet,
    service::{KILLS, LOANS, RECLAIMS, Service},
};

struct Own {
    usage_age: Option<Duration>,
    gpus: usize,
    may_kill: bool,
    unsaved: usize,
}

pub(crate) fn of(service: &Arc<Service>, cluster: &Arc<Cluster>) -> Metrics {
    let source = &Source { service: service.clone(), cluster: cluster.clone() };
    for call in ["allocate", "pre_start"] {
        kubelet::CALLS.start([[call, "ok"], [call, "refused"]]);
        kubelet::CALL_TIME.start([call]);
    }
    LOANS.start([["granted"], ["refused"]]);
    RECLAIMS.start([["freed"], ["refused"]]);
    REPORTS.start([["ok"], ["error"]]);
    PUBLICATIONS.start([["ok"], ["error"]]);
    KILLS.start([["OverLimit"], ["Reclaimed"]]);
    let columns = [
        Column::gauge("gpuquota_agent_gpus", "GPUs that the agent has found.", |own: &Own| {
            own.gpus
        }),
        Column::gauge(
            "gpuquota_agent_figures_age_seconds",
            "Age of the data behind the agent's container and GPU metrics. It is about a second, \
             unless the agent is waiting for the API server.",
            |own: &Own| own.usage_age,
        ),
        Column::gauge(
            "gpuquota_agent_may_kill",
            "1 if the agent may kill containers. It is 0 while the ConfigMap gpuquota-stop-kills \
             exists, or if the kernel is older than Linux 5.3.",
            |own: &Own| own.may_kill,
        ),
        Column::gauge(
            "gpuquota_agent_unsaved_containers",
            "Containers whose state the agent could not write to its state directory, as when the \
             disk is full.",
            |own: &Own| own.unsaved,
        ),
    ];
    let metrics = gpus::add(containers::add(Metrics::default(), source), source);
    metrics
        .table(["node"], columns, source.rows(own))
        .labelled("node", &service.config.node_name)
        .counter(&KILLS)
        .counter(&LOANS)
        .counter(&RECLAIMS)
        .counter(&REPORTS)
        .counter(&PUBLICATIONS)
        .counter(&kubelet::CALLS)
        .histogram(&kubelet::CALL_TIME)
}

fn own(&Scrape { node_name, node, gathered, .. }: &Scrape) -> Vec<([String; 1], Own)> {
    let own = Own {
        usage_age: gathered.map(|at| at.elapsed()),
        gpus: node.reading.gpus.len(),
        may_kill: node.may_kill(),
        unsaved: node.allocations.values().filter(|one| one.is_unsaved()).count(),
    };
    vec![([node_name.clone()], own)]
}
