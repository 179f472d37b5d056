//! The `ClusterGpuMemoryQuota` resource. Doc comments on fields become the schema's descriptions.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    quota::{QuotaSpec, QuotaStatus},
    selector::LabelSelector,
    size::{Size, bound_rules},
};

/// Which namespaces and pods the quota covers, and how much GPU memory they may
/// reserve. A pod must fit every quota that selects it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "gpuquota.io",
    version = "v1alpha1",
    kind = "ClusterGpuMemoryQuota",
    plural = "clustergpumemoryquotas",
    shortname = "cgmq",
    status = "ClusterQuotaStatus",
    doc = "A ClusterGpuMemoryQuota bounds the GPU memory that the pods of several namespaces may \
           reserve together, and reports what they use. A container's reservation is its \
           gpuquota.io/memory.",
    annotation("helm.sh/resource-policy", "keep"),
    printcolumn = r#"{"name":"Cohort","type":"string","jsonPath":".spec.cohort"}"#,
    printcolumn = r#"{"name":"Total","type":"string","jsonPath":".spec.total"}"#,
    printcolumn = r#"{"name":"Reserved","type":"string","jsonPath":".status.reserved"}"#,
    printcolumn = r#"{"name":"Over-quota","type":"string","jsonPath":".status.overQuota"}"#,
    printcolumn = r#"{"name":"Used","type":"string","jsonPath":".status.used"}"#,
    printcolumn = r#"{"name":"Peak","type":"string","jsonPath":".status.peak"}"#,
    printcolumn = r#"{"name":"Denied","type":"integer","jsonPath":".status.denied"}"#,
    printcolumn = r#"{"name":"Pods","type":"integer","jsonPath":".status.pods"}"#,
    printcolumn = r#"{"name":"Queued","type":"integer","jsonPath":".status.queued"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Mode","type":"string","jsonPath":".spec.mode","priority":1}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Hint","type":"string","jsonPath":".status.conditions[?(@.type==\"Ineffective\")].reason"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = spec_rules()))]
pub struct ClusterQuotaSpec {
    /// Selects the namespaces that the quota covers, by their labels. An empty
    /// selector, {}, selects every namespace.
    pub namespace_selector: LabelSelector,
    /// The name of a group of cluster quotas that may use each other's unused
    /// totals, such as research. Pods that run above their own quota's total can be
    /// evicted when another member needs its total back. A member must set
    /// spec.total.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')",
        "message": "must be a name of lower-case letters, digits, '-' and '.', such as research",
    }]))]
    pub cohort: Option<String>,
    /// The most that the quota's pods may reserve above spec.total, such as 40Gi.
    /// If unset they may use all that the cohort's other members leave unused, and
    /// with 0 they use none of it. It requires spec.cohort.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = bound_rules()))]
    pub over_quota_limit: Option<Size>,
    #[serde(flatten)]
    pub quota: QuotaSpec,
}

/// What the quota's pods reserve and use. The operator writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterQuotaStatus {
    /// How far the pods' reservations are above spec.total, or 0 if they are within
    /// it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub over_quota: Option<Size>,
    #[serde(flatten)]
    pub quota: QuotaStatus,
}

fn spec_rules() -> Value {
    let needs = |field: &str, other: &str, fix: &str| {
        json!({
            "rule": format!("!has(self.{field}) || has(self.{other})"),
            "fieldPath": format!(".{field}"),
            "message": format!("needs spec.{other}; {fix}, or remove {field}"),
        })
    };
    let own = [
        needs("overQuotaLimit", "cohort", "name the cohort whose unused quota it may use"),
        needs("cohort", "total", "say what it brings to the cohort, which may be 0"),
    ];
    crate::quota::spec_rules().into_iter().chain(own).collect()
}
