//! The cohort, evictions and gangs, by the pods' own specs at every revision.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use gpuquota_size::Bytes;

use super::evidence::{Evidence, Looks, unless};
use crate::churn::{
    history::{Pod, latest},
    workload::{COHORT, Member},
};

/// Both leaders may be killed in turn, and each Lease then has to run out.
const PATIENCE: Duration = Duration::from_secs(90);
/// Each of `node-1`'s two GPUs, where all of the teams' pods go.
const USABLE: Bytes = Bytes::mib(15_934);

/// The pods that have not ended, at one revision.
#[derive(Clone, Default)]
struct State<'a>(BTreeMap<&'a str, &'a Pod>);

/// Each version of a pod, with the state that it led to.
fn states(evidence: &Evidence) -> impl Iterator<Item = (&Pod, State<'_>)> {
    evidence.history.iter().scan(State::default(), |state, pod| {
        match pod.has_ended() {
            true => state.0.remove(&*pod.name),
            false => state.0.insert(&pod.name, pod),
        };
        Some((pod, state.clone()))
    })
}

impl<'a> State<'a> {
    fn pods(&self) -> impl Iterator<Item = &'a Pod> {
        self.0.values().copied()
    }

    fn held(&self, team: &Member) -> Bytes {
        self.pods()
            .filter(|it| !it.is_gated && it.tenant.starts_with(team.name))
            .map(Pod::size)
            .sum()
    }

    /// Whether the cohort can hold this much more, and the team too if it may go over quota or not.
    fn has_quota(&self, team: &Member, more: Bytes, may_go_over: bool) -> bool {
        let over = if may_go_over { team.over_quota_limit } else { Bytes::ZERO };
        let all: Bytes = COHORT.iter().map(|one| self.held(one)).chain([more]).sum();
        self.held(team).saturating_add(more) <= team.total.saturating_add(over)
            && all <= COHORT.iter().map(|one| one.total).sum()
    }

    /// Whether the pod and the rest of its gang that have no node could be admitted and placed now.
    fn has_room(&self, pod: &Pod, team: &Member) -> bool {
        let unbound: Vec<_> =
            self.pods().filter(|it| it.item == pod.item && it.node.is_empty()).collect();
        let asked = unbound.iter().filter(|it| it.is_gated).map(|it| it.size()).sum();
        let mut reserved = BTreeMap::<_, Bytes>::new();
        for other in self.pods().filter(|it| it.node == "node-1") {
            let sum = reserved.entry(&other.gpu).or_default();
            *sum = sum.saturating_add(other.size());
        }
        let gpus = reserved.into_values().chain([Bytes::ZERO; 2]).take(2);
        let places: u64 =
            gpus.map(|held| USABLE.saturating_sub(held).get() / pod.size().get()).sum();
        (!pod.is_gated || self.has_quota(team, asked, false)) && places >= unbound.len() as u64
    }
}

/// The first version of each of the teams' pods to be past the gate, or to be so again.
fn admissions(evidence: &Evidence) -> impl Iterator<Item = (&Pod, &'static Member, State<'_>)> {
    let mut admitted = BTreeSet::new();
    states(evidence).filter_map(move |(pod, state)| {
        if pod.is_gated {
            admitted.remove(&pod.name);
        }
        let is_new = !pod.is_gated && admitted.insert(&pod.name);
        Some((pod, Member::of(&pod.tenant).filter(|_| is_new)?, state))
    })
}

pub(super) fn hold(evidence: &Evidence) -> Looks {
    let look = |(pod, team, state): (&Pod, _, State)| {
        unless(state.has_quota(team, Bytes::ZERO, true), || {
            format!(
                "{} left {:?} at {}",
                pod.name,
                COHORT.each_ref().map(|it| state.held(it)),
                pod.revision
            )
        })
    };
    admissions(evidence).map(look).collect()
}

/// A cohort that never lent would prove nothing.
pub(super) fn went_over_quota(evidence: &Evidence) -> Looks {
    admissions(evidence)
        .filter(|(_, team, state)| state.held(team) > team.total)
        .map(|_| None)
        .collect()
}

