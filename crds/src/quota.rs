//! The `GpuMemoryQuota` resource. Doc comments on fields become the schema's descriptions.

use gpuquota_quota::Allowance;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    selector::LabelSelector,
    size::{Size, bound_rules, listed_bound_rules, order_rule, share_rules},
};

/// The API server estimates a rule's cost from this, and refuses a schema that costs too much.
const MAX_MODELS: usize = 8;

/// What the selected pods may reserve. A pod must fit every quota that selects it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "gpuquota.io",
    version = "v1alpha1",
    kind = "GpuMemoryQuota",
    plural = "gpumemoryquotas",
    shortname = "gmq",
    namespaced,
    status = "QuotaStatus",
    doc = "Bounds the GPU memory that pods in a namespace may reserve, and reports what they use.",
    annotation("helm.sh/resource-policy", "keep"),
    printcolumn = r#"{"name":"Total","type":"string","jsonPath":".spec.total"}"#,
    printcolumn = r#"{"name":"Reserved","type":"string","jsonPath":".status.reserved"}"#,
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
pub struct QuotaSpec {
    /// The most that the pods' reservations may add up to. 0 admits nothing; unset is no bound.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = bound_rules()))]
    pub total: Option<Size>,
    /// Tighter totals for GPUs of some models. A pod runs only on models that had room when it was admitted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_MODELS), extend("x-kubernetes-validations" = [{
        "rule": "self.all(one, self.exists_one(other, other.name.lowerAscii() == one.name.lowerAscii()))",
        "message": "names a model twice; keep one total for each, whatever its case",
    }]))]
    pub models: Vec<ModelTotal>,
    /// LowerPriority lets a queued pod have this quota's pods of lower priority evicted. Never does not.
    #[serde(default, skip_serializing_if = "Preemption::is_never")]
    #[schemars(extend("default" = "Never"))]
    pub preemption: Preemption,
    /// A pod that has not used its GPUs for this long, such as 8h or 2d, is warned and then evicted. Unset is never.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 20), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^([0-9]{1,4}[dhms]){1,4}$') && self.matches('[1-9]')",
        "message": "must be a time above zero, such as 30m, 8h or 2d; leave it out for no timeout",
    }]))]
    pub idle_timeout: Option<String>,
    /// Settings for each container.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub per_container: Option<PerContainer>,
    /// Bounds on each pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub per_pod: Option<PerPod>,
    /// Whether pods may keep other pods off their GPUs with gpuquota.io/exclusive.
    #[serde(default)]
    pub allow_exclusive: bool,
    /// The pods that the quota covers. Unset is every pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// With Enforce, a pod waits until it fits, and one that never can is refused. With Audit, every pod runs, and the quota only reports what Enforce would have done.
    #[serde(default)]
    pub mode: Mode,
}

pub(crate) fn spec_rules() -> [Value; 3] {
    [
        order_rule("perContainer.default", "perPod.max"),
        order_rule("perContainer.default", "perPod.maxLimit"),
        order_rule("perPod.max", "perPod.maxLimit"),
    ]
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelTotal {
    /// It covers every GPU that has this in its name, whatever the case.
    #[schemars(length(max = 63), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[!-+.-~-]([ -+.-~-]*[!-+.-~-])?$')",
        "message": "must be a part of one GPU's name, such as H100, with no comma and no space around it",
    }]))]
    pub name: String,
    /// The most that the reservations on those GPUs may add up to. 0 keeps the pods off them.
    #[schemars(extend("x-kubernetes-validations" = listed_bound_rules()))]
    pub total: Size,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Preemption {
    #[default]
    Never,
    LowerPriority,
}

impl Preemption {
    fn is_never(&self) -> bool {
        *self == Self::Never
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PerContainer {
    /// The reservation of a container that asks for gpuquota.io/gpu and no gpuquota.io/memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = share_rules()))]
    pub default: Option<Size>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PerPod {
    /// The most that one pod may reserve.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = bound_rules()))]
    pub max: Option<Size>,
    /// The most that one pod's limits may add up to. Unset allows none above a reservation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = bound_rules()))]
    pub max_limit: Option<Size>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Enforce,
    Audit,
}

/// What the quota's pods hold and use. The operator writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QuotaStatus {
    /// The sum of the admitted pods' reservations.
    pub reserved: Option<Size>,
    /// The same for each of spec.models. A pod that has no GPU yet counts under each that it might get.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_MODELS))]
    pub models: Vec<ModelUsage>,
    /// What those pods use now, as measured on the GPUs.
    pub used: Option<Size>,
    /// The highest use seen since the quota was created.
    pub peak: Option<Size>,
    /// Allocations denied to the pods that count now.
    pub denied: Option<i64>,
    /// How many pods count in the quota.
    pub pods: Option<i64>,
    /// How many selected pods wait behind the scheduling gate.
    pub queued: Option<i64>,
    /// Ready; Exceeded, which says whether reservations are above the total; and Ineffective, while a setting seems to be a mistake.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend(
        "x-kubernetes-list-type" = "map",
        "x-kubernetes-list-map-keys" = ["type"],
    ))]
    pub conditions: Vec<Condition>,
    /// Pods whose gate is about to be removed. They count, so that no other leader reuses the room.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub admitting: Vec<Claim>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelUsage {
    /// The model's name in the spec, in lower case.
    pub name: String,
    /// The sum of the reservations on it.
    pub reserved: Size,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    /// The pod's UID.
    #[schemars(length(max = 64))]
    pub uid: String,
    /// The gate is removed only at this version of the pod, so any change to it voids the claim.
    #[schemars(length(max = 64))]
    pub resource_version: String,
    /// The pod counts in another member of the cohort, and not in this quota.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub for_cohort: bool,
    #[serde(flatten)]
    pub allowed: AllowedGpus,
}

// An `Allowance` as it is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AllowedGpus {
    /// For a pod that asks for a percentage, the largest GPU that it is charged for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_gpu_size: Option<Size>,
    /// The models that the pod is kept off.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub avoid_models: Vec<String>,
}

impl From<Allowance> for AllowedGpus {
    fn from(Allowance { max_gpu_size, avoided_models }: Allowance) -> Self {
        Self { max_gpu_size: max_gpu_size.map(Size::from), avoid_models: avoided_models }
    }
}

/// A size that cannot be read allows no GPU.
impl From<AllowedGpus> for Allowance {
    fn from(AllowedGpus { max_gpu_size, avoid_models }: AllowedGpus) -> Self {
        let max_gpu_size = max_gpu_size.map(|size| size.bytes().unwrap_or_default());
        Self { max_gpu_size, avoided_models: avoid_models }
    }
}
