//! Admitted pods that must let go of their quota, since they get no node.

use std::time::Duration;

use crate::{
    gang::gangs,
    plan::Snapshot,
    pod::{Pod, Stage},
};

pub enum Setback<'a, P> {
    /// None has a node, and our extender will give them none, so they can wait in the queue again.
    Requeue(Vec<&'a P>),
    /// All of a gang that has nodes for only some of its members, or that has another scheduler.
    Evict(Vec<&'a P>),
}

/// A pod with a nomination is left to use it.
pub fn setbacks<'a, P: Pod>(snapshot: &Snapshot<'a, P>, timeout: Duration) -> Vec<Setback<'a, P>> {
    let is_late = |pod: &P| {
        let since = pod.standing().provisional_since;
        since
            .is_some_and(|since| snapshot.now.duration_since(since).is_ok_and(|age| age >= timeout))
    };
    let is_outside_allowance = |pod: &P| {
        let kinds = snapshot.fleet.kinds(pod);
        match kinds.is_empty() {
            true => is_late(pod),
            false => !kinds.iter().any(|kind| kind.is_within(&pod.standing().allowance)),
        }
    };
    let is_nominated = |pod: &P| pod.standing().nomination.is_some();
    let mut all = Vec::new();
    for gang in gangs(&snapshot.pods, snapshot.fleet).into_values() {
        let can_requeue = gang.active.iter().all(|pod| pod.may_be_requeued());
        let has_begun = gang.queued.iter().any(|pod| pod.standing().stage == Stage::Requeued);
        let gives_up =
            |pod| is_late(pod) || can_requeue && (has_begun || is_outside_allowance(pod));
        if gang.unplaced().any(gives_up) && !gang.unplaced().any(is_nominated) {
            all.push(if can_requeue { Setback::Requeue } else { Setback::Evict }(gang.active));
        }
    }
    let is_founder =
        |pod: &P| pod.standing().gang.is_some() && pod.standing().provisional_since.is_some();
    let alone = snapshot.pods.iter().copied().filter(|pod| {
        pod.may_be_requeued() && !is_founder(pod) && !is_nominated(pod) && is_outside_allowance(pod)
    });
    all.extend(alone.map(|pod| Setback::Requeue(vec![pod])));
    all
}