/// Each evicted pod, with each pod whose nomination listed it.
fn evictions(evidence: &Evidence) -> impl Iterator<Item = (&Pod, BTreeMap<&str, &Pod>)> {
    latest(&evidence.history).into_values().filter(|pod| pod.is_evicted).map(|victim| {
        let listing = evidence.history.iter().rev().filter(|pod| pod.victims.contains(&victim.uid));
        (victim, listing.map(|pod| (&*pod.name, pod)).collect())
    })
}

/// The operator decides from a copy that trails a little, so the grounds must have held at one
/// revision while the pod waited, and not at the very one of its nomination.
pub(super) fn evictions_are_owed(evidence: &Evidence) -> Looks {
    let look = |(victim, nominees): (&Pod, BTreeMap<_, &Pod>)| {
        let [nominee] = nominees.values().collect::<Vec<_>>()[..] else {
            return Some(format!("{} was evicted for {:?}", victim.name, nominees.keys()));
        };
        let is_owed = |state: &State| {
            let pod = state.0.get(&*nominee.name).filter(|pod| pod.node.is_empty())?;
            let team = Member::of(&pod.tenant)?;
            let gang = state.pods().filter(|it| it.item == pod.item && it.is_gated);
            let is_within =
                state.held(team).saturating_add(gang.map(Pod::size).sum()) <= team.total;
            let is_over = Member::of(&victim.tenant)
                .is_some_and(|it| it.name != team.name && state.held(it) > it.total);
            // A pod that is past the gate is within its quota by its rank, whatever the rest hold.
            let is_owner = is_within || !pod.is_gated || team.preempts;
            Some(
                !state.has_room(pod, team)
                    && (victim.priority < pod.priority || is_over && is_owner),
            )
        };
        let mut before = states(evidence).take_while(|(pod, _)| pod.revision <= nominee.revision);
        let was_owed = before.any(|(_, state)| is_owed(&state) == Some(true));
        let has_run = evidence
            .history
            .iter()
            .any(|it| it.name == nominee.name && (!it.node.is_empty() || it.is_evicted));
        unless(was_owed && has_run, || {
            format!(
                "{} for {} at {}: owed {was_owed}, ran {has_run}",
                victim.name, nominee.name, nominee.revision
            )
        })
    };
    evictions(evidence).map(look).collect()
}

pub(super) fn totals_were_taken_back(evidence: &Evidence) -> Looks {
    let is_reclaim = |(victim, nominees): &(&Pod, BTreeMap<_, &Pod>)| {
        nominees.values().any(|it| it.priority <= victim.priority)
    };
    evictions(evidence).filter(is_reclaim).map(|_| None).collect()
}

pub(super) fn gangs_are_whole(evidence: &Evidence) -> Looks {
    let (mut bound, mut evicted, mut looks) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    let last = latest(&evidence.history);
    for (pod, state) in states(evidence).filter(|(pod, _)| pod.gang_size > 1) {
        let members = || state.pods().filter(|it| it.item == pod.item);
        if !pod.node.is_empty() && bound.insert(&pod.item) {
            // Each gate takes a write of its own, so a member may still be behind one, with its room kept.
            let follows = |it: &Pod| it.has_place && !last[&*it.name].is_gated;
            let admitted = members().filter(|it| !it.is_gated || follows(it)).count();
            looks.push(unless(admitted == pod.gang_size, || {
                format!("{} was bound with {admitted} admitted", pod.name)
            }));
        }
        if pod.is_evicted && evicted.insert(&pod.item) {
            let was_left =
                |it: &&Pod| evidence.history.iter().all(|any| !any.victims.contains(&it.uid));
            let spared = members().find(|it| !last[&*it.name].is_evicted && was_left(it));
            looks.push(
                spared.map(|other| format!("{} was evicted without {}", pod.name, other.name)),
            );
        }
    }
    looks
}

