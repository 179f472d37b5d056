//! What pods are told of their quotas. It names no pod of another namespace.

use gpuquota_size::Bytes;

use crate::{
    ledger::Ledger,
    pod::{Allowance, Pod},
    pool::{Charge, Kind, Pool, Reach, amount, merged},
    verdict::{Verdict, Wait},
};

/// How many pods behind the first are told its name and what is free. Both change with every
/// admission, so the rest get a message that stays true, and a long queue costs no more writes.
const NEAR_THE_FRONT: usize = 4;

impl<P: Pod> Pool<'_, P> {
    /// The quota, the size asked and what is free, not counting `held` as taken.
    fn sizes(&self, asked: Bytes, held: Bytes) -> String {
        let asker = match self.kind {
            Kind::Total => format!("{}: asked {asked}", self.quota),
            Kind::Model(model) => {
                format!("{}, for the model {}: asked {asked}", self.quota, model.name)
            }
            Kind::Cohort { .. } => format!("cohort {}: asked {asked}", self.cohort()),
        };
        let Some(total) = self.bound(Reach::Own) else { return format!("{asker}, with no total") };
        let free = total.saturating_sub(self.reserved.saturating_sub(held));
        format!("{asker}, free {free} of {total}")
    }

    fn cohort(&self) -> &str {
        self.quota.cohort.as_deref().unwrap_or_default()
    }

    pub(crate) fn describe(&self, asked: Bytes, held: Bytes) -> String {
        let (sizes, kept) = (self.sizes(asked, held), self.kept.saturating_add(self.promised));
        match self.bound(Reach::Own).is_some() && kept > Bytes::ZERO {
            true => format!("{sizes}, of which {kept} is kept for pods that have waited longer"),
            false => sizes,
        }
    }

    /// For pods that would not fit if it were empty.
    pub(crate) fn objection(&self, asked: Bytes) -> String {
        let bound = self.bound(Reach::Empty).unwrap_or_default();
        match self.kind {
            Kind::Total => format!(
                "{}: its gang asked {asked}, above the {bound} that it may hold",
                self.quota
            ),
            Kind::Model(model) => model.objection(self.quota, asked),
            Kind::Cohort { .. } => {
                format!(
                    "cohort {}: asked {asked}, above the sum of its members' totals, {bound}",
                    self.cohort()
                )
            }
        }
    }

    /// Puts the pod behind the first in line, if there is one.
    pub(crate) fn line_up(&mut self, pod: &P, asked: Bytes) -> Option<(Wait, String)> {
        let first = self.ahead_of(asked)?.standing();
        self.behind_first += 1;
        Some(if self.behind_first > NEAR_THE_FRONT {
            let quota = self.quota;
            let message =
                format!("{quota}: asked {asked}, behind more than {NEAR_THE_FRONT} other pods");
            (Wait::BehindPod(None), message)
        } else if first.namespace == pod.standing().namespace {
            let message = format!("{}, behind pod {}", self.sizes(asked, Bytes::ZERO), first.name);
            (Wait::BehindPod(Some(first.name.clone())), message)
        } else {
            let sizes = self.sizes(asked, Bytes::ZERO);
            (Wait::BehindPod(None), format!("{sizes}, behind a pod of another namespace"))
        })
    }
}

impl<P: Pod> Ledger<'_, P> {
    /// For pods that are first in line for `pool`.
    pub(crate) fn shortage(&self, pool: usize, charges: &[Charge]) -> (Wait, String) {
        let describe = |pool: usize| self.pools[pool].describe(amount(charges, pool), Bytes::ZERO);
        let is_charged = |&member: &usize| amount(charges, member) > Bytes::ZERO;
        let Some(member) = self.members(pool).map(|one| self.totals[one]).find(is_charged) else {
            let limit = self.pools[pool].quota.bounds.over_quota_limit;
            let limit = limit.filter(|_| self.pools[pool].is_member());
            let more = limit.map(|most| format!(", and at most {most} over quota"));
            return (Wait::QuotaFull, describe(pool) + &more.unwrap_or_default());
        };
        let (own, cohort) = (describe(member), self.pools[pool].cohort());
        match self.pools[member].fits(amount(charges, member), Reach::Own) {
            true => (
                Wait::CohortFull,
                format!("{own}, but other members of cohort {cohort} are over quota and use it"),
            ),
            false => {
                (Wait::QuotaFull, format!("{own}, and cohort {cohort} has too little unused quota"))
            }
        }
    }

    /// Names the oldest pod that holds room in this one's quotas and has found no node. It may never.
    pub(crate) fn stuck_holder(&self, waiting: &P) -> Option<String> {
        let holders = self.covering(waiting).into_iter().flat_map(|one| &self.usages[one].holders);
        let stuck = holders.map(|pod| pod.standing()).filter(|pod| pod.is_unschedulable);
        let oldest = stuck.min_by_key(|pod| (pod.created, &pod.name))?;
        let name = match oldest.namespace == waiting.standing().namespace {
            true => format!("pod {}", oldest.name),
            false => "a pod of another namespace".into(),
        };
        Some(format!("; {name} holds some of it and has found no node"))
    }

    /// For a pod that counts in these quotas, already or in a moment.
    pub(crate) fn admitted(
        &self,
        pod: &P,
        quotas: &[usize],
        allowance: &Allowance,
        is_held: bool,
    ) -> Verdict {
        let size = self.size(pod, allowance);
        let (held, more) = if is_held { (size, Bytes::ZERO) } else { (Bytes::ZERO, size) };
        let describe = |&quota: &usize| {
            let total = &self.pools[self.totals[quota]];
            let sizes = total.describe(size, held);
            match total.is_member() && !total.fits(more, Reach::Own) {
                true => format!(
                    "{sizes}, so it runs over quota until another member of cohort {} needs the memory",
                    total.cohort()
                ),
                false => sizes,
            }
        };
        let would_have = |&index: &usize| {
            let request = pod.standing().request.on(allowance.max_gpu_size.unwrap_or_default());
            let quota = Some(self.quota(index)).filter(|quota| quota.audit)?;
            if let Some(objection) = quota.objection(request) {
                return Some(format!("would have been refused by {objection}"));
            }
            let pools = merged(self.charges(pod, &[index], allowance)).into_iter();
            let full = pools
                .map(|(pool, _)| &self.pools[pool])
                .find(|it| !it.fits(more, Reach::Cohort))?;
            let effect =
                if matches!(full.kind, Kind::Model(_)) { "kept off a model" } else { "queued" };
            Some(format!("would have been {effect} by {}", full.describe(size, held)))
        };
        let mut parts: Vec<_> = quotas.iter().map(describe).collect();
        if quotas.is_empty() {
            let asked = match pod.standing().request.percent {
                0 => size.to_string(),
                percent => format!("{percent}% of a GPU"),
            };
            parts.push(format!("asked {asked}; no quota selects this pod"));
        }
        parts.extend(allowance.max_gpu_size.map(|most| format!("it may use GPUs of up to {most}")));
        if !allowance.avoided_models.is_empty() {
            parts
                .push(format!("it may not use the models {}", allowance.avoided_models.join(", ")));
        }
        let audit = quotas.iter().filter_map(would_have).collect();
        Verdict::Admitted { has_quota: !quotas.is_empty(), message: parts.join("; "), audit }
    }
}
