//! GPUs and allocations for the unit tests.

use gpuquota_backend::Vendor;
use gpuquota_size::Bytes;

use super::{
    allocation::{Allocation, ContainerId, Stage},
    reading::{GpuReading, Holder},
};

pub(crate) fn id(pod: &str) -> ContainerId {
    ContainerId { pod_uid: pod.into(), container: "main".into() }
}

pub(crate) fn gpu(index: u32) -> GpuReading {
    GpuReading {
        id: format!("GPU-{index}"),
        vendor: Vendor::Nvidia,
        model: "Test".into(),
        total: Bytes::gib(17),
        usable: Bytes::gib(16),
        device_nodes: vec!["/dev/nvidiactl".into(), format!("/dev/nvidia{index}").into()],
        other_names: vec![format!("nvidia{index}")],
        links: Vec::new(),
        free: Ok(Bytes::gib(16)),
        holders: Some(Vec::new()),
        unmanaged: Bytes::ZERO,
        exclusion: None,
        activity: None,
        cordon: None,
    }
}

/// Each holder is a pod, its container if that has a grant, and what it holds.
pub(crate) fn holding<'a>(
    gpu: GpuReading,
    holders: impl IntoIterator<Item = (&'a str, Option<&'a str>, Bytes)>,
) -> GpuReading {
    let holder = |(pod, container, used): (&str, Option<&str>, _)| Holder {
        pod_uid: pod.into(),
        runtime_id: format!("{pod}/{}", container.unwrap_or_default()),
        container: container.map(Into::into),
        used,
        measured: used,
        listed: used,
        pids: [7].into(),
        ended: Vec::new(),
    };
    let mut holders: Vec<_> = holders.into_iter().map(holder).collect();
    holders.sort_by(|one, other| one.pod_uid.cmp(&other.pod_uid));
    GpuReading { holders: Some(holders), ..gpu }
}

pub(crate) fn allocation(pod: &str, gpus: &[&str], gib: u64, stage: Stage) -> Allocation {
    Allocation {
        id: id(pod),
        namespace: "team".into(),
        pod: pod.into(),
        slots: vec![format!("slot-{pod}")],
        gpus: gpus.iter().map(|&gpu| gpu.into()).collect(),
        per_gpu: Bytes::gib(gib),
        limiter: Some("build".into()),
        stage,
        ..Allocation::default()
    }
    .with_grants(|_| Bytes::ZERO)
}
