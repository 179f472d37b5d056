//! Who holds what in each pool, while a plan is being made.

use std::collections::{BTreeMap, HashMap};

use gpuquota_size::Bytes;

use crate::{
    fleet::Fleet,
    pod::{Allowance, Labels, Pod, Stage},
    pool::{Charge, Kind, Pool},
    quota::{Claim, Quota},
    usage::Usage,
};

/// Quotas are named by their index in `usages`.
pub(crate) struct Ledger<'a, P> {
    pub fleet: &'a dyn Fleet<P>,
    pub usages: Vec<Usage<'a, P>>,
    pub pools: Vec<Pool<'a, P>>,
    /// For each quota, the pool of its total. Those of its models follow it.
    pub totals: Vec<usize>,
    /// For each quota, its cohort's pool.
    pub cohorts: Vec<Option<usize>>,
    by_namespace: HashMap<&'a str, Vec<usize>>,
}

impl<'a, P: Pod> Ledger<'a, P> {
    pub(crate) fn new(
        quotas: &[&'a Quota],
        namespaces: &[(&'a str, &Labels)],
        fleet: &'a dyn Fleet<P>,
    ) -> Self {
        let (mut pools, mut totals) = (Vec::new(), Vec::new());
        for &quota in quotas {
            totals.push(pools.len());
            pools.push(Pool::new(quota, Kind::Total));
            pools.extend(quota.models.iter().map(|model| Pool::new(quota, Kind::Model(model))));
        }
        // Audit mode bounds nothing, so its members neither lend to the others nor take from them.
        let mut by_name = BTreeMap::new();
        let mut join = |quota: &'a Quota| {
            let (name, own) = quota.cohort.as_ref().zip(quota.bounds.total)?;
            let index = *by_name.entry((name, quota.audit)).or_insert_with(|| {
                pools.push(Pool::new(quota, Kind::Cohort { total: Bytes::ZERO }));
                pools.len() - 1
            });
            if let Kind::Cohort { total } = &mut pools[index].kind {
                *total = total.saturating_add(own);
            }
            Some(index)
        };
        let cohorts = quotas.iter().map(|quota| join(quota)).collect();
        let spanning = |&(name, labels): &(&'a str, &Labels)| {
            (name, (0..quotas.len()).filter(|&one| quotas[one].spans(name, labels)).collect())
        };
        Self {
            fleet,
            usages: quotas.iter().copied().map(Usage::new).collect(),
            by_namespace: namespaces.iter().map(spanning).collect(),
            pools,
            totals,
            cohorts,
        }
    }

    pub(crate) fn quota(&self, index: usize) -> &'a Quota {
        self.usages[index].quota
    }

    fn spanning(&self, pod: &P) -> impl Iterator<Item = usize> {
        self.by_namespace.get(pod.standing().namespace.as_str()).into_iter().flatten().copied()
    }

    /// The quotas that a queued pod must fit.
    pub(crate) fn covering(&self, pod: &P) -> Vec<usize> {
        self.spanning(pod).filter(|&one| self.quota(one).selects(&pod.standing().labels)).collect()
    }

    /// The quotas in which an admitted pod counts.
    pub(crate) fn counting(&self, pod: &P) -> Vec<usize> {
        self.spanning(pod).filter(|&one| self.usages[one].counts(pod)).collect()
    }

    /// The claims on a queued pod, in any quota.
    pub(crate) fn claims(&self, pod: &P) -> Vec<&'a Claim> {
        self.usages.iter().filter_map(|usage| usage.quota.claim(pod)).collect()
    }

    /// What the pod is charged. A percentage counts at its most until the agent has said what it came to.
    pub(crate) fn size(&self, pod: &P, allowance: &Allowance) -> Bytes {
        let request = pod.standing().request;
        if request.percent == 0 {
            return request.reservation;
        }
        self.fleet.seating(pod).map(|seating| seating.reserved).unwrap_or_else(|| {
            let largest = || self.fleet.kinds(pod).into_iter().map(|kind| kind.usable).max();
            request.on(allowance.max_gpu_size.or_else(largest).unwrap_or_default()).reservation
        })
    }

    /// Until it has its GPUs, the pod counts under every model that it might get.
    pub(crate) fn charges(&self, pod: &P, quotas: &[usize], allowance: &Allowance) -> Vec<Charge> {
        let size = self.size(pod, allowance);
        let has_models = quotas.iter().any(|&one| !self.quota(one).models.is_empty());
        let seating = has_models.then(|| self.fleet.seating(pod)).flatten();
        let may_be_on = |model: &str| match &seating {
            Some(seating) => seating.models.iter().any(|name| name.contains(model)),
            None => {
                !allowance.avoids(model)
                    && !pod.standing().avoided_models.iter().any(|part| model.contains(part))
            }
        };
        let pools = quotas.iter().flat_map(|&one| {
            let models = (self.totals[one] + 1..).zip(&self.quota(one).models);
            let models = models.filter(|(_, model)| may_be_on(&model.name)).map(|(pool, _)| pool);
            [self.totals[one]].into_iter().chain(models).chain(self.cohorts[one])
        });
        pools.map(|pool| (pool, size)).collect()
    }

