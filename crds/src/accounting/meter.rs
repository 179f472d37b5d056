//! The `GpuMeter` resource. Doc comments on fields become the schema's descriptions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::series::{SeriesKey, Sizing, Totals};

pub const MAX_BATCHES: usize = 16;
pub const MAX_BATCH_ENTRIES: usize = 128;

/// What the agent has measured and the operator may not have counted yet.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "gpuquota.io",
    version = "v1alpha1",
    kind = "GpuMeter",
    doc = "Carries one node's GPU usage from its agent to the operator. Only gpuquota's own programs need it.",
    annotation("helm.sh/resource-policy", "keep"),
    printcolumn = r#"{"name":"Node","type":"string","jsonPath":".spec.node"}"#,
    printcolumn = r#"{"name":"Published","type":"date","jsonPath":".spec.published"}"#
)]
pub struct MeterSpec {
    /// The node. It gets a new meter if its agent's state directory is lost.
    #[schemars(length(max = 253))]
    pub node: String,
    /// When the agent last wrote this.
    pub published: Time,
    /// The namespaces whose usage was not all in a batch at that time. They have a gap if the meter ends here.
    #[serde(default)]
    #[schemars(length(max = MeterSpec::MAX_OPEN), inner(length(max = 63)))]
    pub open: Vec<String>,
    /// Usage that is ready to be counted. A batch never changes.
    #[serde(default)]
    #[schemars(length(max = MAX_BATCHES))]
    pub batches: Vec<Batch>,
}

impl MeterSpec {
    pub const MAX_OPEN: usize = 1024;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Batch {
    /// A meter's batches are numbered from 1.
    pub number: i64,
    /// The usage.
    #[schemars(length(max = MAX_BATCH_ENTRIES))]
    pub entries: Vec<Entry>,
    /// Days on which some usage went unseen.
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
    /// The date in UTC.
    #[schemars(length(max = 16))]
    pub day: String,
    #[serde(flatten)]
    pub key: SeriesKey,
    /// Memory multiplied by time.
    pub mib_seconds: Totals,
    /// What `recommend` needs.
    pub sizing: Sizing,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    /// The namespace whose totals may be too low.
    #[schemars(length(max = 63))]
    pub namespace: String,
    /// The date in UTC.
    #[schemars(length(max = 16))]
    pub day: String,
}
