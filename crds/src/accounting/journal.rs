//! The `GpuUsageJournal` resource. Doc comments on fields become the schema's descriptions.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A cluster has one.
pub const JOURNAL_NAME: &str = "gpuquota";
/// Those that have been quiet for longest are forgotten beyond this.
pub const MAX_METERS: usize = 8192;

/// How far the operator has counted.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "gpuquota.io",
    version = "v1alpha1",
    kind = "GpuUsageJournal",
    doc = "Keeps the operator from counting any GPU usage twice. Do not edit or delete it while the cluster has GpuMeters.",
    annotation("helm.sh/resource-policy", "keep")
)]
pub struct JournalSpec {
    /// When the latest round of counting began, in seconds since 1970. It never goes down.
    pub round: i64,
    /// By meter, the last batch of a round that has not finished.
    #[serde(default)]
    pub pending: BTreeMap<String, i64>,
    /// By meter, what finished rounds have counted.
    #[serde(default)]
    pub counted: BTreeMap<String, Position>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Position {
    /// The number of its last batch that is in the records.
    pub batch: i64,
    /// The round that counted that batch.
    pub round: i64,
}

impl JournalSpec {
    /// 0 for a meter of which nothing has been counted.
    pub fn last_counted(&self, meter: &str) -> i64 {
        self.counted.get(meter).map_or(0, |position| position.batch)
    }
}
