//! Pods and reports in the terms of the placement crate, which knows no Kubernetes.

use gpuquota_placement::{GpuCapacity, Policy, Request};
use gpuquota_quota::Allowance;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::{gang, gpu_selector, node::GpuReport, pod_request::requests, record};

/// On the GPUs that its quotas allow.
pub fn request(pod: &Pod, default_policy: Policy) -> Request {
    within(&record::terms(pod.annotations()).allowance, unrestricted_request(pod, default_policy))
}

pub fn within(allowance: &Allowance, mut request: Request) -> Request {
    request.selector.max_gpu_size = allowance.max_gpu_size;
    request.selector.avoided_models.extend_from_slice(&allowance.avoided_models);
    request
}

/// What the webhook would have refused is left out.
pub fn unrestricted_request(pod: &Pod, default_policy: Policy) -> Request {
    let mut selector = gpu_selector::read(pod).unwrap_or_default();
    let gang = gang::read(pod).ok().flatten();
    selector.keeps_apart = gang.is_some() && selector.policy == Some(Policy::Spread);
    selector.policy.get_or_insert(default_policy);
    let gang = gang.map(|gang| format!("{}/{}", pod.namespace().unwrap_or_default(), gang.id));
    let mut owners = pod.metadata.owner_references.iter().flatten();
    let containers = requests(pod).filter_map(|declared| {
        Some((declared.container.name.clone(), declared.share(None).ok()??))
    });
    Request {
        pod_uid: pod.metadata.uid.clone().unwrap_or_default(),
        job: gang.or_else(|| Some(owners.find(|owner| owner.kind.ends_with("Job"))?.uid.clone())),
        containers: containers.collect(),
        selector,
    }
}

/// The GPU that an agent reported, with nobody on it.
pub fn capacity(report: &GpuReport) -> GpuCapacity {
    GpuCapacity {
        id: report.id.clone(),
        vendor: report.vendor.clone(),
        model: report.model.clone(),
        available: report.unavailable.is_none(),
        usable: report.usable_bytes,
        unmanaged: report.unmanaged_bytes,
        lent: report.lent_bytes,
        links: report.links.clone(),
        shares: Vec::new(),
    }
}
