//! Reads the inventory from the API server when a pod needs it.
//!
//! A watch would bring each replica every change of usage, also where nothing is translated.
//! GPUs seldom change, so a list that is kept for a while costs far less.

use std::{sync::Arc, time::Duration};

use gpuquota_crds::{GpuNode, node::GpuReport};
use gpuquota_daemon::{
    api::Collection,
    errors::brief,
    list::{PAGE_SIZE, Pager},
};
use k8s_openapi::api::core::v1::Node;
use kube::{Client, api::ListParams, core::PartialObjectMeta};
use serde::Deserialize;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use super::inventory::Inventory;
use crate::subset::{Metadata, MetadataOnly};

const KEPT_FOR: Duration = Duration::from_secs(15);
const AT_HAND_FOR: Duration = Duration::from_mins(10);
const TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct InventoryCache {
    client: Client,
    latest: Arc<Mutex<Option<Cached>>>,
}

struct Cached {
    taken: Instant,
    inventory: Arc<Inventory>,
}

/// A `GpuNode` without its containers, which are most of it.
#[derive(Deserialize)]
struct NodeGpus {
    metadata: Metadata,
    #[serde(default)]
    status: Gpus,
}

#[derive(Default, Deserialize)]
struct Gpus {
    #[serde(default)]
    gpus: Vec<GpuReport>,
}

impl InventoryCache {
    pub(crate) fn new(client: &Client) -> Self {
        Self { client: client.clone(), latest: Arc::default() }
    }

    /// An older one, if there is one and it is not being replaced. It costs no request.
    pub(crate) fn at_hand(&self) -> Option<Arc<Inventory>> {
        let latest = self.latest.try_lock().ok()?;
        Some(
            latest
                .as_ref()
                .filter(|cached| cached.taken.elapsed() < AT_HAND_FOR)?
                .inventory
                .clone(),
        )
    }

    /// Requests that arrive while it is being read wait for that one reading.
    pub(crate) async fn recent(&self) -> Result<Arc<Inventory>, String> {
        let mut latest = self.latest.clone().lock_owned().await;
        if let Some(cached) = latest.as_ref().filter(|cached| cached.taken.elapsed() < KEPT_FOR) {
            return Ok(cached.inventory.clone());
        }
        let client = self.client.clone();
        // A task of its own, so that a reading slower than the webhook's timeout serves the retry.
        let reading = tokio::spawn(async move {
            *latest = None;
            let inventory = Arc::new(timeout(TIMEOUT, read(&client)).await??);
            *latest = Some(Cached { taken: Instant::now(), inventory: inventory.clone() });
            anyhow::Ok(inventory)
        });
        reading.await.unwrap_or_else(|panic| Err(panic.into())).map_err(|error| {
            format!("the GPUs' sizes cannot be read; try again: {}", brief(&*error))
        })
    }
}

async fn read(client: &Client) -> kube::Result<Inventory> {
    let mut inventory = Inventory::default();
    let params = || ListParams::default().limit(PAGE_SIZE);
    let reports = Collection::of::<GpuNode>(client, None);
    let mut pager = Pager::new(&reports, params());
    while let Some(NodeGpus { metadata, status }) = pager.next().await? {
        inventory.add_node(&metadata.name.unwrap_or_default(), status.gpus);
    }
    let nodes = Collection::of::<PartialObjectMeta<Node>>(client, None);
    let mut pager = Pager::new(&nodes, params());
    while let Some(MetadataOnly { metadata }) = pager.next().await? {
        inventory
            .label_node(&metadata.name.unwrap_or_default(), &metadata.labels.unwrap_or_default());
    }
    Ok(inventory)
}
