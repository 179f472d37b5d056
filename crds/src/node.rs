//! The `GpuNode` resource. Doc comments on fields become the schema's descriptions.

use std::collections::BTreeMap;

use gpuquota_placement::is_named;
use gpuquota_size::Bytes;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{cause::Cause, names::AGENT_UNREACHABLE, size::Size};

pub const MAX_NODE_GPUS: usize = 64;
pub const MAX_NODE_CONTAINERS: usize = 1024;

/// What an administrator has decided about the node's GPUs.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "gpuquota.io",
    version = "v1alpha1",
    kind = "GpuNode",
    status = "NodeStatus",
    doc = "A node's GPUs and what each container holds on them, as its agent reports.",
    annotation("helm.sh/resource-policy", "keep"),
    printcolumn = r#"{"name":"GPUs","type":"integer","jsonPath":".status.gpuCount"}"#,
    printcolumn = r#"{"name":"Usable","type":"string","jsonPath":".status.usable"}"#,
    printcolumn = r#"{"name":"Reserved","type":"string","jsonPath":".status.reserved"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct NodeSpec {
    /// The GPUs that take no new pods, by identity. Their running containers carry on.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MAX_NODE_GPUS))]
    pub cordons: BTreeMap<String, Cordon>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cordon {
    /// A note for other administrators, such as a ticket's number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 200))]
    pub reason: Option<String>,
}

impl NodeSpec {
    pub fn cordon(&self, gpu: &str) -> Option<&Cordon> {
        self.cordons.iter().find(|(given, _)| is_named(gpu, given)).map(|(_, cordon)| cordon)
    }
}

/// What the node's agent last reported.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    /// How many GPUs were found.
    pub gpu_count: Option<i64>,
    /// The sum of the GPUs' usable memory.
    pub usable: Option<Size>,
    /// The sum of the reservations in force.
    pub reserved: Option<Size>,
    /// Ready: whether the node has GPUs to offer, and why not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend(
        "x-kubernetes-list-type" = "map",
        "x-kubernetes-list-map-keys" = ["type"],
    ))]
    pub conditions: Vec<Condition>,
    /// How containers get this node's NVIDIA GPUs. Absent where it has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nvidia: Option<NvidiaSetup>,
    /// Why containers on this node cannot load the limiter, where the agent can tell in advance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limiter_problem: Option<Problem>,
    /// The GPUs that were found. Those that are skipped are named in the Ready condition.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_NODE_GPUS))]
    pub gpus: Vec<GpuReport>,
    /// The containers that hold GPU memory, wait for it, or have just finished.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_NODE_CONTAINERS))]
    pub containers: Vec<ContainerReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NvidiaSetup {
    /// Where the driver is on the node.
    pub driver_root: String,
    /// The method in use, named as in the chart's gpuAccess.
    pub gpu_access: String,
    /// Why the agent chose that method.
    pub reason: String,
    /// Set where containers will probably not get their GPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<Problem>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// What is wrong.
    pub cause: String,
    /// What an administrator can do about it.
    pub fix: String,
}

