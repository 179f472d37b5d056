//! How full the cluster is when the first pod does not fit.

use std::collections::HashMap;

use anyhow::Context;
use gpuquota_crds::{names::SCHEDULER_NAME, pod_request::ContainerRequest};
use gpuquota_daemon::watch::Key;
use gpuquota_size::Bytes;
use k8s_openapi::api::core::v1::Pod;

use crate::{
    admin::{Admin, for_all},
    objects::{self, GPUS, USABLE},
    progress::Progress,
    results::row,
};

/// Pods are created this many at a time, so that they are scheduled nearly in their order.
const BATCH: usize = 100;

pub(crate) async fn run(admin: &Admin, progress: &Progress, nodes: usize) -> anyhow::Result<()> {
    println!("{nodes} nodes of {GPUS} GPUs, filled with a seeded mix");
    let capacity = USABLE.saturating_mul((nodes * GPUS) as u64);
    let namespace = |index: usize| format!("packing-{}", index % 10);
    for_all(0..10, async |index| admin.add_namespace(&namespace(index)).await).await?;
    let mut pods = objects::mixed_shares().enumerate().map(|(index, share)| {
        (Key { namespace: namespace(index), name: format!("pod-{index}") }, share)
    });
    let first_failure = loop {
        let batch: Vec<_> = pods.by_ref().take(BATCH).collect();
        for_all(&batch, async |(key, share)| {
            admin
                .create::<Pod>(
                    Some(&key.namespace),
                    objects::pod(&key.name, SCHEDULER_NAME, *share),
                )
                .await
        })
        .await?;
        let keys: Vec<_> = batch.into_iter().map(|(key, _)| key).collect();
        progress.times(&keys, |pod| pod.bound.or(pod.unschedulable)).await?;
        if let Some(time) = progress.pods().values().filter_map(|pod| pod.unschedulable).min() {
            break time;
        }
    };

    let pods = progress.pods();
    let mut by_gpu = HashMap::<_, u64>::new();
    for pod in pods.values() {
        for gpu in &pod.gpus {
            *by_gpu.entry(gpu).or_default() += pod.reservation.get() / pod.gpus.len() as u64;
        }
    }
    let fullest = by_gpu.into_values().max().context("no pod has a recorded choice")?;
    anyhow::ensure!(fullest <= USABLE.get(), "a GPU is over-reserved: {fullest} bytes");
    let before: Vec<_> =
        pods.values().filter(|pod| pod.bound.is_some_and(|time| time < first_failure)).collect();
    let share =
        |reserved: Bytes| format!("{:.1}%", reserved.get() as f64 * 100.0 / capacity.get() as f64);
    let ours = share(before.iter().map(|pod| pod.reservation).sum());
    row("reserved at the first failure, by gpuquota", format!("{ours}, {} pods", before.len()));
    row("by first-fit, computed", share(first_fit(nodes, objects::mixed_shares())));
    row("upper bound, computed", share(upper_bound(nodes, objects::mixed_shares())));
    Ok(())
}

/// The first GPUs with room, on the first node that has enough of them.
fn first_fit(nodes: usize, shares: impl Iterator<Item = ContainerRequest>) -> Bytes {
    let mut free = vec![[USABLE; GPUS]; nodes];
    let place = |share: ContainerRequest| {
        let has_room = |gpu: &Bytes| *gpu >= share.per_gpu;
        let node = free
            .iter_mut()
            .find(|node| node.iter().filter(|gpu| has_room(gpu)).count() as u64 >= share.gpus)?;
        for (gpu, _) in node.iter_mut().filter(|gpu| has_room(gpu)).zip(0..share.gpus) {
            *gpu = gpu.saturating_sub(share.per_gpu);
        }
        Some(share.total())
    };
    shares.map_while(place).sum()
}

/// No placement passes the cluster's memory, or puts two shares of over half a GPU on one.
fn upper_bound(nodes: usize, shares: impl Iterator<Item = ContainerRequest>) -> Bytes {
    let mut gpus = (nodes * GPUS) as u64;
    let mut room = USABLE.get() * gpus;
    let place = |share: ContainerRequest| {
        room = room.checked_sub(share.total().get())?;
        gpus =
            gpus.checked_sub(if share.per_gpu.get() > USABLE.get() / 2 { share.gpus } else { 0 })?;
        Some(share.total())
    };
    shares.map_while(place).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_baselines_stop_at_the_first_pod_that_does_not_fit() {
        let shares = |sizes: [u64; 3]| {
            sizes.map(|size| ContainerRequest::sized(8, Bytes::gib(size))).into_iter()
        };
        assert_eq!(first_fit(1, shares([10, 20, 1])), Bytes::gib(80));
        assert_eq!(first_fit(2, shares([10, 10, 20])), Bytes::gib(320));
        assert_eq!(upper_bound(2, shares([12, 12, 12])), Bytes::gib(192));
        assert_eq!(upper_bound(1, shares([10, 10, 10])), Bytes::gib(160));
    }
}
