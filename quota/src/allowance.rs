//! On which GPUs the quotas have room for pods that are admitted together.

use gpuquota_size::Bytes;

use crate::{
    fleet::{Fleet, GpuKind},
    ledger::Ledger,
    pod::{Allowance, Pod},
    pool::{Charge, Kind, Reach, merged},
    quota::refusal,
};

/// In GiB. Where no node tells what a percentage will come to, it is charged for the largest of
/// these GPUs that its quotas have room for.
const UNKNOWN_GPUS: [u64; 15] = [512, 288, 192, 144, 96, 80, 64, 48, 40, 32, 24, 16, 12, 8, 4];

/// A queued pod, with what is worked out once for it.
pub(crate) struct Applicant<'a, P> {
    pub pod: &'a P,
    pub covering: Vec<usize>,
    /// Empty where none is known, and where its quotas do not care.
    pub kinds: Vec<GpuKind>,
    /// Its quotas bound a percentage, whose size therefore has to be bounded.
    pub needs_size: bool,
    /// From a claim or a nomination, which another allowance would not honour.
    pub fixed: Option<&'a Allowance>,
}

pub(crate) enum Shortage {
    /// A quota rules the pods out for this reason, whatever is free.
    Refused(String),
    /// The pools that stop them, and what they would be charged in all.
    Pools { short: Vec<usize>, charges: Vec<Charge> },
}

impl<P: Pod> Applicant<'_, P> {
    pub(crate) fn has_unknown_size(&self) -> bool {
        self.needs_size && self.kinds.is_empty()
    }

    /// Whether it might be given a GPU with this in its name. Nothing is known of nodes yet to come.
    fn may_want(&self, model: &str, fleet: &dyn Fleet<P>) -> bool {
        let named = &self.pod.standing().models;
        let is_named = named.is_empty()
            || named.iter().any(|part| part.contains(model) || model.contains(part));
        self.kinds.iter().any(|kind| kind.model.contains(model))
            || is_named && (self.kinds.is_empty() || !fleet.has_model(model))
    }

    fn has_gpus_within(&self, allowance: &Allowance) -> bool {
        let named = &self.pod.standing().models;
        self.fixed.is_some()
            || match self.kinds.as_slice() {
                [] => named.is_empty() || named.iter().any(|part| !allowance.avoids(part)),
                known => known.iter().any(|kind| kind.is_within(allowance)),
            }
    }
}

