//! Whom a waiting pod may have evicted, and how much of each quota that must free.
//!
//! Nobody evicts in a loop. A pod goes either for one of higher priority, or because it is over
//! quota. A pod that is over quota, as that one's replacement will be, evicts only within its own quota.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use gpuquota_size::Bytes;

use crate::{
    allowance::Applicant,
    fleet::Fleet,
    gang::Gangs,
    ledger::Ledger,
    pod::{Allowance, Pod, Stage},
    pool::{Charge, Reach, amount},
    quota::Quota,
};

/// Pods that wait together, and that room might be made for. All are queued, or all are admitted.
pub struct Demand<'a, P> {
    pub pods: Vec<&'a P>,
    /// They go no further until GPUs are kept for them, even if nobody need be evicted.
    pub needs_place: bool,
    /// They are queued for no other reason, and their quota is kept until the planner has answered.
    pub awaits_only_gpus: bool,
}

/// One way to make room for a demand.
pub struct Way<'a, P> {
    /// For each of its pods.
    pub allowances: Vec<Allowance>,
    /// What the victims must free in each of the pools that are too full.
    pub shortfalls: Vec<Bytes>,
    /// Those that its quotas let it evict. Only their going counts towards the shortfalls.
    pub evictable: Vec<Evictable<'a, P>>,
    /// The pods of lower priority that it may also evict for their GPUs. `None` is all of them.
    pub outranked: Option<Vec<&'a P>>,
    /// Its own quotas' pods that are over quota. Where they may be evicted, they go first.
    pub over_quota: Vec<&'a P>,
}

pub struct Evictable<'a, P> {
    pub pod: &'a P,
    /// In the order of the shortfalls.
    pub frees: Vec<Bytes>,
    /// The member that takes its total back, if the pod is over quota.
    pub reclaimed_by: Option<&'a Quota>,
}

impl<'a, P: Pod> Demand<'a, P> {
    pub(crate) fn new(pods: Vec<&'a P>, needs_place: bool) -> Self {
        Self { pods, needs_place, awaits_only_gpus: false }
    }

    /// That of its least member.
    pub fn priority(&self) -> i32 {
        self.pods.iter().map(|pod| pod.standing().priority).min().unwrap_or_default()
    }

    pub fn is_queued(&self) -> bool {
        self.pods[0].is_queued()
    }

    fn may_preempt(&self) -> bool {
        self.pods.iter().all(|pod| pod.standing().may_preempt)
    }
}

/// Whole gangs that have yet to be given GPUs, and other pods that their scheduler could not place.
pub(crate) fn of_admitted<'a, P: Pod>(
    pods: &[&'a P],
    gangs: &Gangs<'a, P>,
    fleet: &dyn Fleet<P>,
) -> Vec<Demand<'a, P>> {
    let has_no_nomination = |pod: &P| pod.standing().nomination.is_none();
    let whole = gangs.values().filter(|gang| gang.missing() == 0 || gang.is_running());
    let founders = whole.filter(|gang| gang.unplaced().any(has_no_nomination)).filter_map(|gang| {
        let ours = gang.unplaced().all(|pod| pod.standing().has_our_scheduler);
        ours.then(|| Demand::new(gang.unplaced().collect(), true))
    });
    let alone = pods.iter().copied().filter(|&pod| {
        let standing = pod.standing();
        let is_founder = standing.gang.is_some() && standing.provisional_since.is_some();
        standing.stage == Stage::Admitted
            && standing.is_unschedulable
            && !is_founder
            && has_no_nomination(pod)
            && !fleet.is_leaving(pod)
    });
    founders.chain(alone.map(|pod| Demand::new(vec![pod], false))).collect()
}

