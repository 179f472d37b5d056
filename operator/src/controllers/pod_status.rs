//! Writes pods' conditions and events, within the budget for status writes.

use gpuquota_daemon::{api::Collection, errors::brief, watch::Key};
use gpuquota_quota::Pod as _;
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tracing::warn;

use crate::{handlers, pod_status::dated, term::Term};

pub(super) async fn reconcile(term: &Term, key: Key) -> kube::Result<()> {
    if term.pod_update(&key).is_some_and(|(_, update)| update.budgeted) {
        term.budget.spend().await;
    }
    // Asked again, since the wait for the budget may have been long.
    let Some((pod, update)) = term.pod_update(&key) else { return Ok(()) };

    let now = Timestamp::now();
    let conditions: Vec<_> =
        update.conditions.into_iter().map(|one| dated(one, &pod, now)).collect();
    let mut patch =
        json!({"metadata": {"uid": pod.standing.uid}, "status": {"conditions": conditions}});
    if pod.is_queued() {
        // Never mark as queued a pod that has been admitted meanwhile.
        patch["metadata"]["resourceVersion"] = json!(pod.resource_version);
    }
    let pods = Collection::of::<Pod>(&term.client, Some(&key.namespace));
    match pods.patch_status(&key.name, &PatchParams::default(), Patch::Strategic(patch)).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(()),
        written => handlers::wrote_pod(term, written?.read()?),
    }
    for event in update.events {
        if update.budgeted {
            term.budget.spend().await;
        }
        if let Err(error) = term.publish(&event, &pod).await {
            warn!(?key, error = brief(&error), "could not record an event");
        }
    }
    Ok(())
}
