//! Keeps each node's `gpuquota.io/memory`, `gpuquota.io/memory-percent` and hardware label in step with its GPUs.

use gpuquota_crds::{
    names::{HARDWARE_LABEL, MEMORY_RESOURCE, PERCENT_RESOURCE},
    size::MAX_SIZE,
};
use gpuquota_daemon::api::Collection;
use gpuquota_quota::{Request, Stage};
use gpuquota_size::Bytes;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tracing::info;

use crate::{cache::Advertised, term::Term};

/// Never lowered under what pods hold: the kubelet would fail one of them when it restarts.
fn amount(now: Option<u64>, usable: u64, held: impl FnOnce() -> u64) -> Option<u64> {
    let size = if now.unwrap_or_default() == usable { usable } else { usable.max(held()) };
    Some(size).filter(|&size| size > 0)
}

pub(super) async fn reconcile(term: &Term, node: String) -> kube::Result<()> {
    let (cache, node) = (&term.cache.nodes, node.as_str());
    let Some(advertised) = cache.advertised(node) else { return Ok(()) };
    let hardware = cache.hardware(node);
    let offered = |now, usable, asked: fn(Request) -> u64| {
        let held = || {
            let pods = cache.pods_on(node).into_iter();
            let holders = pods.filter(|pod| pod.standing.stage == Stage::Admitted);
            holders.map(|pod| asked(pod.standing.request)).fold(0, u64::saturating_add)
        };
        // Without the key no scheduler sends GPU pods, and the kubelet fails none that are there.
        amount(now, usable, held).filter(|_| !cache.is_silent(node))
    };
    let (now, usable) = (advertised.memory.map(Bytes::get), hardware.usable().min(MAX_SIZE).get());
    let memory = offered(now, usable, |request| request.reservation.get()).map(Bytes::new);
    let percent = offered(advertised.percent, hardware.percent(), |request| request.percent);
    let wanted = Advertised { memory, percent, hardware: hardware.label(), ..advertised };
    if wanted == advertised {
        return Ok(());
    }
    let memory = memory.map(|size| size.to_string());
    // The kubelet would copy capacity to allocatable by itself, but only every ten seconds.
    let resources =
        json!({MEMORY_RESOURCE: memory, PERCENT_RESOURCE: percent.map(|it| it.to_string())});
    // One write, so that the scheduler never sees the memory without the label.
    let patch = json!({
        "metadata": {"labels": {HARDWARE_LABEL: wanted.hardware}},
        "status": {"capacity": resources, "allocatable": resources},
    });
    let nodes = Collection::of::<Node>(&term.client, None);
    nodes.patch_status(node, &PatchParams::default(), Patch::Merge(patch)).await?;
    info!(node, memory, "set the node's GPU memory");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacity_follows_the_gpus_but_stays_above_running_pods() {
        for (now, usable, held, wanted) in [
            (None, 32, 0, Some(32)),
            (Some(0), 32, 8, Some(32)),
            (Some(32), 16, 20, Some(20)),
            (Some(20), 16, 4, Some(16)),
            (Some(32), 0, 8, Some(8)),
            (Some(8), 0, 0, None),
        ] {
            assert_eq!(amount(now, usable, || held), wanted, "{now:?} {usable} {held}");
        }
    }
}