/// A queued pod is owed room only if it is within its team's total, and no other of its team is queued
/// ahead of it.
pub(super) fn room_is_used(evidence: &Evidence) -> Looks {
    let (mut since, mut looks, mut born) = (BTreeMap::new(), Vec::new(), BTreeMap::new());
    for (latest, state) in states(evidence) {
        born.entry(&latest.name).or_insert(latest.revision);
        let is_owed = |pod: &&Pod| {
            let Some(team) = Member::of(&pod.tenant).filter(|_| pod.node.is_empty()) else {
                return false;
            };
            let rank = |it: &Pod| (-it.priority, born[&it.name]);
            let is_ahead = |it: &Pod| {
                it.is_gated
                    && it.tenant.starts_with(team.name)
                    && it.item != pod.item
                    && rank(it) < rank(pod)
            };
            let is_whole = state.pods().filter(|it| it.item == pod.item).count() == pod.gang_size;
            is_whole && !(pod.is_gated && state.pods().any(is_ahead)) && state.has_room(pod, team)
        };
        let owed = state.pods().filter(is_owed);
        since = owed
            .map(|pod| (&pod.name, since.get(&pod.name).copied().unwrap_or(latest.seen)))
            .collect();
        for (name, start) in &since {
            let waited = latest.seen.saturating_sub(*start);
            looks.push(unless(waited < PATIENCE, || {
                format!("{name} had room for {waited:?} at {}", latest.revision)
            }));
        }
    }
    looks
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::churn::{
        history::Container,
        task::{Role, Task},
    };

    fn version(name: &str, gib: u64, node: &str) -> Pod {
        let (tenant, task) =
            (name.split('/').next().unwrap(), Task::new("main", Role::Honest, gib << 10));
        Pod {
            name: name.into(),
            uid: name.into(),
            item: name.into(),
            tenant: tenant.into(),
            gang_size: 1,
            is_gated: node.is_empty(),
            node: node.into(),
            gpu: name.into(),
            containers: vec![Container { task, ..Container::default() }],
            ..Pod::default()
        }
    }

    /// Red holds the whole cohort, and gives blue's total back.
    fn faults(check: fn(&Evidence) -> Looks, spoil: impl FnOnce(&mut Vec<Pod>)) -> usize {
        let (victim, waiting) = (version("red/2", 15, "node-1"), version("blue/1", 9, ""));
        let mut history = vec![
            version("red/1", 9, "node-1"),
            victim.clone(),
            Pod { victims: vec![victim.uid.clone()], ..waiting.clone() },
            Pod { is_evicted: true, is_deleted: true, ..victim },
            waiting,
            version("blue/1", 9, "node-1"),
        ];
        spoil(&mut history);
        history.iter_mut().zip(1..).for_each(|(pod, revision)| pod.revision = revision);
        let looks = check(&Evidence { history, ..Evidence::default() });
        assert!(!looks.is_empty());
        looks.iter().flatten().count()
    }

    #[test]
    fn each_check_passes_a_sound_history_and_fails_a_spoiled_one() {
        for check in
            [hold, went_over_quota, evictions_are_owed, totals_were_taken_back, room_is_used]
        {
            assert_eq!(faults(check, |_| {}), 0);
        }
        assert_eq!(faults(hold, |all| all.swap(3, 5)), 1);
        assert_eq!(faults(evictions_are_owed, |all| all[2].victims.clear()), 1);
        assert_eq!(
            faults(evictions_are_owed, |all| all[2].containers[0].task.reserved = Bytes::gib(10)),
            1
        );
        assert_eq!(faults(evictions_are_owed, |all| drop(all.pop())), 1);
        assert_eq!(faults(room_is_used, |all| all[4].seen = PATIENCE), 1);
        let as_a_gang = |all: &mut Vec<Pod>| {
            [0, 1, 3].into_iter().for_each(|it| (all[it].item, all[it].gang_size) = ("g".into(), 2))
        };
        assert_eq!(faults(gangs_are_whole, as_a_gang), 2);
        for (has_place, follows, expected) in [(true, true, 0), (false, true, 1), (true, false, 1)]
        {
            let staggered = |all: &mut Vec<Pod>| {
                *all = vec![
                    Pod { has_place, ..version("red/2", 1, "") },
                    version("red/1", 1, "node-1"),
                ];
                all.extend(follows.then(|| version("red/2", 1, "node-1")));
                for pod in all {
                    (pod.item, pod.gang_size) = ("g".into(), 2);
                }
            };
            assert_eq!(faults(gangs_are_whole, staggered), expected);
        }
    }
}
