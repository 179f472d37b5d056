//! What gpuquota records on a pod. The chart's admission policy keeps tenants from editing it.
//!
//! Each fact is an annotation of its own, because that policy's language cannot parse JSON.

use std::collections::BTreeMap;

pub use gpuquota_placement::Choice;
use gpuquota_quota::Allowance;
use gpuquota_size::Bytes;
use k8s_openapi::jiff::Timestamp;

pub const RECORD_PREFIX: &str = "record.gpuquota.io/";
const VERSION: &str = "record.gpuquota.io/version";
pub const MAX_LIMIT: &str = "record.gpuquota.io/max-limit";
const QUOTAS: &str = "record.gpuquota.io/quotas";
const CLUSTER_QUOTAS: &str = "record.gpuquota.io/cluster-quotas";
const MAX_GPU_SIZE: &str = "record.gpuquota.io/max-gpu-size";
const AVOID_MODEL: &str = "record.gpuquota.io/avoid-model";
const PROVISIONAL: &str = "record.gpuquota.io/provisional-since";
const REQUEUED: &str = "record.gpuquota.io/requeued";
/// Which quotas the namespace had as the pod was created. It goes with the gate.
pub const QUOTAS_SEEN: &str = "record.gpuquota.io/quotas-seen";
const REVOKED: &str = "record.gpuquota.io/revoked";
pub const GPUS: &str = "record.gpuquota.io/gpus";
const RETRIED: &str = "record.gpuquota.io/retried";

/// Annotations to set. `None` removes one.
pub type Changes = BTreeMap<&'static str, Option<String>>;

/// On what terms a pod was admitted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Terms {
    /// The names of the quotas of its namespace that admitted it.
    pub quotas: Vec<String>,
    pub cluster_quotas: Vec<String>,
    /// Their bound on the sum of its limits.
    pub max_limit: Option<Bytes>,
    pub allowance: Allowance,
    /// Set where it must let go of its quota unless it gets a node in time.
    pub provisional_since: Option<Timestamp>,
}

/// The webhook's record. `max_limit` bounds the sum of the pod's limits; `None` is no bound.
pub fn at_creation(max_limit: Option<Bytes>) -> BTreeMap<String, String> {
    let max_limit = max_limit.map(|size| (MAX_LIMIT.into(), size.to_string()));
    [(VERSION.into(), "1".into())].into_iter().chain(max_limit).collect()
}

/// What is set as the gate is removed. Nothing is left of quotas that have gone since creation.
pub fn at_admission(terms: &Terms) -> Changes {
    let list = |names: &[String]| (!names.is_empty()).then(|| names.join(","));
    BTreeMap::from([
        (VERSION, Some("1".into())),
        (MAX_LIMIT, terms.max_limit.map(|size| size.to_string())),
        (QUOTAS, list(&terms.quotas)),
        (CLUSTER_QUOTAS, list(&terms.cluster_quotas)),
        (MAX_GPU_SIZE, terms.allowance.max_gpu_size.map(|size| size.to_string())),
        (AVOID_MODEL, list(&terms.allowance.avoided_models)),
        (PROVISIONAL, terms.provisional_since.map(|time| time.to_string())),
        (QUOTAS_SEEN, None),
        (REQUEUED, None),
    ])
}

/// What `at_admission` wrote. A GPU size that cannot be read allows no GPU.
pub fn terms(annotations: &BTreeMap<String, String>) -> Terms {
    let list = |key| {
        annotations.get(key).into_iter().flat_map(|it| it.split(',')).map(Into::into).collect()
    };
    let size = |key| annotations.get(key).map(|size| size.parse().unwrap_or_default());
    Terms {
        quotas: list(QUOTAS),
        cluster_quotas: list(CLUSTER_QUOTAS),
        max_limit: size(MAX_LIMIT),
        allowance: Allowance {
            max_gpu_size: size(MAX_GPU_SIZE),
            avoided_models: list(AVOID_MODEL),
        },
        provisional_since: annotations.get(PROVISIONAL).and_then(|time| time.parse().ok()),
    }
}

/// Sends a pod that is past the gate back to the queue. Its limits stay bounded meanwhile.
pub fn at_requeue() -> Changes {
    let mut changes = at_admission(&Terms::default());
    changes.remove(MAX_LIMIT);
    changes.insert(REQUEUED, Some("true".into()));
    changes
}

pub fn is_requeued(annotations: &BTreeMap<String, String>) -> bool {
    annotations.contains_key(REQUEUED)
}

/// Whether a pod's limits may add up to this. One that the webhook never saw may not borrow.
pub fn allows(annotations: &BTreeMap<String, String>, limits: Bytes) -> bool {
    let within = |most: &String| most.parse::<Bytes>().is_ok_and(|most| limits <= most);
    annotations.contains_key(VERSION) && annotations.get(MAX_LIMIT).is_none_or(within)
}

/// Changes a pod and nothing about it, so that a claim on that version of it can never be used.
pub fn at_revocation(resource_version: &str) -> BTreeMap<String, String> {
    [(REVOKED.into(), resource_version.into())].into()
}

/// The extender's choice, as `main=GPU-a,GPU-b;sidecar=GPU-a`.
pub fn at_binding(choice: &Choice) -> BTreeMap<String, String> {
    let parts = choice.iter().map(|(container, gpus)| format!("{container}={}", gpus.join(",")));
    [(GPUS.into(), parts.collect::<Vec<_>>().join(";"))].into()
}

/// What the extender chose for a pod with these annotations. Empty where another scheduler bound it.
pub fn choice(annotations: &BTreeMap<String, String>) -> Choice {
    annotations.get(GPUS).map(|text| parse_choice(text)).unwrap_or_default()
}

/// The value of [`GPUS`].
pub fn parse_choice(text: &str) -> Choice {
    (text.split(';'))
        .filter_map(|part| part.split_once('='))
        .map(|(container, gpus)| (container.into(), gpus.split(',').map(Into::into).collect()))
        .collect()
}

/// Changes a pending pod and nothing about it, so that the scheduler tries it again.
pub fn at_retry(resource_version: &str) -> BTreeMap<String, String> {
    [(RETRIED.into(), resource_version.into())].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Running pods carry these, so a change here needs a new version and a migration.
    #[test]
    fn version_1_is_written_and_read_as_released() {
        let stored = [
            ("record.gpuquota.io/max-limit", "32Gi"),
            ("record.gpuquota.io/quotas", "all,team-a"),
            ("record.gpuquota.io/cluster-quotas", "vision"),
            ("record.gpuquota.io/max-gpu-size", "16Gi"),
            ("record.gpuquota.io/avoid-model", "a100,h100"),
            ("record.gpuquota.io/provisional-since", "2027-01-02T10:00:00Z"),
            ("record.gpuquota.io/version", "1"),
        ];
        let stored = BTreeMap::from(stored.map(|(key, value)| (key.to_owned(), value.to_owned())));
        let read = terms(&stored);
        let written: BTreeMap<_, _> = at_admission(&read)
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)))
            .collect();
        assert_eq!(written, stored);
        assert_eq!(read.quotas, ["all", "team-a"]);
        assert_eq!(read.allowance.max_gpu_size, Some(Bytes::gib(16)));
    }
}
