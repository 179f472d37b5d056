//! The Kubernetes API of gpuquota: custom resources, names and what a pod asks for.
//!
//! The Rust items here serve gpuquota's own programs. The stable interface is the YAML.

pub mod accounting;
pub mod cause;
pub mod cluster_quota;
pub mod condition;
pub mod foreign;
pub mod gang;
pub mod gpu_selector;
pub mod names;
pub mod node;
pub mod nomination;
pub mod placement;
pub mod pod_limits;
pub mod pod_request;
pub mod quota;
pub mod record;
pub mod selector;
pub mod size;
pub mod usage_message;
pub mod workload;

pub use cluster_quota::ClusterGpuMemoryQuota;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
pub use node::GpuNode;
pub use quota::GpuMemoryQuota;

/// Every CRD that the chart installs.
pub fn definitions() -> [CustomResourceDefinition; 7] {
    [
        GpuMemoryQuota::crd(),
        ClusterGpuMemoryQuota::crd(),
        GpuNode::crd(),
        accounting::ClusterGpuUsageRecord::crd(),
        accounting::GpuUsageRecord::crd(),
        accounting::GpuMeter::crd(),
        accounting::GpuUsageJournal::crd(),
    ]
}
