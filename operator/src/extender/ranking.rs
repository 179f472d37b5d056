//! Turns the costs of a pod's placements into what kube-scheduler understands.

use gpuquota_placement::Cost;
use k8s_openapi::api::core::v1::{NodeAffinity, Pod};

/// An extender's highest score.
const BEST: usize = 10;
/// Enough for kube-scheduler to find one that has the pod's image, or lacks a soft taint.
const SHORTLIST: usize = 16;

/// The nodes that are worth kube-scheduler's scoring. A pod with preferences of its own gets all.
pub(super) fn shortlist<'a>(pod: &Pod, mut fitting: Vec<(Cost, &'a str)>) -> Vec<(Cost, &'a str)> {
    if !has_preferences(pod) {
        fitting.sort_unstable_by_key(|(cost, _)| *cost);
        let least = fitting.first().map(|(cost, _)| cost.flaws());
        fitting.retain(|(cost, _)| Some(cost.flaws()) == least);
        fitting.truncate(SHORTLIST);
    }
    fitting
}

/// One less for each step down from the best, and none for a node with flaws that another lacks.
pub(super) fn scores(mut fitting: Vec<(Cost, &str)>) -> Vec<(&str, usize)> {
    fitting.sort_unstable_by_key(|(cost, _)| *cost);
    let least = fitting.first().map(|(cost, _)| cost.flaws());
    let equals = fitting.chunk_by(|a, b| a.0 == b.0).enumerate();
    let score = |step, cost: &Cost| match Some(cost.flaws()) == least {
        true => BEST.saturating_sub(step).max(1),
        false => 0,
    };
    equals
        .flat_map(|(step, nodes)| nodes.iter().map(move |(cost, node)| (*node, score(step, cost))))
        .collect()
}

fn has_preferences(pod: &Pod) -> bool {
    let Some(spec) = &pod.spec else { return false };
    let prefers_nodes = |affinity: &NodeAffinity| {
        affinity.preferred_during_scheduling_ignored_during_execution.is_some()
    };
    spec.topology_spread_constraints.is_some()
        || spec.affinity.as_ref().is_some_and(|affinity| {
            affinity.pod_affinity.is_some()
                || affinity.pod_anti_affinity.is_some()
                || affinity.node_affinity.as_ref().is_some_and(prefers_nodes)
        })
}
