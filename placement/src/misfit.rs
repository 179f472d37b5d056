//! Why a pod does not fit a node.

use gpuquota_size::Bytes;

use crate::{gpu::GpuCapacity, place::place, request::Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misfit {
    /// None of its GPUs is of a vendor, model and identity that the pod accepts.
    NotWanted,
    /// They could not hold it even if they were empty.
    TooSmall { gpus: usize, largest: Bytes },
    /// It would need GPUs that take no new pods.
    Unavailable,
    /// It wants GPUs to itself, and too few are empty.
    Shared,
    /// `largest` is the most that is free on one GPU that it may use.
    Full { largest: Bytes },
}

/// For a pod that [`place`] has refused.
pub fn misfit(gpus: &[GpuCapacity], request: &Request) -> Misfit {
    let wanted = || gpus.iter().filter(|gpu| gpu.usable > Bytes::ZERO && request.accepts(gpu));
    let Some(largest) = wanted().map(|gpu| gpu.usable).max() else { return Misfit::NotWanted };
    let blank = |gpu: &GpuCapacity| GpuCapacity {
        vendor: gpu.vendor.clone(),
        available: gpu.available,
        usable: gpu.usable,
        ..GpuCapacity::default()
    };
    let mut empty: Vec<_> = wanted().map(blank).collect();
    let sizes = Request { containers: request.containers.clone(), ..Request::default() };
    if place(&empty, &sizes).is_none() {
        empty.iter_mut().for_each(|gpu| gpu.available = true);
        return match place(&empty, &sizes) {
            Some(_) => Misfit::Unavailable,
            None => Misfit::TooSmall { gpus: empty.len(), largest },
        };
    }
    if request.selector.exclusive && wanted().any(|gpu| !gpu.shares.is_empty()) {
        return Misfit::Shared;
    }
    let free = gpus.iter().filter(|gpu| request.may_use(gpu)).map(GpuCapacity::free);
    Misfit::Full { largest: free.max().unwrap_or_default() }
}
