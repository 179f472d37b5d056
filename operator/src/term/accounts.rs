//! For each quota, the version up to which the cache is known to hold every pod that it has admitted.
//!
//! Only for such a version may an admission be decided from the cache.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use gpuquota_daemon::watch::Key;
use gpuquota_quota::Pod;

use crate::{
    cache::{Cache, is_older},
    pod::GpuPod,
    quota::QuotaObject,
};

#[derive(Default)]
pub(crate) struct Accounts(RefCell<HashMap<Key, String>>);

impl Accounts {
    /// Whether each pod that these versions have admitted or claimed shows as such in the cache.
    pub(crate) fn cover(&self, quotas: &[Rc<QuotaObject>]) -> bool {
        quotas.iter().all(|one| self.0.borrow().get(&one.key) == Some(&one.resource_version))
    }

    /// Notes whether that is so. `holders` were read from the API server after the quota, and
    /// `is_current` says whether the cache has the labels that were read for a namespace.
    pub(crate) fn check(
        &self,
        cache: &Cache,
        object: &QuotaObject,
        holders: &[&GpuPod],
        is_current: impl Fn(&str) -> bool,
    ) {
        let shows = |holder: &&GpuPod| {
            cache.namespaces.pod(&holder.key).is_some_and(|cached| {
                let is_settled = !cached.is_queued() && !cached.may_be_requeued();
                let is_newer = is_older(&holder.resource_version, &cached.resource_version);
                cached.standing.uid == holder.standing.uid
                    && (is_settled
                        || cached.resource_version == holder.resource_version
                        || is_newer && !cached.is_queued())
            }) && (!object.quota.is_cluster_wide() || is_current(&holder.key.namespace))
        };
        match holders.iter().all(shows) {
            true => drop(
                self.0.borrow_mut().insert(object.key.clone(), object.resource_version.clone()),
            ),
            false => self.forget(&object.key),
        }
    }

    /// Follows a swap of ours, which admitted nothing that we do not know of.
    pub(crate) fn advance(&self, quota: &Key, from: &str, to: &str) {
        if let Some(version) = self.0.borrow_mut().get_mut(quota).filter(|version| *version == from)
        {
            *version = to.into();
        }
    }

    pub(crate) fn forget(&self, quota: &Key) {
        self.0.borrow_mut().remove(quota);
    }
}
