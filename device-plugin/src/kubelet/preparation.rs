//! From a pod's container to what the service prepares for it.

use anyhow::Context;
use gpuquota_crds::{
    gpu_selector::{self, Policy},
    nomination::Nomination,
    pod_limits,
    pod_request::{DeclaredRequest, MAX_CONTAINER_GPUS},
    record,
};
use gpuquota_ledger::MAX_GPUS;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::state::{ContainerId, GpuChoice, Preparation};

const _: () =
    assert!(MAX_CONTAINER_GPUS <= MAX_GPUS as u64, "a ledger must hold any container's GPUs");

pub(super) fn of(
    pod: &Pod,
    declared: DeclaredRequest,
    slots: Vec<String>,
    policy: Policy,
) -> Preparation {
    let container = declared.container.name.clone();
    let limit = pod_limits::in_force(pod).into_iter().find(|(name, _)| *name == container);
    Preparation {
        id: ContainerId { pod_uid: pod.uid().unwrap_or_default(), container },
        namespace: pod.namespace().unwrap_or_default(),
        pod: pod.name_any(),
        slots,
        limit: limit.map(|(_, size)| size),
        priority: pod.spec.as_ref().and_then(|spec| spec.priority).unwrap_or(0),
        gpus: choice(pod, declared, policy)
            .unwrap_or_else(|why| GpuChoice::Invalid(why.to_string())),
    }
}

fn choice(pod: &Pod, declared: DeclaredRequest, policy: Policy) -> anyhow::Result<GpuChoice> {
    declared.share(None)?.context("it asks for no GPU memory")?;
    // A request leaves out a GPU selector that it cannot read.
    gpu_selector::read(pod)?;
    let mut request = gpuquota_crds::placement::request(pod, policy);
    let position = request.containers.iter().position(|one| one.0 == declared.container.name);
    request.containers.drain(..position.unwrap_or_default());
    // Another scheduler's pod may still have had GPUs kept for it.
    let kept = || Nomination::read(pod.annotations())?.place?.gpus.remove(&declared.container.name);
    let suggested =
        record::choice(pod.annotations()).remove(&declared.container.name).or_else(kept);
    Ok(GpuChoice::Choose { request: Box::new(request), suggested: suggested.unwrap_or_default() })
}
