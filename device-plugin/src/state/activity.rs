//! Since when each container has left its GPUs unused. Any doubt starts that time afresh.

use std::time::{Duration, Instant};

use gpuquota_size::Bytes;

use super::{
    allocation::{Allocation, Idleness},
    node::Node,
    reading::{Owner, Reading},
};

/// NVIDIA's driver keeps its samples for only some seconds, so work in a longer pause may be missed.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

pub(super) fn advance(node: &mut Node, now: Instant) {
    for one in node.allocations.values_mut() {
        // The time that an image takes to arrive is not idleness.
        let runs = node.pods.get(&one.id.pod_uid).is_some_and(|pod| pod.is_running);
        one.idleness = if runs && one.is_reserved() {
            next(one, &node.reading, now)
        } else {
            Idleness::default()
        };
    }
}

fn next(one: &Allocation, reading: &Reading, now: Instant) -> Idleness {
    let last = one.idleness;
    // What the pod's other containers do with no grant counts for this one.
    let is_own = |owner: &Owner| {
        owner.pod_uid == one.id.pod_uid
            && owner.container.as_ref().is_none_or(|name| *name == one.id.container)
    };
    let looks = one.gpus.iter().map(|gpu| {
        let look = reading.gpu(gpu)?.activity.as_ref();
        look.filter(|look| now - look.at <= LONGEST_PAUSE && !look.unknown.iter().any(is_own))
    });
    let Some(looks) = looks.collect::<Option<Vec<_>>>() else {
        return Idleness { unknown_since: last.unknown_since.or(Some(now)), ..Idleness::default() };
    };
    // A process may come and go between two looks, and then only these show that it worked.
    let held = one.gpus.iter().map(|gpu| reading.gpu(gpu)?.used_by(&one.id)).sum::<Option<Bytes>>();
    let allocations = one.ledger.as_ref().map_or(0, |ledger| ledger.allocations);
    let signs = (held.unwrap_or(last.signs.0), allocations);
    let is_continuous = last.checked.is_some_and(|checked| now - checked <= LONGEST_PAUSE);
    let since = last.since.filter(|_| is_continuous && signs == last.signs).unwrap_or(now);
    let worked = looks.iter().filter(|look| look.active.iter().any(is_own)).map(|look| look.at);
    let since = worked.fold(since, Instant::max);
    // One late reading does no harm, but a driver that lists no processes shows no work either.
    let checked = held.map(|_| now).or(last.checked);
    Idleness { since: Some(since), unknown_since: None, checked, signs }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::{
        allocation::Stage,
        fixtures::{allocation, gpu, holding},
        reading::GpuActivity,
    };

    /// Each step is 5 s: `.` is nothing, `w` its work, `s` a sidecar's, `n` a neighbour's, `m` a change
    /// of memory, `u` a process of its own that cannot be read, `x` a GPU that cannot, and `_` no tick.
    fn idle_steps(story: &str) -> Option<u64> {
        let (mut one, mut now) = (allocation("a", &["GPU-0"], 4, Stage::Reserved), Instant::now());
        let mut held = 1;
        for step in story.chars() {
            now += Duration::from_secs(5);
            held += u64::from(step == 'm');
            let owners = [('w', "a", Some("main")), ('s', "a", None), ('n', "b", Some("main"))];
            let owner = |wanted| {
                let chosen = owners.iter().filter(|(letter, ..)| *letter == wanted);
                let owner = |&(_, pod, name): &(_, &str, Option<&str>)| Owner {
                    pod_uid: pod.into(),
                    container: name.map(Into::into),
                };
                chosen.map(owner).collect()
            };
            let unknown = owner(if step == 'u' { 'w' } else { 'n' });
            let mut gpu = holding(gpu(0), [("a", Some("main"), Bytes::gib(held))]);
            gpu.activity =
                (step != 'x').then(|| GpuActivity { at: now, active: owner(step), unknown });
            if step != '_' {
                one.idleness = next(&one, &Reading { gpus: vec![gpu], ..Reading::default() }, now);
            }
        }
        one.idleness.since.map(|since| (now - since).as_secs() / 5)
    }

    #[test]
    fn idleness_runs_from_the_last_work_or_the_last_doubt() {
        for (story, steps) in [
            (".....", Some(4)),
            ("..w..", Some(2)),
            ("..s..", Some(2)),
            ("..n..", Some(4)),
            ("..m..", Some(2)),
            ("..u..", Some(1)),
            ("..x..", Some(1)),
            ("._...", Some(4)),
            (".___..", Some(1)),
            ("....u", None),
            ("....x", None),
        ] {
            assert_eq!(idle_steps(story), steps, "{story}");
        }
    }
}
