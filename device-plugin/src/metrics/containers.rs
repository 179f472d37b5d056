//! Each container's usage, for as long as its pod runs.

use std::{collections::BTreeMap, time::Instant};

use gpuquota_crds::node::ContainerReport as Report;
use gpuquota_daemon::metrics::{Column, Metrics};
use gpuquota_size::Bytes;

use super::source::{Scrape, Source};
use crate::state::{ContainerId, Stage};

pub(super) fn add(metrics: Metrics, source: &Source) -> Metrics {
    let usage = [
        Column::gauge(
            "gpuquota_container_reserved_bytes",
            "Its reservation, over all its GPUs.",
            |one: &Report| one.reserved_bytes,
        ),
        Column::gauge(
            "gpuquota_container_granted_bytes",
            "What it may hold now: its reservation and its loan.",
            |one: &Report| one.granted_bytes,
        ),
        Column::gauge(
            "gpuquota_container_limit_bytes",
            "The most that it may allocate up to.",
            |one: &Report| one.limit_bytes,
        ),
        Column::gauge(
            "gpuquota_container_used_bytes",
            "What it holds, overhead included.",
            |one: &Report| one.used_bytes,
        ),
        Column::gauge(
            "gpuquota_container_peak_bytes",
            "The most that it has held.",
            |one: &Report| one.peak_bytes,
        ),
        Column::gauge(
            "gpuquota_container_overhead_bytes",
            "The part of its use that no allocation accounts for, such as contexts.",
            |one: &Report| one.overhead_bytes,
        ),
        Column::gauge(
            "gpuquota_container_excess_bytes",
            "What it holds above its grant, and keeps until a neighbour needs it.",
            |one: &Report| one.excess.map_or(Bytes::ZERO, |excess| excess.bytes),
        ),
        Column::gauge(
            "gpuquota_container_host_bytes",
            "Pinned host memory: counted, not limited.",
            |one: &Report| one.host_bytes,
        ),
        Column::gauge(
            "gpuquota_container_waiting",
            "1 while the agent keeps it from starting.",
            |one: &Report| one.waiting.is_some(),
        ),
        Column::counter(
            "gpuquota_container_allocations_total",
            "Allocations granted.",
            |one: &Report| one.allocations,
        ),
        Column::counter(
            "gpuquota_container_deallocations_total",
            "Allocations freed.",
            |one: &Report| one.deallocations,
        ),
        Column::counter(
            "gpuquota_container_denied_total",
            "Allocations denied at the limit.",
            |one: &Report| one.denied,
        ),
        Column::counter(
            "gpuquota_container_kills_total",
            "How often the agent has killed it.",
            |one: &Report| one.stops,
        ),
    ];
    let enforcement = Column::gauge(
        "gpuquota_container_enforcement",
        "Always 1. The label is what holds it, named as in the Enforced condition.",
        |&()| true,
    );
    let on_gpu = Column::gauge(
        "gpuquota_container_gpu_used_bytes",
        "What it holds on each of its GPUs, by the driver's count.",
        |used: &Option<Bytes>| *used,
    );
    let idle = Column::gauge(
        "gpuquota_container_idle_seconds",
        "Time since it last used a GPU. There is no series where the driver does not tell.",
        |since: &Option<Instant>| since.map(|since| since.elapsed()),
    );
    metrics
        .table(["node", "namespace", "pod", "container"], usage, source.rows(reports))
        .table(["node", "namespace", "pod", "container"], [idle], source.rows(idleness))
        .table(
            ["node", "namespace", "pod", "container", "enforcement"],
            [enforcement],
            source.rows(enforcements),
        )
        .table(["node", "namespace", "pod", "container", "gpu"], [on_gpu], source.rows(uses))
}

/// A recreated pod takes the place of a namesake that is still dying.
fn reports(scrape: &Scrape) -> Vec<([String; 4], Report)> {
    let mut present: Vec<_> = (scrape.status.containers.iter())
        .filter_map(|report| Some((scrape.node.allocations.get(&ContainerId::of(report))?, report)))
        .filter(|(one, _)| one.stage != Stage::Released && !one.pod.is_empty())
        .collect();
    present.sort_by_key(|(one, _)| one.sequence);
    let rows = present.into_iter().map(|(one, report)| {
        let labels = [scrape.node_name, &one.namespace, &one.pod, &one.id.container];
        (labels.map(String::clone), report)
    });
    let newest: BTreeMap<_, _> = rows.collect();
    newest.into_iter().map(|(labels, report)| (labels, report.clone())).collect()
}

fn enforcements(scrape: &Scrape) -> Vec<([String; 5], ())> {
    let row =
        |(labels, report): (_, Report)| (with(&labels, format!("{:?}", report.enforcement)), ());
    reports(scrape).into_iter().map(row).collect()
}

fn idleness(scrape: &Scrape) -> Vec<([String; 4], Option<Instant>)> {
    let since = |report| scrape.node.allocations.get(&ContainerId::of(&report))?.idleness.since;
    reports(scrape).into_iter().map(|(labels, report)| (labels, since(report))).collect()
}

fn uses(scrape: &Scrape) -> Vec<([String; 5], Option<Bytes>)> {
    let (reading, mut rows) = (&scrape.node.reading, Vec::new());
    for (labels, report) in reports(scrape) {
        let gpus = report.gpus.iter().filter_map(|gpu| reading.gpu(gpu));
        rows.extend(
            gpus.map(|gpu| (with(&labels, gpu.id.clone()), gpu.used_by(&ContainerId::of(&report)))),
        );
    }
    rows
}

fn with(labels: &[String; 4], last: String) -> [String; 5] {
    let [node, namespace, pod, container] = labels.clone();
    [node, namespace, pod, container, last]
}
