//! The `GpuMeter` resource. Doc comments on fields become the schema's descriptions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::series::{SeriesKey, Sizing, Totals};

pub const MAX_BATCHES: usize = 16;
pub const MAX_BATCH_ENTRIES: usize = 128;

/// The usage that the agent has measured, and that the operator may not have
/// counted yet.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "gpuquota.io",
    version = "v1alpha1",
    kind = "GpuMeter",
    doc = "A GpuMeter carries one node's GPU usage from its agent to the operator, which adds it \
           to the usage records. It is for gpuquota's own use. To see the usage, run `kubectl \
           gpuquota report`.",
    annotation("helm.sh/resource-policy", "keep"),
    printcolumn = r#"{"name":"Node","type":"string","jsonPath":".spec.node"}"#,
    printcolumn = r#"{"name":"Published","type":"date","jsonPath":".spec.published"}"#
)]
pub struct MeterSpec {
    /// The name of the node. A node gets a new GpuMeter if its agent's state
    /// directory is lost.
    #[schemars(length(max = 253))]
    pub node: String,
    /// When the agent last wrote this object.
    pub published: Time,
    /// The namespaces that still had usage outside any batch when the agent last
    /// wrote this object. If the agent never writes again, their usage records mark
    /// that day as incomplete.
    #[serde(default)]
    #[schemars(length(max = MeterSpec::MAX_OPEN), inner(length(max = 63)))]
    pub open: Vec<String>,
    /// The usage that is ready to be counted. A batch never changes, and the agent
    /// removes it once the operator has counted it.
    #[serde(default)]
    #[schemars(length(max = MAX_BATCHES))]
    pub batches: Vec<Batch>,
}

impl MeterSpec {
    pub const MAX_OPEN: usize = 1024;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Batch {
    /// The batch's number. Each GpuMeter numbers its batches from 1.
    pub number: i64,
    /// The usage, with one entry for each day, workload, container and GPU model.
    #[schemars(length(max = MAX_BATCH_ENTRIES))]
    pub entries: Vec<Entry>,
    /// The days on which some of a namespace's usage was not recorded.
    #[serde(default)]
    #[schemars(length(max = MAX_BATCH_ENTRIES))]
    pub gaps: Vec<Gap>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// The pod's namespace.
    #[schemars(length(max = 63))]
    pub namespace: String,
    /// The date in UTC, such as 2027-01-31.
    #[schemars(length(max = 16))]
    pub day: String,
    #[serde(flatten)]
    pub key: SeriesKey,
    /// The usage in MiB-seconds. For example, 1Gi for one minute is 61440.
    pub mib_seconds: Totals,
    /// The peak and sizes from which `kubectl gpuquota recommend` suggests a
    /// reservation.
    pub sizing: Sizing,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    /// The namespace whose totals may be too low.
    #[schemars(length(max = 63))]
    pub namespace: String,
    /// The date in UTC, such as 2027-01-31.
    #[schemars(length(max = 16))]
    pub day: String,
}
