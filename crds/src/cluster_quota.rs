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

/// What the selected pods of the selected namespaces may reserve. A pod must fit every quota that selects it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "gpuquota.io",
    version = "v1alpha1",
    kind = "ClusterGpuMemoryQuota",
    plural = "clustergpumemoryquotas",
    shortname = "cgmq",
    status = "ClusterQuotaStatus",
    doc = "Bounds the GPU memory that pods in several namespaces may reserve, and reports what they use.",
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
    /// The namespaces that the quota spans, by their labels. {} is every namespace.
    pub namespace_selector: LabelSelector,
    /// Quotas that name the same cohort may use each other's idle total. Pods that do so are evicted when its owner needs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')",
        "message": "must be a name of lower-case letters, digits, '-' and '.', such as research",
    }]))]
    pub cohort: Option<String>,
    /// The most that the quota may hold above its total. Unset is all that is idle in its cohort.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = bound_rules()))]
    pub over_quota_limit: Option<Size>,
    #[serde(flatten)]
    pub quota: QuotaSpec,
}

/// What the quota's pods hold and use. The operator writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterQuotaStatus {
    /// How far its reservations are above its total.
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
        needs("overQuotaLimit", "cohort", "name the cohort whose idle total it may use"),
        needs("cohort", "total", "say what it brings to the cohort, which may be 0"),
    ];
    crate::quota::spec_rules().into_iter().chain(own).collect()
}
