//! What the planner is asked, and what it answers.

use std::{cmp::Reverse, collections::HashSet, time::SystemTime};

use gpuquota_placement::{Placement, Request};
use gpuquota_size::Bytes;

use crate::node::Compute;

/// Pods that must all be admitted and placed.
#[derive(Clone, Debug, Default)]
pub struct Problem<'a> {
    pub members: Vec<Member<'a>>,
    /// What the victims must free of each quota that is too full.
    pub shortfalls: Vec<Bytes>,
    pub candidates: Vec<Candidate<'a>>,
    /// How many evictions each disruption budget allows.
    pub budgets: Vec<usize>,
    /// kube-scheduler will preempt pods with no GPU memory whose priority is below this.
    pub outranks: Option<i32>,
    /// For each topology key, each node's value of it.
    pub topologies: Vec<Vec<Option<&'a str>>>,
}

#[derive(Clone, Debug)]
pub struct Member<'a> {
    pub request: Request,
    pub compute: Compute,
    /// For each node, whether the pod may run there.
    pub nodes: &'a [bool],
    /// The topologies in which it may not share a value with another member that lists them.
    pub apart_in: Vec<usize>,
}

/// A pod that may be evicted, or all of a gang.
#[derive(Clone, Debug)]
pub struct Candidate<'a> {
    /// Each pod's UID, and its node if it has one.
    pub pods: Vec<(&'a str, Option<usize>)>,
    pub is_over_quota: bool,
    pub priority: i32,
    pub created: SystemTime,
    /// In the order of the shortfalls. Empty frees nothing.
    pub frees: Vec<Bytes>,
    /// The budget that each of its guarded pods would spend.
    pub budgets: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// Positions among the candidates.
    pub victims: Vec<usize>,
    /// For each member, its node and its GPUs there.
    pub places: Vec<(usize, Placement)>,
    pub harm: Harm,
}

/// Orders sets of victims, by the most important of them, their number of pods, and the oldest.
pub type Harm = (Option<Rank>, usize, Option<Reverse<SystemTime>>);

/// Pods that are over quota go before all others.
pub type Rank = (bool, i32);

impl Candidate<'_> {
    pub(crate) fn rank(&self) -> Rank {
        (!self.is_over_quota, self.priority)
    }

    pub(crate) fn frees(&self, shortfall: usize) -> Bytes {
        self.frees.get(shortfall).copied().unwrap_or_default()
    }
}

impl Problem<'_> {
    pub(crate) fn harm(&self, victims: &[usize]) -> Harm {
        let all = || victims.iter().map(|&one| &self.candidates[one]);
        (
            all().map(Candidate::rank).max(),
            all().map(|one| one.pods.len()).sum(),
            all().map(|one| Reverse(one.created)).max(),
        )
    }

    pub(crate) fn is_affordable<'v>(&self, victims: impl IntoIterator<Item = &'v usize>) -> bool {
        let mut spent: Vec<_> =
            victims.into_iter().flat_map(|&one| &self.candidates[one].budgets).copied().collect();
        spent.sort_unstable();
        spent.chunk_by(usize::eq).all(|same| same.len() <= self.budgets[same[0]])
    }

    /// For each node, whether the member may go there. `placed` has each node's members so far.
    pub(crate) fn open_to(&self, member: usize, placed: &[Vec<usize>]) -> Vec<bool> {
        let mut open = self.members[member].nodes.to_vec();
        for key in &self.members[member].apart_in {
            let repels =
                |all: &Vec<usize>| all.iter().any(|&it| self.members[it].apart_in.contains(key));
            let values = &self.topologies[*key];
            let taken: HashSet<_> = values
                .iter()
                .zip(placed)
                .filter_map(|(it, all)| it.filter(|_| repels(all)))
                .collect();
            for (open, value) in open.iter_mut().zip(values) {
                *open &= value.is_none_or(|value| !taken.contains(value));
            }
        }
        open
    }

    /// What is still missing of each shortfall.
    pub(crate) fn missing(&self, victims: &[usize]) -> Vec<Bytes> {
        let freed = |index| victims.iter().map(|&one| self.candidates[one].frees(index)).sum();
        self.shortfalls
            .iter()
            .enumerate()
            .map(|(index, all)| all.saturating_sub(freed(index)))
            .collect()
    }
}
