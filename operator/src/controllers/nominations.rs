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
    pod_writes::{CONCURRENT_WRITES, annotating, swap, write},
};
use crate::{
    planning::{Decision, Fleet, LONGEST_GRACE},
    pod::GpuPod,
    term::Term,
};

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

/// Records the victims on the first pod, evicts them, and only then gives the other pods their places.
/// The record is swapped, so only one leader's choice is ever carried out.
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
    let until = after(ends.fold(fleet.now, Ord::max).min(fleet.now + LONGEST_GRACE), TO_BE_USED_IN);
    let earlier = || pods.iter().flat_map(|pod| &pod.nomination);
    let attempts = earlier().map(|it| it.attempts).max().unwrap_or(0).saturating_add(1);
    let nomination =
        |place| Nomination { place: Some(place), until, attempts, victims: Vec::new() };
    let mut all: Vec<_> = pods.iter().copied().zip(places.into_iter().map(nomination)).collect();

    let listed = |(victim, reclaimed_by): &(&GpuPod, Option<String>)| Victim {
        uid: victim.standing.uid.clone(),
        reclaimed_by: reclaimed_by.clone(),
    };
    let listed: Vec<_> = victims.iter().map(listed).collect();
    // The plan counted on those that an unfinished nomination of the gang had listed.
    all[0].1.victims = earlier().flat_map(|it| &it.victims).chain(&listed).cloned().collect();
    if !listed.is_empty() {
        let (first, nomination) = all.remove(0);
        let node = nomination.place.as_ref().map(|place| place.node.clone());
        if !swap(term, first, recording(nomination)).await? {
            return Ok(());
        }
        let victims = listed.iter().zip(victims.iter().map(|(pod, _)| *pod));
        evict_for(term, first, node.as_ref(), victims).await?;
    }
    let writes = stream::iter(all).map(|(pod, nomination)| write(term, pod, recording(nomination)));
    let written: Vec<_> = writes.buffer_unordered(CONCURRENT_WRITES).collect().await;
    written.into_iter().try_for_each(|it| it.map(drop))?;
    if listed.is_empty() {
        return Ok(());
    }
    let event = Event {
        type_: EventType::Normal,
        reason: "GpuQuotaPreempting".into(),
        action: "Preempt".into(),
        note: Some(format!("evicting {} pod(s) to make room for it", listed.len())),
        secondary: None,
    };
    term.publish(&event, pods[0]).await
}

/// Carries on past a refusal, so that a gang goes whole if it can. Those on the pod's `node` go last,
/// since the list of victims ends when the pod is bound.
pub(super) async fn evict_for(
    term: &Term,
    pod: &GpuPod,
    node: Option<&String>,
    victims: impl Iterator<Item = (&Victim, &GpuPod)>,
) -> kube::Result<()> {
    let mut outcome = Ok(());
    let mut victims: Vec<_> =
        victims.filter(|(_, it)| it.standing.stage == Stage::Admitted).collect();
    victims.sort_by_key(|(_, victim)| victim.node.as_ref() == node);
    for (listed, victim) in victims {
        let cause = listed
            .reclaimed_by
            .as_ref()
            .map_or(Cause::Priority(pod), |it| Cause::OverQuota(it, pod));
        outcome = outcome.and(evict(term, victim, cause).await);
    }
    outcome
}

/// Ends a nomination that was not used in time, or whose place has been lost. Only one that cost
/// nobody anything may be followed by another at once.
pub(super) async fn end(
    fleet: &Fleet<'_>,
    pod: &GpuPod,
    nomination: &Nomination,
) -> kube::Result<()> {
    let Nomination { until, attempts, .. } = *nomination;
    let (until, attempts) = match until <= fleet.now || !nomination.victims.is_empty() {
        true => {
            (after(fleet.now, FIRST_PAUSE * (1 << attempts.saturating_sub(1).min(16))), attempts)
        }
        false => (fleet.now, attempts.saturating_sub(1)),
    };
    let ended = Nomination { until, attempts, ..Nomination::default() };
    swap(fleet.term, pod, recording(ended)).await.map(drop)
}
