//! What a pending pod is told. kube-scheduler puts a count of nodes before each distinct text.

use gpuquota_crds::cause::Cause;
use gpuquota_placement::{Misfit, Request, misfit};
use gpuquota_size::Bytes;

use super::{
    node::Node,
    pod::{Hold, PodInfo},
};

/// One for each node. Sizes are the best over all nodes, so that a thousand give a few texts.
pub(super) fn explain<'a>(
    pod: &PodInfo,
    nodes: impl Iterator<Item = Option<&'a Node>>,
) -> Vec<String> {
    let cause =
        |node: Option<&Node>| match node.and_then(|node| Some((node, node.report.as_ref()?))) {
            None => Err((Cause::NoGpusReported, "have reported no GPUs")),
            Some((_, report)) if report.silent => {
                Err((Cause::AgentUnavailable, "have a gpuquota agent that is not reporting"))
            }
            Some((node, _)) if node.is_unserved => {
                Err((Cause::AgentUnavailable, "have a gpuquota agent that is not ready"))
            }
            Some((node, _)) => Ok(misfit(&node.gpus_for(pod), &pod.request)),
        };
    let causes: Vec<_> = nodes.map(cause).collect();
    let (mut block, mut size, mut count) = (Bytes::ZERO, Bytes::ZERO, 0);
    for cause in causes.iter().flatten() {
        match *cause {
            Misfit::Full { largest } => block = block.max(largest),
            Misfit::TooSmall { gpus, largest } => {
                (size, count) = (size, count).max((largest, gpus))
            }
            _ => {}
        }
    }
    let request = describe(&pod.request);
    let reason = |found: Result<Misfit, (Cause, &str)>| {
        let (cause, text) = match found {
            Err((cause, text)) => (cause, text.into()),
            Ok(Misfit::NotWanted) => (
                Cause::NoMatchingGpu,
                "have no GPU of the vendor, model or identity that the pod's annotations ask for and its quotas allow"
                    .into(),
            ),
            Ok(Misfit::TooSmall { .. }) => (
                Cause::GpusTooSmall,
                format!(
                    "could never hold {request}: the largest has {count} GPU(s) of up to {size}"
                ),
            ),
            Ok(Misfit::Unavailable) => (
                Cause::GpusUnavailable,
                "have GPUs that are unhealthy or withheld (see kubectl gpuquota nodes)".into(),
            ),
            Ok(Misfit::Shared) => {
                (Cause::NoEmptyGpus, "have too few empty GPUs for gpuquota.io/exclusive".into())
            }
            Ok(Misfit::Full { .. }) => (
                Cause::GpusFull,
                format!(
                    "have no room for {request}: the largest free block is {}",
                    block.floor_mib()
                ),
            ),
        };
        format!("node(s) {text} {}", cause.tag())
    };
    causes.into_iter().map(reason).collect()
}

/// What every node says to a pod that is held back.
pub(super) fn held(hold: Hold) -> String {
    let until = match hold {
        Hold::Requeued => "it is admitted again: see its condition gpuquota.io/Admitted",
        Hold::ForGang => "there are GPUs for its whole gang",
    };
    format!("node(s) do not take the pod until {until} {}", Cause::AwaitsGpus.tag())
}

fn describe(request: &Request) -> String {
    let parts = request.containers.iter().map(|(_, share)| match share.gpus {
        1 => format!("{} on one GPU", share.size_text()),
        gpus => format!("{} on each of {gpus} GPUs", share.size_text()),
    });
    parts.collect::<Vec<_>>().join(" plus ")
}
