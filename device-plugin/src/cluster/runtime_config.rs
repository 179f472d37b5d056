//! What an administrator can change with no restart: the node's labels, and whether anything is killed.

use std::{cell::Cell, sync::Arc, time::Duration};

use gpuquota_crds::names::{MODE_LABEL, REPORT_ONLY_MODE, STOP_KILLS};
use gpuquota_daemon::watch::{self, Key, WatchHandler};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{Api, Client, runtime::watcher};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::service::Service;

const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct RuntimeConfig {
    /// `None` until the node has been read.
    node_uid: tokio::sync::watch::Sender<Option<String>>,
    container_runtime: Mutex<String>,
}

struct Handler<'a> {
    config: &'a RuntimeConfig,
    service: &'a Arc<Service>,
    has_stop_kills: Cell<bool>,
}

impl RuntimeConfig {
    pub(super) async fn watch(&self, service: &Arc<Service>, client: Client) {
        let named =
            |name: &str| watcher::Config::default().fields(&format!("metadata.name={name}"));
        let handler = Handler { config: self, service, has_stop_kills: false.into() };
        let config_maps = Api::namespaced(client.clone(), &service.config.namespace);
        tokio::join!(
            watch::watch::<Node>(Api::all(client), named(&service.config.node_name), &handler),
            watch::watch::<ConfigMap>(config_maps, named(STOP_KILLS), &handler),
        );
    }

    /// Waits a moment for the node's labels. A restart must not wait for the API server.
    pub(crate) async fn await_first_read(&self) {
        let _ = timeout(FIRST_READ_TIMEOUT, self.node_uid()).await;
    }

    /// Such as `containerd://2.1.4`. Waits until the node has been read.
    pub(super) async fn container_runtime(&self) -> String {
        self.node_uid().await;
        self.container_runtime.lock().clone()
    }

    /// Waits until the node has been read.
    pub(super) async fn node_uid(&self) -> String {
        let mut uid = self.node_uid.subscribe();
        uid.wait_for(Option::is_some).await.ok().and_then(|uid| uid.clone()).unwrap_or_default()
    }
}

impl WatchHandler<Node> for Handler<'_> {
    fn update(&self, _: &Key, node: Node) -> bool {
        let labels = node.metadata.labels.unwrap_or_default();
        let report_only = labels.get(MODE_LABEL).is_some_and(|mode| mode == REPORT_ONLY_MODE);
        self.service.set_node(labels, report_only);
        let info = node.status.and_then(|status| status.node_info).unwrap_or_default();
        *self.config.container_runtime.lock() = info.container_runtime_version;
        self.config.node_uid.send_replace(Some(node.metadata.uid.unwrap_or_default()));
        true
    }

    fn remove(&self, _: &Key) {}

    fn synced(&self) {}
}

impl WatchHandler<ConfigMap> for Handler<'_> {
    fn update(&self, _: &Key, _: ConfigMap) -> bool {
        self.has_stop_kills.set(true);
        self.service.set_kills_stopped(true);
        true
    }

    fn remove(&self, _: &Key) {
        self.has_stop_kills.set(false);
        self.service.set_kills_stopped(false);
    }

    /// It may have been deleted while no agent ran.
    fn synced(&self) {
        self.service.set_kills_stopped(self.has_stop_kills.get());
    }
}
