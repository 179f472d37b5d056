//! Notices an agent that has stopped renewing its Lease, and says so in its `GpuNode`.
//!
//! The rest follows from that condition, and the agent's next report overwrites it.

use gpuquota_crds::{GpuNode, condition::NewCondition, names::AGENT_UNREACHABLE};
use gpuquota_daemon::api::{Collection, found};
use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::{
    Resource,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tracing::warn;

use crate::{
    subset::MetadataOnly,
    term::{HEARTBEAT_TIMEOUT, Term},
};

pub(super) async fn reconcile(term: &Term, namespace: &str, node: String) -> kube::Result<()> {
    let is_news = !term.cache.nodes.is_silent(&node);
    let Some(last) = is_news.then(|| term.heartbeats.missed(&node)).flatten() else {
        return Ok(());
    };
    // It may be our watch that is silent, or the API server that has been away.
    let lease =
        Collection::of::<Lease>(&term.client, Some(namespace)).find::<MetadataOnly>(&node).await;
    let version = lease.map(|lease| lease.and_then(|lease| lease.metadata.resource_version));
    if version.as_ref().ok() != Some(&last.lease_version) {
        term.heartbeats.record(&node, version.unwrap_or(last.lease_version));
        return Ok(());
    }
    let message = format!(
        "the agent has sent no heartbeat for over {} s, so this status is out of date and the node \
         takes no new GPU pods; see the agent's pod in {namespace}",
        HEARTBEAT_TIMEOUT.as_secs()
    );
    let ready = NewCondition::new("Ready", None, AGENT_UNREACHABLE, message);
    let patch = json!({
        "apiVersion": GpuNode::api_version(&()),
        "kind": GpuNode::kind(&()),
        "status": {"conditions": [ready.dated(&[], None, Timestamp::now())]},
    });
    let params = PatchParams::apply("gpuquota-operator").force();
    let nodes = Collection::of::<GpuNode>(&term.client, None);
    if found(nodes.patch_status(&node, &params, Patch::Apply(patch)).await)?.is_some() {
        warn!(node, "the node's agent has stopped reporting");
    }
    Ok(())
}
