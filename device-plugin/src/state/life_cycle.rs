//! A container's way from `prepare`, through each start, to being forgotten.

use std::time::{Duration, Instant};

use gpuquota_size::Bytes;
use tracing::debug;

use super::{
    allocation::{Allocation, ContainerId, Files, LimitsChange, Obstacle, Stage, StartStep},
    checkpoints,
    events::{Answer, DiskWrite, Effect, Outcome, Preparation, Question},
    node::Node,
    placement::{self, NEGLIGIBLE},
    reading::MISSING,
    shortage, start_queue,
};

/// Longer than one of the kubelet's calls, and its pause before the next.
const PLACE_KEPT: Duration = Duration::from_mins(1);
/// After the agent's restart, for the kubelet to ask again about those that were waiting.
const PLACE_KEPT_AT_RESTART: Duration = Duration::from_secs(30);

/// Takes up an allocation that an earlier agent left.
pub(super) fn restore(one: &mut Allocation, now: Instant) {
    if one.stage == Stage::Waiting {
        one.start.keeps_place_until = Some(now + PLACE_KEPT_AT_RESTART);
        one.grants.values_mut().for_each(|grant| grant.held = one.per_gpu);
    }
    one.limits_file.lacks_grants = one.is_reserved();
}

/// It cannot fail, since that would fail the pod for good: without room, the container waits.
pub(super) fn prepare(node: &mut Node, preparation: Preparation, sequence: u64) {
    let Preparation { id, namespace, pod, slots, limit, priority, gpus } = preparation;
    // The kubelet may have lost our answer, or its checkpoint. The container may then be running.
    let mut one = node.allocations.remove(&id).unwrap_or_else(|| {
        let mut new =
            Allocation { id, namespace, pod, limit, priority, sequence, ..Allocation::default() };
        let present = node.allocations.values().filter(|one| one.stage != Stage::Released);
        let is_leaving = |uid: &str| !node.means_to_run(uid);
        if let Err(why) = placement::assign(&mut new, gpus, &node.reading.gpus, present, is_leaving)
        {
            new.stage = Stage::Unfit(format!("it can never start on this node: {why}"));
        }
        debug!(new.namespace, new.pod, new.id.container, ?new.gpus, %new.per_gpu, "placed");
        new.disk.files = Files::NotTried;
        new.with_grants(|_| Bytes::ZERO)
    });
    (one.slots, one.limiter) = (slots, Some(node.settings.limiter.clone()));
    if one.stage == Stage::Released {
        node.answer(&one.id, Question::Prepare, Answer::Yes);
    } else {
        (one.disk.is_outdated, one.disk.is_preparing, one.disk.is_backing_off) =
            (true, true, false);
    }
    node.allocations.insert(one.id.clone(), one);
}

pub(super) fn ask_to_start(node: &mut Node, id: &ContainerId, may_be_running: bool, now: Instant) {
    let Some(one) = node.allocations.get_mut(id).filter(|one| one.stage != Stage::Released) else {
        return node.answer(id, Question::Start, Answer::Invalid);
    };
    let is_running =
        one.has_limiter() || node.reading.gpus.iter().any(|gpu| gpu.living(one).is_some());
    if may_be_running && is_running && one.is_reserved() {
        return node.answer(id, Question::Start, Answer::Yes);
    }
    (one.start.was_asked, one.start.keeps_place_until) = (true, Some(now + PLACE_KEPT));
    one.disk.is_backing_off = false;
    if one.start.step == StartStep::Idle {
        one.start.step = StartStep::Asked;
    }
    // The kubelet asks for a pod's containers in turn, which can take longer than a place is kept.
    let of_pod = node.allocations.values_mut().filter(|one| one.id.pod_uid == id.pod_uid);
    for one in of_pod.filter(|one| one.start.keeps_place_until.is_some_and(|until| until > now)) {
        one.start.keeps_place_until = Some(now + PLACE_KEPT);
    }
}

/// Takes every container that waits or is starting as far as it can go.
pub(super) fn advance(node: &mut Node, now: Instant) {
    let is_asked = |one: &&Allocation| one.is_reserved() && one.start.step == StartStep::Asked;
    let asked: Vec<_> =
        node.allocations.values().filter(is_asked).map(|one| one.id.clone()).collect();
    for id in asked {
        if is_overbooked(node, &id) {
            requeue(node, &id);
        } else {
            repair_if_free(node, &id);
        }
    }

    let turns = start_queue::turns(node, now).into_iter();
    for (id, turn) in turns.map(|(one, turn)| (one.id.clone(), turn)).collect::<Vec<_>>() {
        let Some(one) = node.allocations.get_mut(&id) else { continue };
        one.disk.is_reserving = turn.is_ok() && !one.disk.is_backing_off;
        let unwritable = one.disk.failure.as_deref().map(Obstacle::unwritable);
        one.start.obstacle = turn.err().map(|wait| wait.obstacle).or(unwritable);
    }
}

/// Whether one of its GPUs has come back too small for the grants on it. A reserve that is measured
/// may differ a little from one agent to the next.
fn is_overbooked(node: &Node, id: &ContainerId) -> bool {
    let own = node.allocations.get(id).into_iter().flat_map(|one| &one.gpus);
    // An excluded GPU offers nothing, and still serves the containers that it has.
    own.filter_map(|gpu| node.reading.gpu(gpu)).filter(|gpu| gpu.exclusion.is_none()).any(|gpu| {
        let reserved = node.allocations.values().filter(|one| one.is_reserved());
        reserved.map(|one| one.held_on(&gpu.id)).sum::<Bytes>()
            > gpu.usable.saturating_add(NEGLIGIBLE)
    })
}

