//! The node's `GpuNode` object.

use std::{cell::RefCell, sync::Arc};

use gpuquota_crds::{
    GpuNode,
    node::{NodeSpec, NodeStatus},
};
use gpuquota_daemon::watch::{self, Key, WatchHandler};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, Resource,
    api::{ObjectMeta, Patch, PatchParams},
    core::DeserializeGuard,
    runtime::watcher,
};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::SetOnce;

use crate::service::Service;

pub(super) const FIELD_MANAGER: &str = "gpuquota-agent";

/// The answer to a write, without the report that it repeats.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = GpuNode)]
struct Written {
    metadata: ObjectMeta,
}

pub(super) struct Publisher<'a> {
    client: Client,
    service: &'a Arc<Service>,
    /// `None` while the object does not exist.
    published: RefCell<Option<Arc<NodeStatus>>>,
    synced: SetOnce<()>,
}

impl<'a> Publisher<'a> {
    pub(super) fn new(client: Client, service: &'a Arc<Service>) -> Self {
        Self { client, service, published: RefCell::default(), synced: SetOnce::new() }
    }

    fn node(&self) -> &str {
        &self.service.config.node_name
    }

    /// Watches the object, for its cordons, and so that a status that is deleted or edited is put right.
    pub(super) async fn watch(&self) {
        let config = watcher::Config::default().fields(&format!("metadata.name={}", self.node()));
        watch::watch(Api::all(self.client.clone()), config, self).await;
    }

    /// What the API server has, once that is known.
    pub(super) async fn published(&self) -> Arc<NodeStatus> {
        self.synced.wait().await;
        self.published.borrow().clone().unwrap_or_default()
    }

    pub(super) async fn publish(&self, status: Arc<NodeStatus>) -> kube::Result<()> {
        let api = Api::<Written>::all(self.client.clone());
        let params = PatchParams::apply(FIELD_MANAGER).force();
        let mut object = GpuNode::new(self.node(), NodeSpec::default());
        if self.published.borrow().is_none() {
            let node = Api::<Node>::all(self.client.clone()).get_metadata(self.node()).await?;
            object.metadata.owner_references = node.owner_ref(&()).map(|owner| vec![owner]);
            api.patch(self.node(), &params, &Patch::Apply(&object)).await?;
        }
        let patch = json!({"apiVersion": GpuNode::api_version(&()), "kind": GpuNode::kind(&()), "status": *status});
        api.patch_status(self.node(), &params, &Patch::Apply(patch)).await?;
        self.published.replace(Some(status));
        Ok(())
    }
}

impl WatchHandler<DeserializeGuard<GpuNode>> for Publisher<'_> {
    fn update(&self, _: &Key, node: DeserializeGuard<GpuNode>) -> bool {
        let status = node.0.ok().and_then(|node| {
            self.service.set_spec(node.spec);
            node.status
        });
        let status = status.unwrap_or_default();
        self.published.replace(Some(Arc::new(status)));
        true
    }

    fn remove(&self, _: &Key) {
        self.service.set_spec(NodeSpec::default());
        self.published.take();
    }

    fn synced(&self) {
        // Later lists find it set already.
        let _ = self.synced.set(());
    }
}
