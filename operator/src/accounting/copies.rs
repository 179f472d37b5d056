//! What follows from the records: each namespace's own copies, the metrics, and the end of old ones.

use std::collections::HashMap;

use gpuquota_crds::accounting::{
    ClusterGpuUsageRecord, GpuUsageRecord, KEPT_MONTHS, MONTH_LABEL, Month, day_of,
};
use gpuquota_daemon::{
    api::{Collection, found},
    errors::brief,
    list::Pager,
};
use kube::{
    Resource,
    api::{DeleteParams, ListParams, Patch, PatchParams},
    core::PartialObjectMeta,
};
use serde_json::json;
use tracing::warn;

use crate::{metrics::MonthToDate, subset::MetadataOnly, term::Term};

/// On a copy: the resource version of the record that it was made from.
const SOURCE: &str = "gpuquota.io/source-version";

pub(super) async fn update(term: &Term) -> kube::Result<MonthToDate> {
    let this_month = Month::of(day_of(term.now()));
    let oldest = this_month.before(KEPT_MONTHS);
    let mut copied = HashMap::new();
    for copy in expire::<GpuUsageRecord>(term, oldest).await? {
        copied.extend(copy.source.map(|version| ((copy.namespace, copy.name), version)));
    }
    let records = Collection::of::<ClusterGpuUsageRecord>(&term.client, None);
    for listed in expire::<ClusterGpuUsageRecord>(term, oldest).await? {
        let Some((namespace, month)) = listed.name.split_once('.') else { continue };
        let info = term.cache.teams.namespace(namespace).filter(|it| !it.is_terminating);
        // An earlier namespace of the same name may have been another team's.
        let Some(first_day) = info.map(|it| day_of(it.created.unwrap_or_default())) else {
            continue;
        };
        let is_current =
            copied.get(&(Some(namespace.into()), month.into())) == listed.version.as_ref();
        if listed.month >= Month::of(first_day) && !is_current {
            let Some(record) = records.find(&listed.name).await? else { continue };
            // Whatever refuses one namespace's copy must not keep the others from theirs.
            if let Err(error) =
                copy(term, record, |day| listed.month.day(day) >= Some(first_day)).await
            {
                warn!(namespace, error = brief(&error), "cannot write a GpuUsageRecord");
            }
        }
    }

    let of_month = ListParams::default().labels(&format!("{MONTH_LABEL}={this_month}"));
    let (mut pager, mut totals) = (Pager::new(&records, of_month), MonthToDate::new());
    while let Some(ClusterGpuUsageRecord { spec, .. }) = pager.next().await? {
        for series in spec.series {
            let labels = [spec.namespace.clone(), series.key.model, series.key.quotas.join(",")];
            *totals.entry(labels).or_default() += series.days.sum();
        }
    }
    Ok(totals)
}

struct Listed {
    namespace: Option<String>,
    name: String,
    month: Month,
    version: Option<String>,
    source: Option<String>,
}

/// Deletes those from before `oldest`, and gives the rest.
async fn expire<K: Resource<DynamicType = ()>>(
    term: &Term,
    oldest: Month,
) -> kube::Result<Vec<Listed>> {
    let all = Collection::of::<PartialObjectMeta<K>>(&term.client, None);
    // From the API server's cache, since a stale answer only delays a copy.
    let (mut pager, mut listed) = (Pager::new(&all, ListParams::default().match_any()), Vec::new());
    while let Some(MetadataOnly { metadata }) = pager.next().await? {
        let month = metadata.labels.and_then(|labels| labels.get(MONTH_LABEL)?.parse().ok());
        let source = metadata.annotations.and_then(|mut all| all.remove(SOURCE));
        let (namespace, version) = (metadata.namespace, metadata.resource_version);
        let both = metadata.name.zip(month);
        listed.extend(both.map(|(name, month)| Listed { namespace, name, month, version, source }));
    }
    for old in listed.extract_if(.., |one| one.month < oldest) {
        term.budget.spend().await;
        let own = Collection::of::<K>(&term.client, old.namespace.as_deref());
        found(own.delete(&old.name, &DeleteParams::default()).await)?;
    }
    Ok(listed)
}

async fn copy(
    term: &Term,
    record: ClusterGpuUsageRecord,
    is_own: impl Fn(i8) -> bool,
) -> kube::Result<()> {
    let ClusterGpuUsageRecord { metadata, mut spec } = record;
    spec.gaps.retain(|&day| is_own(day));
    spec.series.retain_mut(|series| {
        series.days.0.retain(|&day, _| is_own(day));
        !series.days.0.is_empty()
    });
    let copy = json!({
        "apiVersion": GpuUsageRecord::api_version(&()),
        "kind": GpuUsageRecord::kind(&()),
        "metadata": {
            "name": spec.month,
            "labels": metadata.labels,
            "annotations": {SOURCE: metadata.resource_version},
        },
        "spec": spec,
    });
    term.budget.spend().await;
    let copies = Collection::of::<GpuUsageRecord>(&term.client, Some(&spec.namespace));
    let params = PatchParams::apply("gpuquota-operator").force();
    copies.patch(&spec.month, &params, Patch::Apply(copy)).await.map(drop)
}
