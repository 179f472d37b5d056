//! Which GPUs a new container gets. The state's only use of `gpuquota_placement`.

use gpuquota_placement::{self as placement, GpuShare, Request};
use gpuquota_size::Bytes;

use super::{allocation::Allocation, reading::GpuReading};

pub(super) const NEGLIGIBLE: Bytes = placement::NEGLIGIBLE;

pub(crate) enum GpuChoice {
    /// The caller has chosen.
    Given { gpus: Vec<String>, per_gpu: Bytes },
    /// For the request's first container: `suggested` where that still fits, or else the best.
    Choose { request: Box<Request>, suggested: Vec<String> },
    /// The pod's request cannot be read, for this reason.
    Invalid(String),
}

/// Gives `new` its GPUs and reservation, or says why it can never have any.
pub(super) fn assign<'a>(
    new: &mut Allocation,
    choice: GpuChoice,
    gpus: &[GpuReading],
    present: impl Iterator<Item = &'a Allocation> + Clone,
    is_leaving: impl Fn(&str) -> bool,
) -> Result<(), String> {
    match choice {
        GpuChoice::Invalid(why) => return Err(why),
        GpuChoice::Given { gpus, per_gpu } => (new.gpus, new.per_gpu) = (gpus, per_gpu),
        GpuChoice::Choose { request, suggested } => {
            let views: Vec<_> = gpus.iter().map(|gpu| view(gpu, present.clone())).collect();
            let chosen = placement::assign_gpus(&views, &request, &suggested, |share| {
                share.pod_uid != request.pod_uid && is_leaving(&share.pod_uid)
            });
            let chosen = chosen.map_err(|never| never.to_string())?;
            let chosen = || chosen.iter().map(|&index| &views[index]);
            new.gpus = chosen().map(|gpu| gpu.id.clone()).collect();
            new.per_gpu =
                request.containers.first().map(|one| one.1.on_each(chosen())).unwrap_or_default();
            (new.exclusive, new.job) = (request.selector.exclusive, request.job);
        }
    }
    Ok(())
}

/// Whether `waiter`'s reservation fits on `gpu` beside those of `holding`, or why not.
pub(super) fn admits(
    gpu: &GpuReading,
    holding: &[&Allocation],
    waiter: &Allocation,
) -> Result<(), String> {
    view(gpu, holding.iter().copied()).admits(&share(waiter)).map_err(|why| why.to_string())
}

/// What new reservations and loans may add up to, with those in force.
pub(super) fn offered(gpu: &GpuReading) -> Bytes {
    placement::offered(gpu.usable, gpu.unmanaged)
}

fn view<'a>(
    gpu: &GpuReading,
    allocations: impl Iterator<Item = &'a Allocation> + Clone,
) -> placement::GpuCapacity {
    let allocations = allocations.filter(|one| one.gpus.contains(&gpu.id));
    let loan = |one: &Allocation| one.held_on(&gpu.id).saturating_sub(one.per_gpu);
    placement::GpuCapacity {
        lent: allocations.clone().map(loan).sum(),
        id: gpu.id.clone(),
        vendor: gpu.vendor.name().into(),
        model: gpu.model.clone(),
        links: gpu.links.clone(),
        available: gpu.why_closed().is_none(),
        unmanaged: gpu.usable.saturating_sub(offered(gpu)),
        usable: gpu.usable,
        shares: allocations.map(share).collect(),
    }
}

fn share(allocation: &Allocation) -> GpuShare {
    GpuShare {
        pod_uid: allocation.id.pod_uid.clone(),
        job: allocation.job.clone(),
        memory: allocation.per_gpu,
        exclusive: allocation.exclusive,
    }
}