/// Only a container that is not running can give its memory up without harm.
fn requeue(node: &mut Node, id: &ContainerId) {
    let Some(one) = node.allocations.get_mut(id) else { return };
    for grant in one.grants.values_mut() {
        grant.held = one.per_gpu;
        grant.cancel_recall();
    }
    (one.stage, one.disk.is_outdated, one.limits_file.lacks_grants) = (Stage::Waiting, true, true);
    node.effects.push(Effect::Detach(id.clone()));
}

fn repair_if_free(node: &mut Node, id: &ContainerId) {
    let shortage = node.allocations.get(id).and_then(|one| really_free(node, one).err());
    let Some(one) = node.allocations.get_mut(id) else { return };
    if shortage.is_some() {
        one.start.obstacle = shortage;
    } else if node.reports_only.is_some_and(|mode| mode != one.report_only) {
        // Its checkpoint must have the mode first.
        one.start.obstacle = one.disk.failure.as_deref().map(Obstacle::unwritable);
    } else if !one.disk.is_writing && !one.disk.is_backing_off {
        (one.start.step, one.disk.is_writing) = (StartStep::RepairingFiles, true);
        node.effects.push(Effect::Disk(DiskWrite::Repair(one.clone().into())));
    }
}

/// Whether the driver agrees that the memory is there. Unmanaged processes may hold it. Tolerated
/// excess counts as there, since it is taken back when the container comes to need it.
fn really_free(node: &Node, one: &Allocation) -> Result<(), Obstacle> {
    one.gpus.iter().try_for_each(|id| {
        let gpu = node.reading.gpu(id).ok_or_else(|| Obstacle::busy(id, MISSING))?;
        let free = gpu.free.as_ref().map_err(|fault| Obstacle::busy(id, fault))?.floor_mib();
        let others =
            node.allocations.values().filter(|other| other.id != one.id && node.may_kill());
        let needed = one.per_gpu;
        if free.saturating_add(shortage::tolerated(gpu, others)).saturating_add(NEGLIGIBLE) < needed
        {
            let why = format!("processes using unreserved memory leave less than {needed} free");
            return Err(Obstacle::busy(id, why));
        }
        Ok(())
    })
}

/// A container that starts again must not size itself by its last run's loan or overhead.
pub(super) fn repaired(node: &mut Node, id: &ContainerId, outcome: Outcome) {
    let has_shrunk = is_overbooked(node, id);
    let one = node.allocations.get_mut(id);
    let Some(one) = one.filter(|one| one.start.step == StartStep::RepairingFiles) else { return };
    one.disk.is_writing = false;
    if let Err(error) = outcome {
        return retry_start(one, &error);
    }
    if has_shrunk {
        one.start.step = StartStep::Asked;
        return;
    }
    for (gpu, grant) in &mut one.grants {
        one.limits_file.changes.push(LimitsChange::ClearOverhead { gpu: gpu.clone() });
        grant.recall_all(one.per_gpu);
        grant.reclaimable = None;
    }
    one.limits_file.changes.push(LimitsChange::ReportOnly(one.report_only));
    (one.start.step, one.limits_file.lacks_grants) = (StartStep::ResettingLimits, true);
}

/// The last step of a start.
pub(super) fn limits_written(node: &mut Node, id: &ContainerId, failure: Option<&str>) {
    let one = node.allocations.get_mut(id);
    let Some(one) = one.filter(|one| one.start.step == StartStep::ResettingLimits) else { return };
    if let Some(error) = failure {
        return retry_start(one, error);
    }
    (one.start.step, one.start.obstacle) = (StartStep::Idle, None);
    node.answer(id, Question::Start, Answer::Yes);
}

fn retry_start(one: &mut Allocation, error: &str) {
    (one.start.step, one.start.obstacle) = (StartStep::Asked, Some(Obstacle::unwritable(error)));
    one.disk.is_backing_off = true;
}

pub(super) fn unprepare(node: &mut Node, id: &ContainerId) {
    let Some(one) = node.allocations.get_mut(id) else { return };
    (one.stage, one.start.step) = (Stage::Released, StartStep::Idle);
    (one.disk.is_reserving, one.disk.failure) = (false, None);
    node.effects.push(Effect::Detach(id.clone()));
    node.answer(id, Question::Prepare, Answer::Yes);
    node.answer(id, Question::Start, Answer::Invalid);
}

/// Deletes the files of released containers, and the limiter's builds that nobody has any more.
pub(super) fn forget(node: &mut Node, ids: Vec<ContainerId>) {
    let mut was_pending = false;
    for id in ids {
        if node.allocations.get(&id).is_none_or(|one| one.stage == Stage::Released) {
            let forgotten = node.allocations.remove(&id);
            was_pending |= forgotten.is_some_and(|one| one.disk.files == Files::Pending);
            node.effects.push(Effect::Disk(DiskWrite::Remove(id)));
        }
    }
    if was_pending {
        checkpoints::save_pending(node);
    }
    // A rebuilt checkpoint does not say which build its container has.
    let builds: Option<_> = node.allocations.values().map(|one| one.limiter.clone()).collect();
    node.effects.extend(builds.map(|builds| Effect::Disk(DiskWrite::KeepLimiters(builds))));
}
