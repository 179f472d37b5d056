//! Which of kube-scheduler's own preemptions may go ahead. Pure.
//!
//! It sees only a node's sum, and knows nothing of quotas or gangs. So pods with GPU memory are
//! left to the operator's planner, and kube-scheduler evicts only others, for their CPU or memory.

use super::{cluster::Cluster, pod::PodInfo};

/// Whether the pod can have GPUs on the node, with none of these victims' among them.
pub(super) fn allows<'a>(
    cluster: &Cluster,
    pod: &PodInfo,
    node: &str,
    mut victims: impl Iterator<Item = &'a str>,
) -> bool {
    pod.hold.is_none()
        && cluster.node(node).is_some_and(|node| {
            node.cost(pod).is_some()
                && !victims.any(|uid| node.pods.values().any(|other| other.uid() == uid))
        })
}
