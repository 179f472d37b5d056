//! The GPUs of a container that is already on its node, and so must have some, now or later.

use std::{cmp::Reverse, collections::HashMap};

use gpuquota_size::Bytes;

use crate::{
    gpu::{GpuCapacity, GpuShare, Obstacle},
    place::place,
    request::{ContainerRequest, Request},
};

/// The node could not hold the container even if it were empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "it needs {} on each of {} GPU(s), and this node has {suitable} of that size, vendor and model",
    share.size_text(), share.gpus
)]
pub struct NeverFits {
    share: ContainerRequest,
    suitable: usize,
}

/// Indices into `gpus` for the request's first container. The rest are those still to come.
///
/// `suggested` is kept if it fits once the pods that are leaving have gone: the extender has
/// planned other pods around it. Where nothing fits, these are the GPUs to wait on.
pub fn assign_gpus(
    gpus: &[GpuCapacity],
    request: &Request,
    suggested: &[String],
    is_leaving: impl Fn(&GpuShare) -> bool,
) -> Result<Vec<usize>, NeverFits> {
    let Some(&(_, share)) = request.containers.first() else { return Ok(Vec::new()) };
    let newcomer = |index: usize| request.share(share.on(&gpus[index]));
    let joins_a_fellow = |index: usize| {
        gpus[index].shares.iter().any(|held| request.is_fellow(held) && !is_leaving(held))
    };
    let suitable = (0..gpus.len()).filter(|&index| {
        suits(&gpus[index], request, &newcomer(index))
            && !(request.selector.keeps_apart && joins_a_fellow(index))
    });
    let suitable: Vec<_> = suitable.collect();
    let named = suitable.iter().copied().filter(|&index| suggested.contains(&gpus[index].id));
    let spares_the_rest = |chosen: &Vec<usize>| leaves_a_place(gpus, request, chosen);
    let named = first_of_one_vendor(gpus, named, share).ok().filter(spares_the_rest);
    let will_fit = |&index: &usize| {
        gpus[index].available && gpus[index].without(&is_leaving).admits(&newcomer(index)).is_ok()
    };
    if let Some(named) = named.as_ref().filter(|named| named.iter().all(will_fit)) {
        return Ok(named.clone());
    }
    let placed = |gpus: &[GpuCapacity]| place(gpus, request)?.gpus.into_iter().next();
    if let Some(chosen) = placed(gpus).or(named) {
        return Ok(chosen);
    }
    let mut nearest = suitable;
    nearest.sort_by_key(|&index| distance(&gpus[index], &newcomer(index)));
    let nearest = first_of_one_vendor(gpus, nearest.into_iter(), share)?;
    match spares_the_rest(&nearest) {
        true => Ok(nearest),
        false => Ok(placed(&vacated(gpus, request)).unwrap_or(nearest)),
    }
}

/// The GPUs at their best: healthy, and with only this pod's containers on them.
fn vacated(gpus: &[GpuCapacity], request: &Request) -> Vec<GpuCapacity> {
    let own = gpus.iter().map(|gpu| gpu.without(|held| held.pod_uid != request.pod_uid));
    own.map(|gpu| GpuCapacity { available: true, unmanaged: Bytes::ZERO, ..gpu }).collect()
}

/// Whether the later containers could ever start, with the first on these GPUs.
fn leaves_a_place(gpus: &[GpuCapacity], request: &Request, chosen: &[usize]) -> bool {
    let [(_, first), rest @ ..] = request.containers.as_slice() else { return true };
    rest.is_empty() || {
        let mut gpus = vacated(gpus, request);
        request.take(*first, &mut gpus, chosen);
        place(&gpus, &Request { containers: rest.to_vec(), ..request.clone() }).is_some()
    }
}

/// A pod's own containers leave together, so one must never wait for another's memory.
fn suits(gpu: &GpuCapacity, request: &Request, newcomer: &GpuShare) -> bool {
    let siblings = gpu.shares.iter().filter(|held| held.pod_uid == newcomer.pod_uid);
    let needed: Bytes = siblings.chain([newcomer]).map(|held| held.memory).sum();
    gpu.usable >= needed && request.accepts(gpu)
}

/// How far a GPU is from having room. The least is the nearest.
fn distance(gpu: &GpuCapacity, newcomer: &GpuShare) -> impl Ord + use<> {
    let admitted = gpu.admits(newcomer);
    let taken = admitted == Err(Obstacle::Taken);
    (!gpu.available, admitted.is_err(), taken, Reverse(gpu.free()), gpu.reserved())
}

/// The first vendor to fill the count is the one whose worst GPU is best.
fn first_of_one_vendor(
    gpus: &[GpuCapacity],
    ranked: impl Iterator<Item = usize>,
    share: ContainerRequest,
) -> Result<Vec<usize>, NeverFits> {
    let mut by_vendor = HashMap::<_, Vec<_>>::new();
    for index in ranked {
        let chosen = by_vendor.entry(&gpus[index].vendor).or_default();
        chosen.push(index);
        if chosen.len() as u64 == share.gpus {
            return Ok(chosen.clone());
        }
    }
    Err(NeverFits { share, suitable: by_vendor.values().map(Vec::len).max().unwrap_or(0) })
}