    /// What an admitted pod holds.
    pub(crate) fn held(&self, pod: &P) -> Vec<Charge> {
        self.charges(pod, &self.counting(pod), &pod.standing().allowance)
    }

    /// Changes one figure of each pool by its charge.
    pub(crate) fn add(
        &mut self,
        charges: &[Charge],
        figure: for<'p> fn(&'p mut Pool<'a, P>) -> &'p mut Bytes,
    ) {
        for &(pool, amount) in charges {
            let figure = figure(&mut self.pools[pool]);
            *figure = figure.saturating_add(amount);
        }
    }

    /// Enters a pod as the snapshot has it.
    pub(crate) fn enter(&mut self, pod: &'a P) {
        match pod.standing().stage {
            Stage::Admitted => {
                let charges = self.held(pod);
                self.add(&charges, |pool| &mut pool.reserved);
                if self.fleet.is_leaving(pod) {
                    self.add(&charges, |pool| &mut pool.leaving);
                }
                self.counting(pod).into_iter().for_each(|one| self.usages[one].holders.push(pod));
            }
            Stage::Succeeded | Stage::Ended => {
                self.counting(pod).into_iter().for_each(|one| self.usages[one].ended.push(pod));
            }
            Stage::Gated { .. } | Stage::Requeued => self.hold_claimed(pod, &[]),
        }
    }

    /// A claimed pod counts as admitted, since another leader may be about to admit it.
    pub(crate) fn hold_claimed(&mut self, pod: &'a P, except: &[usize]) {
        for (quota, allowance) in self.claimed_in(pod) {
            if !except.contains(&quota) {
                self.hold(pod, quota, allowance);
            }
        }
    }

    /// Undoes `hold_claimed`, so that the pod can be measured against the rest.
    pub(crate) fn release_claimed(&mut self, pod: &'a P) {
        for (quota, allowance) in self.claimed_in(pod) {
            for (pool, amount) in self.charges(pod, &[quota], allowance) {
                self.pools[pool].reserved = self.pools[pool].reserved.saturating_sub(amount);
            }
            let usage = &mut self.usages[quota];
            usage.holders.retain(|other| !std::ptr::eq(*other, pod));
            usage.claims.retain(|(other, _)| !std::ptr::eq(*other, pod));
        }
    }

    /// A quota's own claim stands, whatever another's says: its leader may have all that it needs.
    fn claimed_in(&self, pod: &P) -> Vec<(usize, &'a Allowance)> {
        let Some(&any) = self.claims(pod).first() else { return Vec::new() };
        let claimed = |index| {
            let quota = self.quota(index);
            let own = quota.claim(pod).filter(|claim| !claim.is_for_cohort);
            let claim = own.or(quota.selects(&pod.standing().labels).then_some(any))?;
            Some((index, &claim.allowance))
        };
        self.spanning(pod).filter_map(claimed).collect()
    }

    /// Counts a queued pod in one quota, which then needs a claim for it.
    pub(crate) fn hold(&mut self, pod: &'a P, quota: usize, allowance: &Allowance) {
        self.add(&self.charges(pod, &[quota], allowance), |pool| &mut pool.reserved);
        let (version, allowance) = (pod.version().into(), allowance.clone());
        self.usages[quota].holders.push(pod);
        self.usages[quota].claims.push((pod, Claim { version, allowance, is_for_cohort: false }));
    }

    /// The members of the cohort that has this pool.
    pub(crate) fn members(&self, cohort: usize) -> impl Iterator<Item = usize> {
        (0..self.usages.len()).filter(move |&one| self.cohorts[one] == Some(cohort))
    }

    /// Fills in the usages' sums, and the claims that a cohort needs.
    pub(crate) fn close(&mut self) {
        for (usage, &total) in self.usages.iter_mut().zip(&self.totals) {
            usage.reserved = self.pools[total].reserved;
            let models = &self.pools[total + 1..][..usage.quota.models.len()];
            usage.reserved_by_model = models.iter().map(|pool| pool.reserved).collect();
        }
        for cohort in 0..self.pools.len() {
            if self.pools[cohort].is_cohort() {
                self.share_claims(&self.members(cohort).collect::<Vec<_>>());
            }
        }
    }

    /// While a member is over quota, what any of them may admit depends on all the others. So each
    /// claim must then be swapped into all of them.
    fn share_claims(&mut self, members: &[usize]) {
        let is_over = members.iter().any(|&one| self.usages[one].over_quota() > Bytes::ZERO);
        let all: Vec<_> = members.iter().flat_map(|&one| self.usages[one].claims.clone()).collect();
        for &member in members {
            let usage = &mut self.usages[member];
            for (pod, claim) in &all {
                let is_listed = usage.claims.iter().any(|(other, _)| std::ptr::eq(*other, *pod));
                if !is_listed && (is_over || usage.quota.claim(*pod).is_some()) {
                    usage.claims.push((pod, Claim { is_for_cohort: true, ..claim.clone() }));
                }
            }
        }
    }
}
