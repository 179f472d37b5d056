//! What one quota holds once a plan has been carried out.

use gpuquota_size::Bytes;

use crate::{
    pod::Pod,
    quota::{Claim, Quota},
};

pub struct Usage<'a, P> {
    pub quota: &'a Quota,
    pub holders: Vec<&'a P>,
    /// Their last usage still counts towards the peak.
    pub ended: Vec<&'a P>,
    /// The queued pods that need a claim in the quota.
    pub claims: Vec<(&'a P, Claim)>,
    pub reserved: Bytes,
    /// In the order of the quota's models.
    pub reserved_by_model: Vec<Bytes>,
    pub queued: usize,
}

impl<'a, P: Pod> Usage<'a, P> {
    pub(crate) fn new(quota: &'a Quota) -> Self {
        Self {
            quota,
            holders: Vec::new(),
            ended: Vec::new(),
            claims: Vec::new(),
            reserved: Bytes::ZERO,
            reserved_by_model: Vec::new(),
            queued: 0,
        }
    }

    /// What it holds above its total.
    pub fn over_quota(&self) -> Bytes {
        self.quota.bounds.total.map_or(Bytes::ZERO, |total| self.reserved.saturating_sub(total))
    }

    /// Whether it has every claim that it needs.
    pub fn is_recorded(&self) -> bool {
        self.claims.iter().all(|(pod, claim)| self.quota.claim(*pod) == Some(claim))
    }

    pub(crate) fn counts(&self, pod: &P) -> bool {
        self.quota.counts(pod.standing())
    }
}
