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

/// Which pods the quota covers, and how much GPU memory they may reserve. A pod
/// must fit every quota that selects it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "gpuquota.io",
    version = "v1alpha1",
    kind = "GpuMemoryQuota",
    plural = "gpumemoryquotas",
    shortname = "gmq",
    namespaced,
    status = "QuotaStatus",
    doc = "A GpuMemoryQuota bounds the GPU memory that the pods of one namespace may reserve, and \
           reports what they use. A container's reservation is its gpuquota.io/memory.",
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
    /// The most GPU memory that the quota's pods may reserve together, such as
    /// 40Gi. A pod that does not fit waits behind a scheduling gate. If unset there
    /// is no bound, and 0 admits no pod unless the quota is a cluster quota in a
    /// cohort.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = bound_rules()))]
    pub total: Option<Size>,
    /// Separate totals for particular GPU models, which apply in addition to
    /// spec.total. A pod is kept off each model whose total had no room for it when
    /// the pod was admitted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_MODELS), extend("x-kubernetes-validations" = [{
        "rule": "self.all(one, self.exists_one(other, other.name.lowerAscii() == one.name.lowerAscii()))",
        "message": "names a model twice; keep one total for each, whatever its case",
    }]))]
    pub models: Vec<ModelTotal>,
    /// Whether running pods are evicted to make room in this quota. With
    /// LowerPriority, a queued pod can have the quota's pods of lower priority
    /// evicted. With Never, it waits for them to end.
    #[serde(default, skip_serializing_if = "Preemption::is_never")]
    #[schemars(extend("default" = "Never"))]
    pub preemption: Preemption,
    /// How long a pod may leave its GPUs unused before it is evicted, such as 30m,
    /// 8h or 2d. The pod first gets the event GpuIdleWarning. If unset, this quota
    /// evicts no pod for being idle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 20), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^([0-9]{1,4}[dhms]){1,4}$') && self.matches('[1-9]')",
        "message": "must be a time above zero, such as 30m, 8h or 2d; leave it out for no timeout",
    }]))]
    pub idle_timeout: Option<String>,
    /// Defaults for each container of the quota's pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub per_container: Option<PerContainer>,
    /// Bounds on the size of any one pod. A pod that is above them is refused when
    /// it is created.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub per_pod: Option<PerPod>,
    /// Whether a pod may set the annotation gpuquota.io/exclusive, which keeps all
    /// other pods off its GPUs. Such a pod needs a quota that allows this, and is
    /// refused if any of its enforcing quotas does not.
    #[serde(default)]
    pub allow_exclusive: bool,
    /// Selects the pods that the quota covers, by their labels. If unset, the quota
    /// covers every pod that asks for GPU memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// In Enforce mode a pod waits until it fits, and a pod that could never fit is
    /// refused. In Audit mode the quota never queues, refuses or evicts a pod. It
    /// only reports what it would have done.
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
    /// A part of a GPU's product name, such as H100. The entry covers every GPU
    /// whose name contains this text, in upper or lower case.
    #[schemars(length(max = 63), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[!-+.-~-]([ -+.-~-]*[!-+.-~-])?$')",
        "message": "must be a part of one GPU's name, such as H100, with no comma and no space around it",
    }]))]
    pub name: String,
    /// The most memory that the quota's pods may reserve together on those GPUs,
    /// such as 40Gi. 0 keeps the pods off them.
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
    /// The GPU memory that is reserved for a container that sets gpuquota.io/gpu
    /// but no size, such as 4Gi. If several of a pod's quotas have a default, the
    /// smallest applies. If none has one, such a pod is refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = share_rules()))]
    pub default: Option<Size>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PerPod {
    /// The most GPU memory that one pod's containers may reserve together, such as
    /// 16Gi. If unset, only the quota's totals bound a pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = bound_rules()))]
    pub max: Option<Size>,
    /// The most that the limits of one pod's containers may add up to, such as
    /// 32Gi. A limit is set by the annotation limit.gpuquota.io/CONTAINER, and lets
    /// a container borrow spare memory above its reservation. If this field is
    /// unset, a pod's limits may add up to no more than its reservations.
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

/// What the quota's pods reserve and use. The operator writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QuotaStatus {
    /// The sum of the reservations of the pods that count in the quota. This is the
    /// figure that spec.total bounds.
    pub reserved: Option<Size>,
    /// The memory that is reserved under each entry of spec.models. A pod that has
    /// no GPU yet counts under every model that it might get.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_MODELS))]
    pub models: Vec<ModelUsage>,
    /// The GPU memory that the quota's pods use now, as their nodes last reported.
    pub used: Option<Size>,
    /// The highest use seen since the quota was created. It is the highest value of
    /// status.used, or one container's own peak if that was higher.
    pub peak: Option<Size>,
    /// How many GPU memory allocations have been denied to the pods that count in
    /// the quota now. The number falls when those pods end.
    pub denied: Option<i64>,
    /// How many pods count in the quota. These are the admitted pods that have not
    /// ended, whether or not they run yet.
    pub pods: Option<i64>,
    /// How many of the quota's pods are queued, waiting to be admitted. A pod that
    /// waits for another of its quotas is counted too.
    pub queued: Option<i64>,
    /// Ready is False if the spec cannot be read. Exceeded is True while the pods
    /// reserve more than the quota allows, as after its total was lowered.
    /// Ineffective is present only while a setting looks like a mistake, such as a
    /// selector that matches no pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend(
        "x-kubernetes-list-type" = "map",
        "x-kubernetes-list-map-keys" = ["type"],
    ))]
    pub conditions: Vec<Condition>,
    /// For the operator's own use: the pods whose scheduling gate it is about to
    /// remove. They already count in the quota, so that a replica that takes over
    /// cannot give the same memory to other pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub admitting: Vec<Claim>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelUsage {
    /// The name of the entry in spec.models, in lower case.
    pub name: String,
    /// The sum of the reservations that count under this model.
    pub reserved: Size,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    /// The pod's UID.
    #[schemars(length(max = 64))]
    pub uid: String,
    /// The pod's resourceVersion. The operator removes the gate only from this
    /// version of the pod, so any change to the pod voids this entry.
    #[schemars(length(max = 64))]
    pub resource_version: String,
    /// True if the pod counts in another quota of the same cohort, and not in this
    /// one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub for_cohort: bool,
    #[serde(flatten)]
    pub allowed: AllowedGpus,
}

// An `Allowance` as it is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AllowedGpus {
    /// For a pod that asks for gpuquota.io/memory-percent, the size of GPU that its
    /// quotas are charged for. The pod is kept off larger GPUs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_gpu_size: Option<Size>,
    /// The GPU models that the pod is kept off, because their totals had no room
    /// for it.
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
