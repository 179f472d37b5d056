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

/// An administrator's settings for the node's GPUs.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "gpuquota.io",
    version = "v1alpha1",
    kind = "GpuNode",
    status = "NodeStatus",
    doc = "A GpuNode shows one node's GPUs, and what each container reserves and uses on them. It \
           has the name of its node, and gpuquota's agent on that node writes its status.",
    annotation("helm.sh/resource-policy", "keep"),
    printcolumn = r#"{"name":"GPUs","type":"integer","jsonPath":".status.gpuCount"}"#,
    printcolumn = r#"{"name":"Usable","type":"string","jsonPath":".status.usable"}"#,
    printcolumn = r#"{"name":"Reserved","type":"string","jsonPath":".status.reserved"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct NodeSpec {
    /// The cordoned GPUs, which take no new pods while their running containers
    /// carry on. Each key is a GPU's id from status.gpus, in full or as `kubectl
    /// gpuquota nodes` shortens it. `kubectl gpuquota cordon` and `uncordon` edit
    /// this map.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MAX_NODE_GPUS))]
    pub cordons: BTreeMap<String, Cordon>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cordon {
    /// Why the GPU is cordoned, such as a ticket number. It is only a note for
    /// other administrators.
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
    /// How many GPUs the agent has found on the node.
    pub gpu_count: Option<i64>,
    /// The sum of usableBytes over the node's GPUs.
    pub usable: Option<Size>,
    /// The GPU memory that is reserved for containers, over all the node's GPUs.
    pub reserved: Option<Size>,
    /// Ready is True while at least one GPU takes new pods, and its message says
    /// why any others do not. It is Unknown while the operator gets no heartbeat
    /// from the agent, and the rest of the status is then out of date.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend(
        "x-kubernetes-list-type" = "map",
        "x-kubernetes-list-map-keys" = ["type"],
    ))]
    pub conditions: Vec<Condition>,
    /// How containers are given this node's NVIDIA GPUs. It is absent if the node
    /// has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nvidia: Option<NvidiaSetup>,
    /// Why containers on this node cannot load the limiter, which is the library
    /// that denies allocations above a container's limit. It is absent unless the
    /// agent has found such a problem.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limiter_problem: Option<Problem>,
    /// The GPUs that the agent has found. Any that it had to skip are named in the
    /// message of the Ready condition.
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
    /// The directory on the node under which NVIDIA's driver is installed.
    pub driver_root: String,
    /// The method that gives containers their GPUs: env, volumeMounts, cdi or
    /// direct. The chart value gpuAccess describes each.
    pub gpu_access: String,
    /// Why the agent chose that method.
    pub reason: String,
    /// Why containers will probably not get their GPUs. It is absent if the agent
    /// sees no problem.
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
    /// The GPU's vendor, such as nvidia, amd or intel.
    pub vendor: String,
    /// The GPU's product name, as its driver gives it.
    pub model: String,
    /// Whether the GPU's driver answers and reports no fault.
    pub healthy: bool,
    /// Why the GPU takes no new pods, for example because it is cordoned, excluded
    /// or unhealthy. It is absent while the GPU takes them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
    /// The GPU's installed memory.
    #[schemars(with = "i64")]
    pub total_bytes: Bytes,
    /// The installed memory, less what the driver keeps for itself. Pods can
    /// reserve this much, less unmanagedBytes. It is 0 for a GPU in the chart value
    /// agent.excludeGpus.
    #[schemars(with = "i64")]
    pub usable_bytes: Bytes,
    /// The memory that is reserved for containers on this GPU.
    #[schemars(with = "i64")]
    pub reserved_bytes: Bytes,
    /// The memory that containers have borrowed on this GPU, above their
    /// reservations.
    #[schemars(with = "i64")]
    pub lent_bytes: Bytes,
    /// The memory held by processes outside gpuquota's pods, such as a display
    /// server. gpuquota neither reserves nor lends it, and never kills those
    /// processes.
    #[schemars(with = "i64")]
    pub unmanaged_bytes: Bytes,
    /// True while one pod has the GPU to itself, through the annotation
    /// gpuquota.io/exclusive. No other pod can then use the memory that is left.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exclusive: bool,
    /// The ids of the GPUs that this GPU reaches over NVLink.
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
    /// The ids of the container's GPUs, as in status.gpus.
    #[serde(default)]
    pub gpus: Vec<String>,
    /// Why the agent does not let the container start yet. It is absent once the
    /// container's memory has been set aside.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
    /// The reason for waiting as one word for programs to match, such as
    /// GpuMemoryBusy. Later releases may add words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub waiting_cause: Option<Cause>,
    /// What is wrong with one of the container's GPUs. It is absent while they are
    /// all healthy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_fault: Option<String>,
    /// The strongest mechanism that the agent has seen holding the container to
    /// grantedBytes. Driver, Kernel and Limiter stop an allocation, while
    /// WatchdogOnly means that the container is killed afterwards. Nothing holds a
    /// container that is ReportOnly or NotManaged, and NoGpuUseYet means that it is
    /// too early to tell.
    pub enforcement: Enforcement,
    /// Every mechanism that holds the container to grantedBytes. Driver and Kernel
    /// are cgroup limits, Limiter is the library that gpuquota preloads into the
    /// container, and Watchdog is the agent, which kills a container that stays
    /// above its grant.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Layer>,
    /// The container's reservation: the memory that is set aside for it, summed
    /// over its GPUs.
    #[schemars(with = "i64")]
    pub reserved_bytes: Bytes,
    /// The container's grant, which is the memory that it may hold now: its
    /// reservation plus what it has borrowed.
    #[schemars(with = "i64")]
    pub granted_bytes: Bytes,
    /// The container's limit: the most that it can be granted, summed over its
    /// GPUs. It equals the reservation unless the annotation
    /// limit.gpuquota.io/CONTAINER sets it.
    #[schemars(with = "i64")]
    pub limit_bytes: Bytes,
    /// The GPU memory that the container holds now, including overheadBytes.
    #[schemars(with = "i64")]
    pub used_bytes: Bytes,
    /// The most GPU memory that the container has held.
    #[schemars(with = "i64")]
    pub peak_bytes: Bytes,
    /// The part of usedBytes that no allocation accounts for, such as the CUDA
    /// context that the driver makes for each process.
    #[schemars(with = "i64")]
    pub overhead_bytes: Bytes,
    /// Memory that the driver took by itself, and that puts the container above its
    /// grant. The container may keep it until another container on the GPU needs
    /// it. It is absent if there is none, or if there is more than the chart value
    /// agent.excessAllowance tolerates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excess: Option<Excess>,
    /// The pinned host memory that the container holds. gpuquota counts it, but
    /// does not limit it.
    #[schemars(with = "i64")]
    pub host_bytes: Bytes,
    /// How many allocations the container has made. A change in this count alone
    /// causes no new report, so it can lag.
    pub allocations: i64,
    /// How many allocations the container has freed. A change in this count alone
    /// causes no new report, so it can lag.
    pub deallocations: i64,
    /// How many allocations gpuquota has denied, because they would have passed the
    /// container's limit or the GPU had no memory to spare for them. The program
    /// gets an out-of-memory error for each.
    pub denied: i64,
    /// The latest denied allocation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_denial: Option<Denial>,
    /// How many times the agent has killed the container. This includes kills of
    /// containers in the same pod that used a GPU without asking for GPU memory.
    #[serde(default)]
    pub stops: i64,
    /// The latest of the kills that stops counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_stop: Option<Stop>,
    /// A problem that the agent found inside the container after it last started.
    /// GpuNotVisible means that its GPU's device node is missing. LimiterNotLoaded
    /// means that its programs did not load gpuquota's library.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub setup_fault: Option<Cause>,
    /// When the container last used a GPU. It is absent until the container has
    /// been idle for as long as the chart value agent.idleAfter, which is 5m by
    /// default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idle_since: Option<Time>,
    /// True if the driver does not say whether the container uses its GPUs. Such a
    /// container never counts as idle.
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
    /// Why the container was killed. OverLimit means that it stayed above its
    /// grant. Reclaimed means that another container needed the memory that it held
    /// above its reservation.
    pub cause: StopCause,
    /// The memory that the container held on the GPU concerned when it was killed.
    #[schemars(with = "i64")]
    pub used_bytes: Bytes,
    /// The size that the container was above on that GPU: its grant for OverLimit,
    /// or its reservation for Reclaimed.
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
    /// The size of the allocation that was denied.
    #[schemars(with = "i64")]
    pub asked_bytes: Bytes,
    /// The container's grant on that GPU at the time. This is less than its limit
    /// if it could not borrow enough.
    #[schemars(with = "i64")]
    pub limit_bytes: Bytes,
    /// True if the memory was for a CUDA context, which a process needs before it
    /// can allocate anything.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub context: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Excess {
    /// How far the container is above its grant, summed over its GPUs.
    #[schemars(with = "i64")]
    pub bytes: Bytes,
    /// A limit that would cover what the container holds now, summed over its GPUs.
    #[schemars(with = "i64")]
    pub covering_limit_bytes: Bytes,
}
