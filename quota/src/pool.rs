//! One sum that admission bounds: a quota's total, its total for a model, or a cohort's.

use gpuquota_size::Bytes;

use crate::quota::{ModelTotal, Quota};

pub(crate) struct Pool<'a, P> {
    /// For a cohort, its first member.
    pub quota: &'a Quota,
    pub kind: Kind<'a>,
    pub reserved: Bytes,
    /// The part of that whose pods are leaving.
    pub leaving: Bytes,
    /// Kept for pods that others are evicted for, and for the missing members of running gangs.
    pub promised: Bytes,
    /// Kept for pods that have waited long on other quotas. In a cohort, it is kept for members
    /// that wait within their totals, and only from those that would go over theirs.
    pub kept: Bytes,
    /// The first pod that found too little free, and what it asked.
    pub first_in_line: Option<(&'a P, Bytes)>,
    pub behind_first: usize,
    /// A pod that would go over quota waits for its turn, and so do those behind it.
    pub is_deferred: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind<'a> {
    Total,
    Model(&'a ModelTotal),
    Cohort { total: Bytes },
}

/// How much of a pool a pod is measured against.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// What is free within each quota's own total.
    Own,
    /// That, and what is idle in its cohort.
    Cohort,
    /// The same, if no other pod existed.
    Empty,
}

/// An amount in the pool with this index.
pub(crate) type Charge = (usize, Bytes);

impl<'a, P> Pool<'a, P> {
    pub(crate) fn new(quota: &'a Quota, kind: Kind<'a>) -> Self {
        Self {
            quota,
            kind,
            reserved: Bytes::ZERO,
            leaving: Bytes::ZERO,
            promised: Bytes::ZERO,
            kept: Bytes::ZERO,
            first_in_line: None,
            behind_first: 0,
            is_deferred: false,
        }
    }

    /// `None` is no bound.
    pub(crate) fn bound(&self, reach: Reach) -> Option<Bytes> {
        match self.kind {
            Kind::Total if reach == Reach::Own => self.quota.bounds.total,
            Kind::Total => self.quota.reach(),
            Kind::Model(model) => Some(model.total),
            Kind::Cohort { total } => Some(total),
        }
    }

    pub(crate) fn is_cohort(&self) -> bool {
        matches!(self.kind, Kind::Cohort { .. })
    }

    /// Whether this is the total of a cohort's member.
    pub(crate) fn is_member(&self) -> bool {
        matches!(self.kind, Kind::Total) && self.quota.cohort.is_some()
    }

    pub(crate) fn fits(&self, more: Bytes, reach: Reach) -> bool {
        let kept = if self.is_cohort() && reach == Reach::Own { Bytes::ZERO } else { self.kept };
        let taken = match reach {
            Reach::Empty => Bytes::ZERO,
            _ => [self.reserved, self.promised, kept].into_iter().sum(),
        };
        self.bound(reach).is_none_or(|bound| taken.saturating_add(more) <= bound)
    }

    /// Whether a member could hold this much only by going over quota.
    pub(crate) fn is_beyond_own(&self, amount: Bytes) -> bool {
        self.is_member() && self.bound(Reach::Own).is_some_and(|own| amount > own)
    }

    /// The pod that one of this size may not pass. A pod that is larger than its quota's own total
    /// cannot take that total back, so it must not stand before those that can.
    pub(crate) fn ahead_of(&self, asked: Bytes) -> Option<&'a P> {
        let (pod, first) = self.first_in_line?;
        (self.is_beyond_own(asked) || !self.is_beyond_own(first)).then_some(pod)
    }

    /// Whether a pod must wait for it, or for those who were there first.
    pub(crate) fn stops(&self, more: Bytes, reach: Reach) -> bool {
        let has_line = reach != Reach::Empty && (self.ahead_of(more).is_some() || self.is_deferred);
        !self.quota.audit && (has_line || !self.fits(more, reach))
    }

    /// What must be evicted for `more` to fit, once the pods that are leaving have gone.
    pub(crate) fn shortfall(&self, more: Bytes, reach: Reach) -> Bytes {
        let owed = if self.is_cohort() && reach != Reach::Own { self.kept } else { Bytes::ZERO };
        let staying = self.reserved.saturating_sub(self.leaving);
        let needed: Bytes = [staying, self.promised, owed, more].into_iter().sum();
        let bound = self.bound(reach).filter(|_| !self.quota.audit);
        bound.map_or(Bytes::ZERO, |bound| needed.saturating_sub(bound))
    }
}

/// The amount in one pool.
pub(crate) fn amount(charges: &[Charge], pool: usize) -> Bytes {
    charges.iter().filter(|(index, _)| *index == pool).map(|(_, amount)| *amount).sum()
}

/// One charge for each pool, in the pools' order.
pub(crate) fn merged(mut charges: Vec<Charge>) -> Vec<Charge> {
    charges.sort_unstable();
    let sum = |same: &[Charge]| (same[0].0, same.iter().map(|(_, amount)| *amount).sum());
    charges.chunk_by(|a, b| a.0 == b.0).map(sum).collect()
}
