//! Who holds what on a node's GPUs, worked out away from the node.

use gpuquota_size::Bytes;

use crate::{
    assign::assign_gpus,
    gpu::GpuCapacity,
    request::{ContainerRequest, Request},
};

/// Where a container is known to be.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Seat {
    pub gpus: Vec<String>,
    /// Over all of them, once the agent has said.
    pub reserved: Option<Bytes>,
}

/// Adds the pods' shares to `gpus`. `seat` is asked with a pod's position and a container's name.
///
/// Containers that have none go where the agent will put them, so the pods must be in order of age.
pub fn occupy(
    gpus: &mut [GpuCapacity],
    pods: &[&Request],
    seat: impl Fn(usize, &str) -> Option<Seat>,
) {
    let mut unplaced = Vec::new();
    for (position, &pod) in pods.iter().enumerate() {
        let mut rest = Vec::new();
        for (container, share) in &pod.containers {
            let Some(Seat { gpus: ids, reserved }) = seat(position, container) else {
                rest.push((container.clone(), *share));
                continue;
            };
            let reported = reserved.filter(|_| share.percent.is_some());
            let share = reported.map_or(*share, |total| ContainerRequest::even(total, share.gpus));
            let named: Vec<_> =
                (0..gpus.len()).filter(|&one| ids.contains(&gpus[one].id)).collect();
            pod.take(share, gpus, &named);
        }
        if !rest.is_empty() {
            unplaced.push(Request { containers: rest, ..pod.clone() });
        }
    }
    for mut request in unplaced {
        while !request.containers.is_empty() {
            let indices = assign_gpus(gpus, &request, &[], |_| false).unwrap_or_default();
            let (_, share) = request.containers.remove(0);
            request.take(share, gpus, &indices);
        }
    }
}
