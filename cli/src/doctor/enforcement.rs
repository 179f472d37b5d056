//! Checks that limits bind as their owners would assume. Pure.

use gpuquota_crds::names::{MODE_LABEL, REPORT_ONLY_MODE, STOP_KILLS};
use kube::ResourceExt;

use super::{
    finding::{Finding, Outcome, or_ok},
    observe::{Observed, read},
};
use crate::page::count;

pub(super) fn switches(seen: &Observed) -> Outcome {
    let stopped = read(&seen.kills_stopped)?.then(|| {
        Finding::warning(
            "a ConfigMap stops all kills, so a program that avoids the limiter can take other containers' GPU memory",
            format!("kubectl delete configmap {STOP_KILLS} -n {}", seen.namespace),
        )
    });
    let nodes = read(&seen.nodes)?.values();
    let measuring = nodes
        .filter(|node| node.labels().get(MODE_LABEL).is_some_and(|mode| mode == REPORT_ONLY_MODE));
    let report_only = Finding::warning(
        "a node is report-only, so containers that start there have no limit",
        format!("kubectl label node NODE {MODE_LABEL}-"),
    );
    or_ok(
        [stopped, report_only.of(measuring.map(ResourceExt::name_any))],
        "kills are on, and no node is report-only",
    )
}

pub(super) fn pods(seen: &Observed) -> Outcome {
    let pods = read(&seen.pods)?;
    let with = |wanted: &'static str| {
        let found = pods.iter().filter(move |pod| pod.enforcement == wanted);
        found.map(|pod| format!("{}/{}", pod.namespace, pod.name))
    };
    let troubles = [
        Finding::fault(
            "a GPU pod skipped the webhook, or nothing enforces its limit",
            "`kubectl gpuquota explain POD` says which; recreate it once the other checks pass",
        )
        .of(with("NotManaged")),
        Finding::fault(
            "a container was given a GPU and cannot see it",
            "correct the chart's gpuAccess or runtimeClassName, where auto usually does, and recreate the pod",
        )
        .of(with("GpuNotVisible")),
        Finding::fault(
            "a container cannot load the limiter",
            "check that agent.stateDir is not noexec and that the node's audit log has no denial, and recreate the pod",
        )
        .of(with("LimiterNotLoaded")),
        Finding::warning("a pod started on a report-only node, and has no limit", "recreate it once the node's label has gone")
            .of(with("ReportOnly")),
        Finding::warning(
            "a pod avoids the limiter, so it can pass its limit for some seconds before it is killed",
            "have it use an image with glibc and a dynamically linked program",
        )
        .of(with("WatchdogOnly")),
    ];
    or_ok(troubles, format!("{}, none known to be unlimited", count(pods.len(), "GPU pod")))
}