impl<'a, P: Pod> Ledger<'a, P> {
    pub(crate) fn applicant(&self, pod: &'a P) -> Applicant<'a, P> {
        let (covering, standing) = (self.covering(pod), pod.standing());
        let enforcing = || covering.iter().map(|&one| self.quota(one)).filter(|quota| !quota.audit);
        let needs_size = standing.request.percent > 0 && enforcing().next().is_some();
        let needs_kinds = needs_size || enforcing().any(|quota| !quota.models.is_empty());
        let claimed = self.claims(pod).first().map(|claim| &claim.allowance);
        Applicant {
            pod,
            kinds: if needs_kinds { self.fleet.kinds(pod) } else { Vec::new() },
            fixed: claimed.or(standing.nomination.as_deref()),
            covering,
            needs_size,
        }
    }

    /// The widest allowances that fit, or what the narrowest is short of.
    pub(crate) fn allow(
        &self,
        unit: &[Applicant<P>],
        reach: Reach,
    ) -> Result<Vec<Allowance>, Shortage> {
        let sizes = gpu_sizes(unit);
        // Being charged for GPUs that it is kept off would only waste the quota.
        let of_use = |size, reach| {
            let is_of_use = |(one, allowance): (&Applicant<P>, &Allowance)| {
                one.has_unknown_size()
                    || one.kinds.iter().any(|kind| kind.usable == size && kind.is_within(allowance))
            };
            let all = self.allow_up_to(Some(size), unit, reach).ok()?;
            unit.iter().zip(&all).any(is_of_use).then_some(all)
        };
        if let Some(all) = sizes.iter().rev().find_map(|&size| of_use(size, reach)) {
            return Ok(all);
        }
        let attainable = sizes.iter().find(|&&size| of_use(size, Reach::Empty).is_some());
        self.allow_up_to(attainable.or(sizes.first()).copied(), unit, reach)
    }

    fn allow_up_to(
        &self,
        gpu_size: Option<Bytes>,
        unit: &[Applicant<P>],
        reach: Reach,
    ) -> Result<Vec<Allowance>, Shortage> {
        let widest = |one| self.allowance(one, gpu_size, |model| one.may_want(model, self.fleet));
        let mut all: Vec<_> = unit.iter().map(widest).collect();
        if let Some(refusal) = self.refusal(unit, &all) {
            return Err(Shortage::Refused(refusal));
        }
        let measure = |all: &[Allowance], reach| {
            let charges = self.joint_charges(unit, all);
            let short = charges.iter().filter(|&&(pool, more)| self.pools[pool].stops(more, reach));
            (short.map(|(pool, _)| *pool).collect::<Vec<_>>(), charges)
        };
        let (mut short, mut charges) = measure(&all, reach);
        // First the models that could never hold it, for which it must not stand in line.
        for against in [Reach::Empty, reach] {
            if !short.iter().any(|&pool| matches!(self.pools[pool].kind, Kind::Model(_))) {
                break;
            }
            let full = measure(&all, against).0.into_iter();
            let full = full.filter_map(|pool| match self.pools[pool].kind {
                Kind::Model(model) => Some(&model.name),
                _ => None,
            });
            let (full, mut rest) = (Vec::from_iter(full), all.clone());
            for (_, allowance) in unit.iter().zip(&mut rest).filter(|(one, _)| one.fixed.is_none())
            {
                full.iter().for_each(|model| allowance.avoid(model));
            }
            if !full.is_empty() && unit.iter().zip(&rest).all(|(one, it)| one.has_gpus_within(it)) {
                ((short, charges), all) = (measure(&rest, reach), rest);
            }
        }
        if short.is_empty() { Ok(all) } else { Err(Shortage::Pools { short, charges }) }
    }

    /// It keeps the pod off each model that has a total, unless `is_wanted`.
    pub(crate) fn allowance(
        &self,
        applicant: &Applicant<P>,
        gpu_size: Option<Bytes>,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Allowance {
        applicant.fixed.cloned().unwrap_or_else(|| {
            let max_gpu_size = gpu_size.filter(|_| applicant.needs_size);
            let mut allowance = Allowance { max_gpu_size, ..Allowance::default() };
            let quotas = applicant.covering.iter().map(|&one| self.quota(one));
            let models = quotas.filter(|quota| !quota.audit).flat_map(|quota| &quota.models);
            models.filter(|model| !is_wanted(&model.name)).for_each(|it| allowance.avoid(&it.name));
            allowance
        })
    }

    pub(crate) fn refusal(
        &self,
        unit: &[Applicant<P>],
        allowances: &[Allowance],
    ) -> Option<String> {
        unit.iter().zip(allowances).find_map(|(one, allowance)| {
            let quotas: Vec<_> = one.covering.iter().map(|&index| self.quota(index)).collect();
            let request = one.pod.standing().request;
            refusal(&quotas, request.on(allowance.max_gpu_size.unwrap_or_default()))
        })
    }

    pub(crate) fn joint_charges(
        &self,
        unit: &[Applicant<P>],
        allowances: &[Allowance],
    ) -> Vec<Charge> {
        let each = unit.iter().zip(allowances);
        merged(each.flat_map(|(one, it)| self.charges(one.pod, &one.covering, it)).collect())
    }
}

/// The sizes of GPU that the pods could be charged for, the smallest first. Empty where none needs one.
fn gpu_sizes<P: Pod>(unit: &[Applicant<P>]) -> Vec<Bytes> {
    let of_one = |one: &Applicant<P>| -> Vec<_> {
        match one.kinds.as_slice() {
            [] => UNKNOWN_GPUS.map(Bytes::gib).into(),
            known => known.iter().map(|kind| kind.usable).collect(),
        }
    };
    let each: Vec<_> = unit.iter().filter(|one| one.needs_size).map(of_one).collect();
    let least = each.iter().filter_map(|sizes| sizes.iter().min()).max().copied();
    let mut sizes: Vec<_> =
        each.into_iter().flatten().filter(|&size| Some(size) >= least).collect();
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}