impl<'a, P: Pod> Ledger<'a, P> {
    pub(crate) fn ways(&self, demand: &Demand<'a, P>) -> Vec<Way<'a, P>> {
        if !demand.is_queued() {
            let quotas: BTreeSet<_> =
                demand.pods.iter().flat_map(|pod| self.counting(pod)).collect();
            let is_among = |over: &'a P| demand.pods.iter().any(|pod| std::ptr::eq(*pod, over));
            let is_over =
                self.memberships(&quotas).any(|one| self.over_quota(one).into_iter().any(is_among));
            let allowances = demand.pods.iter().map(|pod| pod.standing().allowance.clone());
            let reach = if is_over { Reach::Cohort } else { Reach::Own };
            return Vec::from_iter(self.way(demand, &quotas, allowances.collect(), &[], reach));
        }
        let unit: Vec<_> = demand
            .pods
            .iter()
            .map(|pod| Applicant { fixed: None, ..self.applicant(pod) })
            .collect();
        let quotas: BTreeSet<_> = unit.iter().flat_map(|one| one.covering.clone()).collect();
        let over_quota = self.memberships(&quotas).next().map(|_| Reach::Cohort);
        let mut ways = Vec::new();
        for allowances in self.allowances_by_kind(&unit) {
            let charges = self.joint_charges(&unit, &allowances);
            let reaches = [Reach::Own].into_iter().chain(over_quota);
            ways.extend(
                reaches
                    .filter_map(|it| self.way(demand, &quotas, allowances.clone(), &charges, it)),
            );
        }
        ways
    }

    /// What the pods are charged depends on the GPUs that they get, so each kind is a way of its own.
    fn allowances_by_kind(&self, unit: &[Applicant<P>]) -> Vec<Vec<Allowance>> {
        let kinds: BTreeSet<_> = unit.iter().flat_map(|one| &one.kinds).map(Some).collect();
        let mut all = Vec::new();
        for kind in if kinds.is_empty() { [None].into() } else { kinds } {
            let is_wanted = |model: &str| kind.is_some_and(|kind| kind.model.contains(model));
            let each =
                unit.iter().map(|one| self.allowance(one, kind.map(|it| it.usable), is_wanted));
            let each: Vec<_> = each.collect();
            let is_sized = !unit.iter().any(Applicant::has_unknown_size);
            if is_sized && self.refusal(unit, &each).is_none() && !all.contains(&each) {
                all.push(each);
            }
        }
        all
    }

    /// `None` where evicting all that it may would not free enough.
    fn way(
        &self,
        demand: &Demand<'a, P>,
        quotas: &BTreeSet<usize>,
        allowances: Vec<Allowance>,
        charges: &[Charge],
        reach: Reach,
    ) -> Option<Way<'a, P>> {
        let shortfall = |&(pool, more): &Charge| (pool, self.pools[pool].shortfall(more, reach));
        let short: Vec<_> =
            charges.iter().map(shortfall).filter(|(_, it)| *it > Bytes::ZERO).collect();
        let priority = demand.priority();
        let lesser =
            |quota| self.staying(quota).filter(move |pod| pod.standing().priority < priority);
        let is_in_reach = |pod: &&P| {
            reach == Reach::Own
                || self.memberships(quotas).all(|own| self.counting(pod).contains(&own))
        };

        let mut evictable = BTreeMap::new();
        for &quota in quotas.iter().filter(|_| demand.may_preempt()) {
            if demand.is_queued() && self.quota(quota).preempts && !self.quota(quota).audit {
                for pod in lesser(quota).filter(is_in_reach) {
                    evictable.entry(&pod.standing().uid).or_insert((pod, None));
                }
            }
            if let Some(cohort) =
                self.cohorts[quota].filter(|_| reach == Reach::Own && !self.quota(quota).audit)
            {
                let peers = self.members(cohort).filter(|peer| !quotas.contains(peer));
                for pod in peers.flat_map(|peer| self.over_quota(peer)) {
                    evictable.insert(&pod.standing().uid, (pod, Some(self.quota(quota))));
                }
            }
        }
        let evictable: Vec<_> = (evictable.into_values())
            .map(|(pod, reclaimed_by)| {
                let held = if short.is_empty() { Vec::new() } else { self.held(pod) };
                let frees = short.iter().map(|&(pool, _)| amount(&held, pool)).collect();
                Evictable { pod, frees, reclaimed_by }
            })
            .collect();
        let shortfalls: Vec<_> = short.into_iter().map(|(_, missing)| missing).collect();
        let freed = |index: usize| evictable.iter().map(|one| one.frees[index]).sum::<Bytes>();
        if shortfalls.iter().enumerate().any(|(index, &missing)| freed(index) < missing) {
            return None;
        }
        // Another scheduler preempts for its own pods.
        let outranks =
            demand.may_preempt() && demand.pods.iter().all(|pod| pod.standing().has_our_scheduler);
        let outranked = match self.memberships(quotas).next() {
            _ if !outranks => Some(Vec::new()),
            Some(own) if reach != Reach::Own => Some(lesser(own).filter(is_in_reach).collect()),
            _ => None,
        };
        let over_quota = self.memberships(quotas).flat_map(|own| self.over_quota(own)).collect();
        Some(Way { allowances, shortfalls, evictable, outranked, over_quota })
    }

    /// Those of these quotas that enforce and are members of a cohort.
    fn memberships(&self, quotas: &BTreeSet<usize>) -> impl Iterator<Item = usize> {
        quotas.iter().copied().filter(|&one| self.cohorts[one].is_some() && !self.quota(one).audit)
    }

    fn staying(&self, quota: usize) -> impl Iterator<Item = &'a P> {
        let holders = self.usages[quota].holders.iter().copied();
        holders.filter(|pod| !pod.is_queued() && !self.fleet.is_leaving(pod))
    }

    /// A quota's total goes to its pods by priority and then by age. From the first that it does not
    /// cover, the rest are over quota. A gang counts as one pod.
    fn over_quota(&self, quota: usize) -> Vec<&'a P> {
        let usage = &self.usages[quota];
        let Some(total) = usage.quota.bounds.total.filter(|&total| usage.reserved > total) else {
            return Vec::new();
        };
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for pod in self.staying(quota) {
            let standing = pod.standing();
            groups.entry(standing.gang_key().unwrap_or(("", &standing.uid))).or_default().push(pod);
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_cached_key(|pods| {
            let rank = |pod: &&'a P| {
                (Reverse(pod.standing().priority), pod.standing().created, &pod.standing().name)
            };
            pods.iter().map(rank).min()
        });
        let mut held = Bytes::ZERO;
        let is_covered = |pods: &Vec<&P>| {
            let sizes = pods.iter().map(|pod| self.size(pod, &pod.standing().allowance));
            held = held.saturating_add(sizes.sum());
            held <= total
        };
        groups.into_iter().skip_while(is_covered).flatten().collect()
    }
}
