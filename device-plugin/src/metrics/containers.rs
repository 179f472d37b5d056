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
            "GPU memory that is reserved for the container, summed over its GPUs.",
            |one: &Report| one.reserved_bytes,
        ),
        Column::gauge(
            "gpuquota_container_granted_bytes",
            "GPU memory that the container may hold now, which is called its grant: its \
             reservation plus what it has borrowed.",
            |one: &Report| one.granted_bytes,
        ),
        Column::gauge(
            "gpuquota_container_limit_bytes",
            "The container's limit, which is the most GPU memory that it can be granted.",
            |one: &Report| one.limit_bytes,
        ),
        Column::gauge(
            "gpuquota_container_used_bytes",
            "GPU memory that the container holds, including overhead such as CUDA contexts.",
            |one: &Report| one.used_bytes,
        ),
        Column::gauge(
            "gpuquota_container_peak_bytes",
            "The most GPU memory that the container has held.",
            |one: &Report| one.peak_bytes,
        ),
        Column::gauge(
            "gpuquota_container_overhead_bytes",
            "The part of the container's GPU memory use that no allocation accounts for, such as \
             CUDA contexts.",
            |one: &Report| one.overhead_bytes,
        ),
        Column::gauge(
            "gpuquota_container_excess_bytes",
            "GPU memory that the container holds above its grant, and may keep until another \
             container needs it. It is 0 if the excess is beyond agent.excessAllowance, which \
             gets the container killed.",
            |one: &Report| one.excess.map_or(Bytes::ZERO, |excess| excess.bytes),
        ),
        Column::gauge(
            "gpuquota_container_host_bytes",
            "Pinned host memory that the container holds. gpuquota does not limit it.",
            |one: &Report| one.host_bytes,
        ),
        Column::gauge(
            "gpuquota_container_waiting",
            "1 while the agent keeps the container from starting, as when its GPU has no room.",
            |one: &Report| one.waiting.is_some(),
        ),
        Column::counter(
            "gpuquota_container_allocations_total",
            "Allocations that the container has made. The container reports this count itself.",
            |one: &Report| one.allocations,
        ),
        Column::counter(
            "gpuquota_container_deallocations_total",
            "Allocations that the container has freed. The container reports this count itself.",
            |one: &Report| one.deallocations,
        ),
        Column::counter(
            "gpuquota_container_denied_total",
            "Allocations that gpuquota denied, because they would have passed the container's \
             limit or the GPU had no memory to spare. The container reports this count itself.",
            |one: &Report| one.denied,
        ),
        Column::counter(
            "gpuquota_container_kills_total",
            "Times that the agent has killed the container, or a container in the same pod that \
             used a GPU without asking for GPU memory.",
            |one: &Report| one.stops,
        ),
    ];
    let enforcement = Column::gauge(
        "gpuquota_container_enforcement",
        "Always 1. The enforcement label names the strongest mechanism that holds the container \
         to its grant, such as Limiter, or says why none does.",
        |&()| true,
    );
    let on_gpu = Column::gauge(
        "gpuquota_container_gpu_used_bytes",
        "GPU memory that the container holds on one of its GPUs, by the driver's count.",
        |used: &Option<Bytes>| *used,
    );
    let idle = Column::gauge(
        "gpuquota_container_idle_seconds",
        "Time since the container last used a GPU. There is no series if the driver does not \
         report activity.",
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
