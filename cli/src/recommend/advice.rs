//! From samples to one size for each container of each workload. Pure.

use std::collections::{BTreeMap, HashMap};

use gpuquota_size::Bytes;
use k8s_openapi::api::core::v1::Event;
use serde::Serialize;

use super::sample::{Sample, percent_of};
use crate::usage::denied_size;

const BRIEF_SECONDS: i64 = 600;
/// A smaller change is not worth a restart.
const WORTH_PERCENT: u64 = 10;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Recommendation {
    pub namespace: String,
    /// As kubectl names it, such as `deployment/web`.
    pub workload: String,
    pub container: String,
    /// Those that still exist.
    pub pods: usize,
    pub running: usize,
    /// The longest of its pods' runs.
    pub observed_seconds: i64,
    pub peak_bytes: Bytes,
    /// That of its newest pod.
    pub reserved_bytes: Bytes,
    /// `None` where its peak says nothing about its need.
    pub recommended_bytes: Option<Bytes>,
    pub frees_bytes: Bytes,
    pub advice: Advice,
    pub flags: Vec<Flag>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(super) enum Advice {
    Shrink,
    Keep,
    Grow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) enum Flag {
    Starved,
    Capped,
    Fills,
    Borrows,
    Idle,
    Brief,
}

type Denials<'a> = HashMap<Option<&'a str>, Vec<&'a Event>>;

pub(super) fn recommend(
    samples: Vec<Sample>,
    events: &[Event],
    headroom: u64,
) -> Vec<Recommendation> {
    let mut denials = Denials::new();
    for event in events {
        denials.entry(event.involved_object.uid.as_deref()).or_default().push(event);
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for sample in samples {
        let (namespace, container) =
            (sample.usage.namespace.clone(), sample.usage.container.clone());
        groups.entry((namespace, sample.workload.clone(), container)).or_default().push(sample);
    }
    groups.values().filter_map(|group| for_group(group, &denials, headroom)).collect()
}

fn for_group(group: &[Sample], denials: &Denials, headroom: u64) -> Option<Recommendation> {
    let newest = group.iter().max_by_key(|sample| (!sample.is_stored, sample.created))?;
    let reserved = newest.usage.reserved_bytes;
    let peak = group.iter().map(Sample::peak).max()?;
    let observed_seconds = group.iter().map(|sample| sample.observed_seconds).max()?;
    // A refusal in a record says nothing about a size that has been changed since.
    let is_current = |one: &&Sample| {
        !one.is_stored
            || (one.usage.reserved_bytes, one.usage.limit_bytes)
                == (reserved, newest.usage.limit_bytes)
    };
    let starved = group.iter().filter(is_current).any(Sample::was_starved);
    let fills = peak > Bytes::ZERO
        && group.iter().filter(is_current).all(|one| one.fills() || one.peak() == Bytes::ZERO);
    let borrows =
        |one: &Sample| one.peak() > one.usage.reserved_bytes && one.peak() <= one.usage.limit_bytes;
    let flags = [
        (Flag::Starved, starved),
        (Flag::Capped, starved && newest.usage.limit_bytes < reserved),
        (Flag::Fills, fills),
        (Flag::Borrows, group.iter().filter(is_current).any(borrows)),
        (Flag::Idle, peak == Bytes::ZERO && !starved),
        (Flag::Brief, observed_seconds < BRIEF_SECONDS && !group.iter().any(|one| one.succeeded)),
    ];

    let need = group.iter().filter(is_current).map(|sample| need(sample, denials)).max()?.max(peak);
    let size = newest.usage.round_up(percent_of(need, 100 + headroom));
    let is_close = need <= reserved
        && (percent_of(reserved, 100 - WORTH_PERCENT)..=percent_of(reserved, 100 + WORTH_PERCENT))
            .contains(&size);
    let recommended = match () {
        () if starved => Some(size.max(reserved)),
        () if fills || peak == Bytes::ZERO => None,
        () if is_close => Some(reserved),
        () => Some(size),
    };
    let advice = match recommended {
        Some(size) if size < reserved => Advice::Shrink,
        Some(size) if size > reserved => Advice::Grow,
        _ => Advice::Keep,
    };
    let running = || group.iter().filter(|sample| sample.is_running());
    let smaller = recommended.filter(|_| advice == Advice::Shrink);
    let freed = |sample: &Sample| Some(sample.usage.reserved_bytes.saturating_sub(smaller?));
    Some(Recommendation {
        namespace: newest.usage.namespace.clone(),
        workload: newest.workload.clone(),
        container: newest.usage.container.clone(),
        pods: group.iter().filter(|sample| !sample.is_stored).count(),
        running: running().count(),
        observed_seconds,
        peak_bytes: peak,
        reserved_bytes: reserved,
        recommended_bytes: recommended,
        frees_bytes: running().filter_map(freed).sum(),
        advice,
        flags: flags.into_iter().filter_map(|(flag, holds)| holds.then_some(flag)).collect(),
    })
}

/// A starved container needed at least what it had, and at least its peak and what it was refused.
fn need(sample: &Sample, denials: &Denials) -> Bytes {
    if !sample.was_starved() {
        return sample.peak();
    }
    let events = denials.get(&sample.uid.as_deref()).into_iter().flatten();
    let refused = events
        .filter_map(|event| denied_size(event, &sample.usage.container))
        .chain(sample.usage.asked)
        .max();
    let had = sample.usage.reserved_bytes.min(sample.usage.limit_bytes);
    sample.usage.need(refused.unwrap_or_default()).max(had)
}
