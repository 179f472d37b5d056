//! Other systems' resource names.

use gpuquota_size::Bytes;
use k8s_openapi::api::core::v1::ResourceQuota;

#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    Count,
    Mebibytes,
    Percentage,
    ComputeShare,
    ComputePriority,
}

/// Those that are translated, with their vendor. The chart's `webhook.yaml` lists the same names.
/// A count and a size come before what they overrule.
pub const TRANSLATED: [(&str, &str, Meaning); 15] = [
    ("nvidia.com/gpu", "nvidia", Meaning::Count),
    ("amd.com/gpu", "amd", Meaning::Count),
    ("volcano.sh/vgpu-number", "nvidia", Meaning::Count),
    ("nvidia.com/gpu.shared", "nvidia", Meaning::Count),
    ("volcano.sh/gpu-number", "nvidia", Meaning::Count),
    ("volcano.sh/gpu-memory", "nvidia", Meaning::Mebibytes),
    ("nvidia.com/gpumem", "nvidia", Meaning::Mebibytes),
    ("amd.com/gpumem", "amd", Meaning::Mebibytes),
    ("volcano.sh/vgpu-memory", "nvidia", Meaning::Mebibytes),
    ("nvidia.com/gpumem-percentage", "nvidia", Meaning::Percentage),
    ("volcano.sh/vgpu-memory-percentage", "nvidia", Meaning::Percentage),
    ("nvidia.com/gpucores", "nvidia", Meaning::ComputeShare),
    ("amd.com/gpucores", "amd", Meaning::ComputeShare),
    ("volcano.sh/vgpu-cores", "nvidia", Meaning::ComputeShare),
    ("nvidia.com/priority", "nvidia", Meaning::ComputePriority),
];

/// How the names of each system begin. The vendor is given where a node's device plugin offers
/// its GPUs under such a name.
const FAMILIES: [(&str, Option<&str>); 9] = [
    ("nvidia.com/gpu", Some("nvidia")),
    ("volcano.sh/vgpu", Some("nvidia")),
    ("volcano.sh/gpu-", Some("nvidia")),
    ("aliyun.com/gpu", Some("nvidia")),
    ("amd.com/gpu", Some("amd")),
    ("gpu.intel.com/i915", Some("intel")),
    ("gpu.intel.com/xe", Some("intel")),
    ("nvidia.com/", None),
    ("gpu.intel.com/", None),
];

/// `None` for a name that is not translated.
pub fn meaning(resource: &str) -> Option<Meaning> {
    TRANSLATED.iter().find(|(name, ..)| *name == resource).map(|&(_, _, meaning)| meaning)
}

/// What a ResourceQuota bounds of the translated names. Translated pods no longer count in it.
pub fn bounds(quota: &ResourceQuota) -> impl Iterator<Item = (&String, Meaning, u64)> {
    quota.spec.iter().flat_map(|spec| spec.hard.iter().flatten()).filter_map(|(key, amount)| {
        let name = key.strip_prefix("requests.").or_else(|| key.strip_prefix("limits."))?;
        Some((key, meaning(name)?, amount.0.parse::<Bytes>().ok()?.get()))
    })
}

/// The vendor whose GPUs another device plugin offers as `resource`, whole or shared.
pub fn vendor(resource: &str) -> Option<&'static str> {
    FAMILIES.iter().find(|(start, _)| resource.starts_with(start))?.1
}

/// Whether `resource` belongs to another GPU system, and has no translation.
pub fn is_unsupported(resource: &str) -> bool {
    FAMILIES.iter().any(|(start, _)| resource.starts_with(start)) && meaning(resource).is_none()
}