impl NodeStatus {
    /// Whether the operator has stopped hearing from the agent, so that the figures are old.
    pub fn is_silent(&self) -> bool {
        self.conditions.iter().any(|condition| condition.reason == AGENT_UNREACHABLE)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GpuReport {
    /// The vendor's identity for the GPU, such as its UUID.
    pub id: String,
    /// The vendor, in lower case.
    pub vendor: String,
    /// The product's name.
    pub model: String,
    /// Whether its driver answers and reports no fault.
    pub healthy: bool,
    /// Why it takes no new pods. Absent when it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
    /// Installed memory.
    #[schemars(with = "i64")]
    pub total_bytes: Bytes,
    /// Installed memory less the driver's own reserve: what pods can reserve. 0 if excluded.
    #[schemars(with = "i64")]
    pub usable_bytes: Bytes,
    /// The sum of the reservations in force on it.
    #[schemars(with = "i64")]
    pub reserved_bytes: Bytes,
    /// What containers have borrowed beyond their reservations.
    #[schemars(with = "i64")]
    pub lent_bytes: Bytes,
    /// What processes outside gpuquota's pods hold. It is not offered, and they are never killed.
    #[schemars(with = "i64")]
    pub unmanaged_bytes: Bytes,
    /// A pod has it to itself, so no other pod can have what is left.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exclusive: bool,
    /// The identities of the GPUs that it reaches over NVLink.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_NODE_GPUS))]
    pub links: Vec<String>,
}

impl GpuReport {
    /// Whether its agent has taken note of a cordon.
    pub fn is_cordoned(&self) -> bool {
        self.unavailable
            .as_ref()
            .is_some_and(|why| why.ends_with(&Cause::Cordoned.tag().to_string()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerReport {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub pod: String,
    /// The pod's UID.
    pub pod_uid: String,
    /// The container's name.
    pub container: String,
    /// The identities of its GPUs.
    #[serde(default)]
    pub gpus: Vec<String>,
    /// Why it may not start yet. Absent once its memory is there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
    /// The same as one word, such as GpuMemoryBusy. Later releases may add words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub waiting_cause: Option<Cause>,
    /// What is wrong with one of its GPUs. Absent while they are healthy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_fault: Option<String>,
    /// The strongest layer that holds it to its grant, or why none does, from evidence.
    pub enforcement: Enforcement,
    /// Every layer that holds it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Layer>,
    /// Its reservation, over all its GPUs.
    #[schemars(with = "i64")]
    pub reserved_bytes: Bytes,
    /// What it may hold now: its reservation and its loan.
    #[schemars(with = "i64")]
    pub granted_bytes: Bytes,
    /// Its limit: the most that it may allocate up to.
    #[schemars(with = "i64")]
    pub limit_bytes: Bytes,
    /// What it holds, overhead included.
    #[schemars(with = "i64")]
    pub used_bytes: Bytes,
    /// The most that it has held.
    #[schemars(with = "i64")]
    pub peak_bytes: Bytes,
    /// The part of its use that no allocation accounts for, such as contexts.
    #[schemars(with = "i64")]
    pub overhead_bytes: Bytes,
    /// What it holds above its grant, and keeps until a neighbour needs it. Absent if nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excess: Option<Excess>,
    /// Pinned host memory: counted, not limited.
    #[schemars(with = "i64")]
    pub host_bytes: Bytes,
    /// Allocations granted. A change in this alone is not reported.
    pub allocations: i64,
    /// Allocations freed. A change in this alone is not reported.
    pub deallocations: i64,
    /// Allocations denied at the limit.
    pub denied: i64,
    /// The latest denied allocation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_denial: Option<Denial>,
    /// How often the agent has killed it, or a container of its pod that has no grant.
    #[serde(default)]
    pub stops: i64,
    /// The latest of those kills.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_stop: Option<Stop>,
    /// GpuNotVisible or LimiterNotLoaded, from a look inside it when it last started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub setup_fault: Option<Cause>,
    /// When it last used a GPU. Absent until it has been idle for the chart's agent.idleAfter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idle_since: Option<Time>,
    /// The driver does not say whether it uses its GPUs, so it never counts as idle.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub activity_unknown: bool,
}

// Here and below, `Unknown` is a value from a newer agent, which must not spoil the rest of its report.
// Weakest first: a pod's condition shows that of its weakest container.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Enforcement {
    NotManaged,
    ReportOnly,
    WatchdogOnly,
    Limiter = 4,
    Kernel,
    Driver,
    #[default]
    NoGpuUseYet,
    // It ranks below those that are known to hold, and serde wants it last.
    #[serde(other)]
    #[schemars(skip)]
    Unknown = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Layer {
    Driver,
    Kernel,
    Limiter,
    Watchdog,
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stop {
    /// OverLimit: it stayed above its grant. Reclaimed: another container needed what it held above its reservation.
    pub cause: StopCause,
    /// What it held on the GPU.
    #[schemars(with = "i64")]
    pub used_bytes: Bytes,
    /// Its grant there, or for Reclaimed its reservation.
    #[schemars(with = "i64")]
    pub limit_bytes: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StopCause {
    OverLimit,
    Reclaimed,
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Denial {
    /// The size asked for.
    #[schemars(with = "i64")]
    pub asked_bytes: Bytes,
    /// The limit on that GPU at the time.
    #[schemars(with = "i64")]
    pub limit_bytes: Bytes,
    /// Whether it was for a CUDA context, which a process needs before it can allocate anything.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub context: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Excess {
    /// How far it is above its grant, over all its GPUs.
    #[schemars(with = "i64")]
    pub bytes: Bytes,
    /// A limit that would cover what it holds now, over all its GPUs.
    #[schemars(with = "i64")]
    pub covering_limit_bytes: Bytes,
}
