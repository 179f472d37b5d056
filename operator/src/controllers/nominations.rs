//! Writes, carries out and ends nominations.

use std::time::Duration;

use futures::{StreamExt, stream};
use gpuquota_crds::nomination::{NOMINATION, Nomination, Victim};
use gpuquota_quota::{Fleet as _, Stage};
use k8s_openapi::jiff::Timestamp;
use kube::runtime::events::{Event, EventType};
use serde_json::{Value, json};

use super::{
    eviction::{Cause, evict, would_evict},
    pod_writes::{annotating, swap, write},
};
use crate::{
    planning::{Decision, Fleet},
    pod::GpuPod,
    term::Term,
};

const CONCURRENT_WRITES: usize = 16;
/// For the pod to be admitted and bound, once the last grace period has ended.
const TO_BE_USED_IN: Duration = Duration::from_mins(1);
/// A pod that does not use its place has a need that we cannot see, so each pause is twice the last.
const FIRST_PAUSE: Duration = Duration::from_mins(1);
const LONGEST: Duration = Duration::from_hours(24);

fn recording(nomination: Nomination) -> Value {
    annotating(json!({NOMINATION: nomination.text()}))
}

fn after(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait.min(LONGEST)).unwrap_or(time)
}

/// Records the decision on the pods, and only then evicts. The victims are swapped onto one pod,
/// after all the others have their places, so only one leader's choice is ever carried out.
pub(super) async fn nominate(
    fleet: &Fleet<'_>,
    pods: &[&GpuPod],
    decision: Decision<'_>,
) -> kube::Result<()> {
    let (term, Decision { places, victims }) = (fleet.term, decision);
    if !would_evict(term, victims.iter().map(|(pod, _)| *pod)).await? {
        term.queue_preemption();
        return Ok(());
    }
    let neighbours = places.iter().flat_map(|place| term.cache.nodes.pods_on(&place.node));
    let leaving = neighbours.filter(|pod| fleet.is_leaving(pod)).filter_map(|pod| pod.gone_by);
    let ends = victims.iter().map(|(pod, _)| after(fleet.now, pod.grace_period)).chain(leaving);
    let until = after(ends.fold(fleet.now, Ord::max).min(after(fleet.now, LONGEST)), TO_BE_USED_IN);
    let attempts = pods.iter().flat_map(|pod| &pod.nomination).map(|it| it.attempts).max();
    let attempts = attempts.unwrap_or(0).saturating_add(1);

    // One that cannot be bound before the victims go, since that would end its nomination.
    let waits = |node: &String| victims.iter().any(|(pod, _)| pod.node.as_ref() == Some(node));
    let bearer = places.iter().rposition(|place| waits(&place.node)).unwrap_or(0);
    let nomination =
        |place| Nomination { place: Some(place), until, attempts, victims: Vec::new() };
    let mut all: Vec<_> = pods.iter().copied().zip(places.into_iter().map(nomination)).collect();
    let last = (!victims.is_empty()).then(|| all.swap_remove(bearer));
    let writes = stream::iter(all).map(|(pod, nomination)| write(term, pod, recording(nomination)));
    let written: Vec<_> = writes.buffer_unordered(CONCURRENT_WRITES).collect().await;
    let are_all_there =
        written.into_iter().collect::<kube::Result<Vec<_>>>()?.into_iter().all(|it| it);
    let Some((pod, mut nomination)) = last.filter(|_| are_all_there) else { return Ok(()) };

    let listed = |(victim, reclaimed_by): &(&GpuPod, Option<String>)| Victim {
        uid: victim.standing.uid.clone(),
        reclaimed_by: reclaimed_by.clone(),
    };
    nomination.victims = victims.iter().map(listed).collect();
    let listed = nomination.victims.clone();
    if !swap(term, pod, recording(nomination)).await? {
        return Ok(());
    }
    let event = Event {
        type_: EventType::Normal,
        reason: "GpuQuotaPreempting".into(),
        action: "Preempt".into(),
        note: Some(format!("evicting {} pod(s) to make room for it", victims.len())),
        secondary: None,
    };
    let evicted =
        evict_for(term, pod, listed.iter().zip(victims.iter().map(|(pod, _)| *pod))).await;
    evicted.and(term.publish(&event, pod).await)
}

/// Carries on past a refusal, so that a gang goes whole if it can.
pub(super) async fn evict_for(
    term: &Term,
    pod: &GpuPod,
    victims: impl Iterator<Item = (&Victim, &GpuPod)>,
) -> kube::Result<()> {
    let mut outcome = Ok(());
    for (listed, victim) in victims.filter(|(_, victim)| victim.standing.stage == Stage::Admitted) {
        let cause = listed
            .reclaimed_by
            .as_ref()
            .map_or(Cause::Priority(pod), |it| Cause::OverQuota(it, pod));
        outcome = outcome.and(evict(term, victim, cause).await);
    }
    outcome
}

/// Ends a nomination that was not used in time, or whose place has been lost.
pub(super) async fn end(
    fleet: &Fleet<'_>,
    pod: &GpuPod,
    nomination: &Nomination,
) -> kube::Result<()> {
    let Nomination { until, attempts, .. } = *nomination;
    let (until, attempts) = match until <= fleet.now {
        true => {
            (after(fleet.now, FIRST_PAUSE * (1 << attempts.saturating_sub(1).min(16))), attempts)
        }
        false => (fleet.now, attempts.saturating_sub(1)),
    };
    let ended = Nomination { until, attempts, ..Nomination::default() };
    swap(fleet.term, pod, recording(ended)).await.map(drop)
}
