//! The names that users type and read. Each is part of the stable interface.

/// Begins every resource, condition and plain annotation of ours.
pub const PREFIX: &str = "gpuquota.io/";

pub const MEMORY_RESOURCE: &str = "gpuquota.io/memory";
pub const PERCENT_RESOURCE: &str = "gpuquota.io/memory-percent";
pub const GPU_RESOURCE: &str = "gpuquota.io/gpu";

pub const QUOTA_GATE: &str = "gpuquota.io/quota";
/// The webhook sets it on every GPU pod, so that they can be listed apart from the rest.
pub const MANAGED_LABEL: &str = "gpuquota.io/managed";

/// The webhook sets it on a gang's members, so that it can list them.
pub const GANG_LABEL: &str = "gpuquota.io/gang-id";

pub const SCHEDULER_NAME: &str = "gpuquota";

/// A namespace label. With the value below, other systems' GPU requests are translated there.
pub const COMPAT_LABEL: &str = "gpuquota.io/compat";
pub const COMPAT_ENABLED: &str = "enabled";

/// The operator gives nodes with the same GPUs the same value, so that pods can avoid the wrong ones.
pub const HARDWARE_LABEL: &str = "gpuquota.io/hardware";

/// A node label. With the value below, containers that start there are never denied or killed.
pub const MODE_LABEL: &str = "gpuquota.io/mode";
pub const REPORT_ONLY_MODE: &str = "report-only";

/// Followed by a container's name.
pub const LIMIT_ANNOTATION_PREFIX: &str = "limit.gpuquota.io/";
pub const VENDOR_ANNOTATION: &str = "gpuquota.io/vendor";
pub const MODEL_ANNOTATION: &str = "gpuquota.io/model";
pub const AVOID_MODEL_ANNOTATION: &str = "gpuquota.io/avoid-model";
pub const GPU_IDS_ANNOTATION: &str = "gpuquota.io/gpu-ids";
pub const AVOID_GPU_IDS_ANNOTATION: &str = "gpuquota.io/avoid-gpu-ids";
pub const EXCLUSIVE_ANNOTATION: &str = gpuquota_quota::EXCLUSIVE_ANNOTATION;
pub const POLICY_ANNOTATION: &str = "gpuquota.io/placement-policy";
pub const GANG_ANNOTATION: &str = "gpuquota.io/gang";
pub const GANG_SIZE_ANNOTATION: &str = "gpuquota.io/gang-size";

pub const ADMITTED_CONDITION: &str = "gpuquota.io/Admitted";
pub const MEMORY_CONDITION: &str = "gpuquota.io/Memory";
pub const ENFORCED_CONDITION: &str = "gpuquota.io/Enforced";

/// The reason of a silent agent's `GpuNode` condition, and of its pods' `Enforced` condition.
pub const AGENT_UNREACHABLE: &str = "AgentUnreachable";
/// On the agents' pods, and on the Leases that they renew. Each Lease is in gpuquota's namespace and has its node's name.
pub const AGENT_LABEL: (&str, &str) = ("app.kubernetes.io/component", "agent");

/// While a ConfigMap of this name exists in gpuquota's namespace, no agent kills anything.
pub const STOP_KILLS: &str = "gpuquota-stop-kills";
