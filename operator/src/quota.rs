//! A quota of either kind as the operator reads it.

use std::collections::BTreeSet;

use gpuquota_crds::{
    ClusterGpuMemoryQuota, GpuMemoryQuota,
    cluster_quota::{ClusterQuotaSpec, ClusterQuotaStatus},
    quota::{Mode, Preemption, QuotaSpec},
    selector::LabelSelector,
    size::Size,
};
use gpuquota_daemon::{api::Collection, list::Pager, watch::Key};
use gpuquota_quota::{Bounds, Claim, ModelTotal, Quota, Scope, Selector};
use gpuquota_size::Bytes;
use kube::{Client, Resource, api::ListParams};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use sha2::{Digest, Sha256};

use crate::subset::Metadata;

/// A quota with its parts unparsed, so that one bad object cannot fail a whole list.
#[derive(Deserialize)]
pub(crate) struct StoredQuota {
    metadata: Metadata,
    #[serde(default)]
    spec: Value,
    status: Option<Box<RawValue>>,
}

#[derive(Clone, Debug)]
pub(crate) struct QuotaObject {
    /// A cluster quota's has an empty namespace.
    pub key: Key,
    pub uid: String,
    pub resource_version: String,
    pub generation: Option<i64>,
    /// That of a `GpuMemoryQuota` has no `over_quota`.
    pub status: ClusterQuotaStatus,
    pub quota: Quota,
}

type Read = fn(StoredQuota) -> QuotaObject;

/// The collection that holds the quota with this key.
pub(crate) fn collection(client: &Client, key: &Key) -> Collection {
    match key.namespace.as_str() {
        "" => Collection::of::<ClusterGpuMemoryQuota>(client, None),
        namespace => Collection::of::<GpuMemoryQuota>(client, Some(namespace)),
    }
}

/// The quotas of a namespace, or of all, as they are now and not as a cache has them.
pub(crate) async fn list(
    client: &Client,
    namespace: Option<&str>,
    read: Read,
) -> kube::Result<Vec<QuotaObject>> {
    read_all(&Collection::of::<GpuMemoryQuota>(client, namespace), read).await
}

/// The same for cluster quotas. Under the CRDs and rights of 0.2.0 there are none.
pub(crate) async fn list_cluster_wide(
    client: &Client,
    read: Read,
) -> kube::Result<Vec<QuotaObject>> {
    match read_all(&Collection::of::<ClusterGpuMemoryQuota>(client, None), read).await {
        Err(kube::Error::Api(status)) if status.is_not_found() || status.is_forbidden() => {
            let served =
                client.list_api_group_resources(&ClusterGpuMemoryQuota::api_version(&())).await?;
            match served.resources.iter().any(|one| one.kind == ClusterGpuMemoryQuota::kind(&())) {
                true => Err(kube::Error::Api(status)),
                false => Ok(Vec::new()),
            }
        }
        listed => listed,
    }
}

async fn read_all(collection: &Collection, read: Read) -> kube::Result<Vec<QuotaObject>> {
    let (mut pager, mut quotas) = (Pager::new(collection, ListParams::default()), Vec::new());
    while let Some(stored) = pager.next().await? {
        quotas.push(read(stored));
    }
    Ok(quotas)
}

/// The same for the same quotas with the same specs.
pub(crate) fn fingerprint<'a>(quotas: impl IntoIterator<Item = &'a QuotaObject>) -> String {
    let versions =
        quotas.into_iter().map(|quota| format!("{} {};", quota.uid, quota.generation.unwrap_or(0)));
    let sorted: BTreeSet<_> = versions.collect();
    format!("{:.16x}", Sha256::digest(String::from_iter(sorted)))
}

impl StoredQuota {
    pub(crate) fn without_status(self) -> QuotaObject {
        Self { status: None, ..self }.whole()
    }

    pub(crate) fn whole(self) -> QuotaObject {
        let Self { metadata, spec, status } = self;
        let status = status.and_then(|json| serde_json::from_slice(json.get().as_bytes()).ok());
        let status: ClusterQuotaStatus = status.unwrap_or_default();
        let claims = status.quota.admitting.iter().cloned().map(|it| {
            let (version, allowance) = (it.resource_version, it.allowed.into());
            (it.uid, Claim { version, allowance, is_for_cohort: it.for_cohort })
        });
        let (namespace, name) =
            (metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default());
        let scope = match namespace.as_str() {
            "" => Scope::Cluster(
                LabelSelector::deserialize(&spec["namespaceSelector"])
                    .ok()
                    .as_ref()
                    .map(Selector::from),
            ),
            own => Scope::Namespace(own.into()),
        };
        let mut quota =
            Quota { name: name.clone(), scope, claims: claims.collect(), ..Quota::default() };
        quota.fault = read_spec(&mut quota, spec).err();
        QuotaObject {
            key: Key { namespace, name },
            uid: metadata.uid.unwrap_or_default(),
            resource_version: metadata.resource_version.unwrap_or_default(),
            generation: metadata.generation,
            status,
            quota,
        }
    }
}

/// The selectors are read first, so that a bad size stops only the pods that the quota selects.
/// The cohort is read last, so that such a quota lends nothing.
fn read_spec(quota: &mut Quota, spec: Value) -> Result<(), String> {
    let spec = match quota.is_cluster_wide() {
        true => ClusterQuotaSpec::deserialize(spec),
        false => QuotaSpec::deserialize(spec)
            .map(|quota| ClusterQuotaSpec { quota, ..Default::default() }),
    };
    let ClusterQuotaSpec { quota: spec, cohort, over_quota_limit, .. } =
        spec.map_err(|error| format!("spec: {error}"))?;
    quota.selector = spec.selector.as_ref().map(Selector::from).unwrap_or_default();
    quota.audit = spec.mode == Mode::Audit;
    let optional =
        |field, stated: Option<Size>| stated.map(|stated| size(field, &stated)).transpose();
    let per_pod = spec.per_pod.unwrap_or_default();
    let models = spec.models.iter().enumerate().map(|(index, model)| {
        let total = size(&format!("models[{index}].total"), &model.total)?;
        Ok(ModelTotal { name: model.name.to_lowercase(), total })
    });
    quota.models = models.collect::<Result<_, String>>()?;
    quota.bounds = Bounds {
        total: optional("total", spec.total)?,
        over_quota_limit: optional("overQuotaLimit", over_quota_limit)?,
        default: optional("perContainer.default", spec.per_container.unwrap_or_default().default)?,
        max: optional("perPod.max", per_pod.max)?,
        max_limit: optional("perPod.maxLimit", per_pod.max_limit)?,
        allow_exclusive: spec.allow_exclusive,
    };
    quota.preempts = spec.preemption == Preemption::LowerPriority;
    let idle_timeout = spec.idle_timeout.as_deref().map(humantime::parse_duration).transpose();
    quota.idle_timeout = idle_timeout.map_err(|error| format!("spec.idleTimeout: {error}"))?;
    quota.cohort = cohort.filter(|_| quota.bounds.total.is_some());
    Ok(())
}

fn size(field: &str, size: &Size) -> Result<Bytes, String> {
    size.bytes().map_err(|error| format!("spec.{field}: {error}"))
}
