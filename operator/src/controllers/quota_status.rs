//! Writes quotas' status by compare-and-swap.

use gpuquota_daemon::watch::Key;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use crate::{
    handlers,
    quota::{self, StoredQuota},
    term::{QuotaUpdate, Term},
};

/// Writes, within the budget, a status that no admission waits for.
pub(super) async fn reconcile(term: &Term, key: Key) -> kube::Result<()> {
    let is_terminating = term.cache.teams.is_terminating(&key.namespace);
    if is_terminating || !term.quota_updates.borrow().contains_key(&key) {
        term.quota_updates.borrow_mut().remove(&key);
        return Ok(());
    }
    term.budget.spend().await;
    // Taken only now, since the wait for the budget may have been long.
    let Some(update) = term.quota_updates.borrow_mut().remove(&key) else { return Ok(()) };
    match write(term, &key, &update).await {
        // The watch will show the change, and a new plan will follow.
        Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => Ok(()),
        Err(error) => {
            term.quota_updates.borrow_mut().entry(key).or_insert(update);
            Err(error)
        }
        Ok(()) => Ok(()),
    }
}

pub(super) async fn write(term: &Term, key: &Key, update: &QuotaUpdate) -> kube::Result<()> {
    let QuotaUpdate { resource_version, status } = update;
    let mut patch = json!({"metadata": {"resourceVersion": resource_version}, "status": status});
    // A merge patch keeps what it leaves out, so a list that is absent is sent as null.
    for list in ["admitting", "models"] {
        patch["status"][list] = patch["status"][list].take();
    }
    let quotas = quota::collection(&term.client, key);
    let answer = quotas.patch_status(&key.name, &PatchParams::default(), Patch::Merge(patch));
    let written = answer.await?.read::<StoredQuota>()?.whole();
    term.accounts.advance(key, resource_version, &written.resource_version);
    handlers::wrote_quota(term, written);
    Ok(())
}
