//! The Kubernetes API of gpuquota: custom resources, names and what a pod asks for.
//!
//! The Rust items here serve gpuquota's own programs. The stable interface is the YAML.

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

pub use cluster_quota::ClusterGpuMemoryQuota;
pub use node::GpuNode;
pub use quota::GpuMemoryQuota;
