//! The `GpuUsageJournal` resource. Doc comments on fields become the schema's descriptions.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A cluster has one.
pub const JOURNAL_NAME: &str = "gpuquota";
/// Those that have been quiet for longest are forgotten beyond this.
pub const MAX_METERS: usize = 8192;

/// How far the operator has got in adding the GpuMeters' batches to the usage
/// records. It adds them in periodic updates, which are called rounds.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "gpuquota.io",
    version = "v1alpha1",
    kind = "GpuUsageJournal",
    doc = "The GpuUsageJournal is the operator's record of which GpuMeter batches it has counted. \
           Do not edit or delete it while the cluster has GpuMeters, or some usage may be counted \
           twice.",
    annotation("helm.sh/resource-policy", "keep")
)]
pub struct JournalSpec {
    /// When the latest round began, as a Unix time in seconds. It also identifies
    /// that round, and never goes down.
    pub round: i64,
    /// For each GpuMeter by name, the number of the last batch that the unfinished
    /// round will count. It is empty between rounds.
    #[serde(default)]
    pub pending: BTreeMap<String, i64>,
    /// For each GpuMeter by name, how far the finished rounds have counted.
    #[serde(default)]
    pub counted: BTreeMap<String, Position>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Position {
    /// The number of the meter's last batch that has been added to the usage
    /// records.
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
