//! Reads the cluster quotas that span a namespace, afresh for every pod.

use std::sync::Arc;

use gpuquota_daemon::api::Collection;
use k8s_openapi::api::core::v1::Namespace;
use kube::Client;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    quota::{self, QuotaObject, StoredQuota},
    subset::MetadataOnly,
};

/// The latest list, and when it was begun.
#[derive(Default)]
pub(super) struct ClusterQuotas(Mutex<Option<(Instant, Arc<[QuotaObject]>)>>);

impl ClusterQuotas {
    pub(super) async fn spanning(
        &self,
        client: &Client,
        namespace: &str,
    ) -> kube::Result<Vec<QuotaObject>> {
        let all = self.all(client).await?;
        if all.is_empty() {
            return Ok(Vec::new());
        }
        let MetadataOnly { metadata } =
            Collection::of::<Namespace>(client, None).get(namespace).await?.read()?;
        let labels = metadata.labels.unwrap_or_default();
        Ok(all.iter().filter(|one| one.quota.spans(namespace, &labels)).cloned().collect())
    }

    /// Requests that arrive during one list share the next, which is as fresh as their own would be.
    async fn all(&self, client: &Client) -> kube::Result<Arc<[QuotaObject]>> {
        let (asked, mut latest) = (Instant::now(), self.0.lock().await);
        if let Some((_, all)) = latest.as_ref().filter(|(begun, _)| *begun > asked) {
            return Ok(all.clone());
        }
        let begun = Instant::now();
        let all = quota::list_cluster_wide(client, StoredQuota::without_status).await?;
        Ok(latest.insert((begun, all.into())).1.clone())
    }
}
