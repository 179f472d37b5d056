//! The two kinds of usage record. Doc comments on fields become the schemas' descriptions.

use std::collections::BTreeSet;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::series::{Days, SeriesKey, Sizing};

/// Records of both kinds have these two, so that a report lists only what it needs.
pub const MONTH_LABEL: &str = "gpuquota.io/month";
pub const NAMESPACE_LABEL: &str = "gpuquota.io/namespace";

/// One namespace's daily totals for one month. The operator writes them.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "gpuquota.io",
    version = "v1alpha1",
    kind = "ClusterGpuUsageRecord",
    doc = "The GPU memory that one namespace reserved and used in one month. It outlives the namespace. Read it with `kubectl gpuquota report`.",
    annotation("helm.sh/resource-policy", "keep")
)]
pub struct RecordSpec {
    /// The namespace's name.
    pub namespace: String,
    /// The month in UTC, such as 2027-01.
    pub month: String,
    /// The last round of counting that added to it, in seconds since 1970.
    pub round: i64,
    /// The days of the month on which some usage went unseen, so that the totals may be too low.
    #[serde(default)]
    #[schemars(with = "Vec<i64>", length(max = 31))]
    pub gaps: BTreeSet<i8>,
    /// One for each container of each workload, on each model of GPU.
    #[serde(default)]
    #[schemars(length(max = RecordSpec::MAX_SERIES))]
    pub series: Vec<Series>,
}

impl RecordSpec {
    pub const MAX_SERIES: usize = 200;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Series {
    #[serde(flatten)]
    pub key: SeriesKey,
    /// For each day of the month, DAY:RESERVED,USED,LENT,UNMEASURED in MiB-seconds. Spaces part the days.
    #[schemars(with = "String")]
    pub days: Days,
    /// What `recommend` needs.
    pub sizing: Sizing,
}

/// The same as in the ClusterGpuUsageRecord.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "gpuquota.io",
    version = "v1alpha1",
    kind = "GpuUsageRecord",
    namespaced,
    doc = "A copy of this namespace's ClusterGpuUsageRecord for one month, which the namespace's users can read.",
    annotation("helm.sh/resource-policy", "keep")
)]
pub struct CopySpec {
    #[serde(flatten)]
    pub record: RecordSpec,
}
