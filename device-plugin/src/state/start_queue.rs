//! Whose memory is set aside next.
//!
//! A container holds back those behind it only while it could use the room: the kubelet keeps
//! asking to start it, and its GPUs could hold it once others have left.

use std::{collections::HashSet, time::Instant};

use gpuquota_size::Bytes;

use super::{
    allocation::{Allocation, Obstacle, Stage},
    node::Node,
    placement,
    reading::{GpuReading, MISSING},
};

/// Why a container's memory cannot be set aside now.
#[derive(Debug, PartialEq)]
pub(super) struct Wait {
    pub obstacle: Obstacle,
    /// It is its turn, and only loans stand in its way.
    pub for_loans: bool,
}

/// For each waiting container: its memory can be set aside now, or why not.
pub(super) fn turns(node: &Node, now: Instant) -> Vec<(&Allocation, Result<(), Wait>)> {
    let is_queued = |one: &&Allocation| one.stage == Stage::Waiting && !one.disk.is_reserving;
    let mut queue: Vec<_> = node.allocations.values().filter(is_queued).collect();
    if queue.is_empty() {
        return Vec::new();
    }
    // The rest come last, or they would take what borrowers were stopped for.
    queue.sort_by_key(|one| (!keeps_place(node, one, now), one.sequence));
    let is_holding = |one: &&Allocation| one.is_reserved() || one.disk.is_reserving;
    let mut holding: Vec<_> = node.allocations.values().filter(is_holding).collect();
    let (mut awaited, mut turns) = (HashSet::new(), Vec::new());
    for waiter in queue {
        let turn = match own_gpus(node, waiter) {
            Ok(gpus) => {
                let turn = turn(&gpus, &holding, &awaited, waiter);
                let could_fit = gpus.iter().all(|gpu| placement::offered(gpu) >= waiter.per_gpu);
                if turn.is_err() && could_fit && keeps_place(node, waiter, now) {
                    awaited.extend(&waiter.gpus);
                }
                turn
            }
            Err(obstacle) => Err(Wait { obstacle, for_loans: false }),
        };
        holding.extend((turn.is_ok() && !waiter.disk.is_backing_off).then_some(waiter));
        turns.push((waiter, turn));
    }
    turns
}

/// The memory wanted on `gpu` by the first container that could start but for loans.
pub(super) fn kept_out_by_loans(node: &Node, gpu: &str, now: Instant) -> Option<Bytes> {
    turns(node, now).into_iter().find_map(|(one, turn)| {
        let is_owed = one.start.was_asked
            && keeps_place(node, one, now)
            && node.means_to_run(&one.id.pod_uid)
            && turn.is_err_and(|wait| wait.for_loans);
        (is_owed && one.grants.contains_key(gpu)).then_some(one.per_gpu)
    })
}

fn keeps_place(node: &Node, waiter: &Allocation, now: Instant) -> bool {
    waiter.start.keeps_place_until.is_some_and(|until| now < until)
        && !waiter.is_unsaved()
        && node.pods.get(&waiter.id.pod_uid).is_none_or(|pod| !pod.finished && !pod.deleting)
}

fn own_gpus<'a>(node: &'a Node, waiter: &Allocation) -> Result<Vec<&'a GpuReading>, Obstacle> {
    let available = |id: &String| {
        let gpu = node.reading.gpu(id).ok_or_else(|| Obstacle::busy(id, MISSING))?;
        gpu.why_closed().map_or(Ok(gpu), |why| Err(Obstacle::busy(id, &why)))
    };
    waiter.gpus.iter().map(available).collect()
}

fn turn(
    gpus: &[&GpuReading],
    holding: &[&Allocation],
    awaited: &HashSet<&String>,
    waiter: &Allocation,
) -> Result<(), Wait> {
    // Those ahead may be waiting for its pod to finish, which it cannot with a container missing.
    let has_begun = holding.iter().any(|one| one.id.pod_uid == waiter.id.pod_uid);
    let mut lent_out = None;
    for gpu in gpus {
        let wait = |why: &str| Wait { obstacle: Obstacle::busy(&gpu.id, why), for_loans: false };
        placement::admits(gpu, holding, waiter).map_err(|why| wait(&why))?;
        if awaited.contains(&gpu.id) && !has_begun {
            return Err(wait("an earlier container waits for it"));
        }
        let held: Bytes = holding.iter().chain([&waiter]).map(|one| one.held_on(&gpu.id)).sum();
        if held > placement::offered(gpu) {
            lent_out =
                Some(Wait { for_loans: true, ..wait("memory that was lent is being taken back") });
        }
    }
    lent_out.map_or(Ok(()), Err)
}
