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
    doc = "A ClusterGpuUsageRecord holds the GPU memory that one namespace reserved and used in \
           one month, and is kept when that namespace is deleted. Read it with `kubectl gpuquota \
           report`.",
    annotation("helm.sh/resource-policy", "keep")
)]
pub struct RecordSpec {
    /// The namespace whose usage this record holds.
    pub namespace: String,
    /// The month in UTC, such as 2027-01.
    pub month: String,
    /// The last of the operator's periodic updates that added to this record, as a
    /// Unix time in seconds. It keeps an update from being applied twice.
    pub round: i64,
    /// The days of the month on which some usage was not recorded, for example
    /// because a node was lost. The totals of those days may be too low.
    #[serde(default)]
    #[schemars(with = "Vec<i64>", length(max = 31))]
    pub gaps: BTreeSet<i8>,
    /// The usage, with one entry for each container of each workload, on each GPU
    /// model and under each set of quotas.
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
    /// The daily totals in MiB-seconds, separated by spaces, each as
    /// DAY:RESERVED,USED,LENT,UNMEASURED. For example, 2:61440,30720,0,0 means that
    /// on the 2nd, 1Gi was reserved for a minute and half of it was used. LENT is
    /// memory borrowed above the reservation, and UNMEASURED is the part of
    /// RESERVED and LENT during which use could not be read.
    #[schemars(with = "String")]
    pub days: Days,
    /// The peak and sizes from which `kubectl gpuquota recommend` suggests a
    /// reservation.
    pub sizing: Sizing,
}

/// The namespace's daily totals for one month, which the operator copies from
/// the ClusterGpuUsageRecord.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "gpuquota.io",
    version = "v1alpha1",
    kind = "GpuUsageRecord",
    namespaced,
    doc = "A GpuUsageRecord is a copy of this namespace's ClusterGpuUsageRecord for one month, \
           which the namespace's users can read. Read it with `kubectl gpuquota report`.",
    annotation("helm.sh/resource-policy", "keep")
)]
pub struct CopySpec {
    #[serde(flatten)]
    pub record: RecordSpec,
}
