//! What each container is billed for at one moment: the agent's own grants and the driver's figures.

use gpuquota_crds::{
    accounting::{OTHER, Sizing, Totals},
    size::MAX_SIZE,
};
use gpuquota_size::Bytes;

use crate::state::{Allocation, ContainerId, GpuReading, Node};

#[derive(Clone, Default)]
pub(crate) struct Rate {
    pub id: ContainerId,
    pub namespace: String,
    pub pod: String,
    /// Its workload and quotas, while the API server has its pod.
    pub labels: Option<(String, Vec<String>)>,
    /// Each GPU's model, and the figures on it in MiB.
    pub gpus: Vec<(String, Totals)>,
    pub sizing: Sizing,
}

pub(crate) fn rates(node: &Node) -> Vec<Rate> {
    // A rebuilt checkpoint has no names until its pod is seen.
    let billed = node.allocations.values().filter(|one| one.is_reserved() && !one.pod.is_empty());
    let billed: Vec<_> = billed.collect();
    let pods = billed.chunk_by(|a, b| a.id.pod_uid == b.id.pod_uid);
    pods.flat_map(|pod| pod.iter().map(|one| rate(node, one, pod))).collect()
}

fn rate(node: &Node, one: &Allocation, pod: &[&Allocation]) -> Rate {
    let on_gpu = |id: &String| {
        let gpu = node.reading.gpu(id);
        (gpu.map_or(OTHER, |gpu| &gpu.model).into(), figures(one, pod, id, gpu))
    };
    let gpus: Vec<_> = one.gpus.iter().map(on_gpu).collect();
    let used = Bytes::mib(gpus.iter().map(|(_, mib)| mib.used).sum());
    let (limit, ledger) = (one.limit().saturating_mul(gpus.len() as u64), one.ledger.as_deref());
    let denial = ledger.and_then(|ledger| ledger.last_denial).map(|it| it.asked.min(MAX_SIZE));
    let sizing = Sizing {
        // The ledger has the peaks that fall between two readings.
        peak_bytes: ledger.map_or(used, |ledger| ledger.peak.min(limit).ceil_mib().max(used)),
        reserved_bytes: one.total(),
        limit_bytes: limit,
        gpus: gpus.len() as u64,
        seconds: 0,
        refused_bytes: denial.or((one.stops > 0).then_some(Bytes::ZERO)),
    };
    let labels = node.pods.get(&one.id.pod_uid).map(|it| (it.workload.clone(), it.quotas.clone()));
    let (id, namespace, pod) = (one.id.clone(), one.namespace.clone(), one.pod.clone());
    Rate { id, namespace, pod, labels, gpus, sizing }
}

/// The pod's first container on a GPU pays for what is the whole pod's.
fn figures(one: &Allocation, pod: &[&Allocation], id: &String, gpu: Option<&GpuReading>) -> Totals {
    let mut sharers = pod.iter().filter(|other| other.gpus.contains(id));
    let is_first = sharers.next().is_some_and(|first| first.id == one.id);
    let (reserved, lent) = match gpu.filter(|_| one.exclusive) {
        Some(gpu) if is_first => {
            let others = sharers.map(|other| other.per_gpu).sum();
            (gpu.usable.saturating_sub(others).max(one.per_gpu), Bytes::ZERO)
        }
        Some(_) => (one.per_gpu, Bytes::ZERO),
        None => (one.per_gpu, one.held_on(id).saturating_sub(one.per_gpu)),
    };
    let used = gpu.filter(|gpu| gpu.holders.is_some()).map(|gpu| {
        let holders = gpu.holders_in(&one.id.pod_uid).iter();
        let own = holders.filter(|it| it.is(&one.id) || is_first && it.container.is_none());
        own.map(|holder| holder.measured).sum::<Bytes>()
    });
    let unmeasured = if used.is_none() { reserved.saturating_add(lent) } else { Bytes::ZERO };
    [reserved, used.unwrap_or_default(), lent, unmeasured]
        .map(|it| it.ceil_mib().get() >> 20)
        .into()
}
