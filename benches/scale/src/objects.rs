//! The nodes, reports and pods that the benchmark makes.

use gpuquota_crds::{
    names::{GPU_RESOURCE, MEMORY_RESOURCE},
    node::{ContainerReport, GpuReport, NodeStatus},
    pod_request::ContainerRequest,
};
use gpuquota_size::Bytes;
use serde_json::{Value, json};

pub(crate) const GPUS: usize = 8;
pub(crate) const USABLE: Bytes = Bytes::mib(24_000);
/// Keeps the cluster's real nodes and its own pods apart from the benchmark's.
pub(crate) const LABEL: &str = "scale-test";

pub(crate) fn node_name(index: usize) -> String {
    format!("virtual-{index:04}")
}

pub(crate) fn node(name: &str) -> Value {
    let resources = json!({"cpu": "96", "memory": "768Gi", "pods": "250", GPU_RESOURCE: "880"});
    json!({
        "metadata": {"name": name, "labels": {LABEL: "true", "kubernetes.io/hostname": name}},
        "spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    })
}

/// As long as NVIDIA's UUIDs.
pub(crate) fn gpu_id(node: &str, index: usize) -> String {
    format!("GPU-{index:08}-0000-0000-0000-{node:0>12}")
}

/// GPUs joined by a switch, as on most nodes of eight.
pub(crate) fn report(node: &str, containers: Vec<ContainerReport>) -> NodeStatus {
    let gpu = |index| GpuReport {
        id: gpu_id(node, index),
        vendor: "nvidia".into(),
        model: "NVIDIA A30".into(),
        healthy: true,
        total_bytes: Bytes::gib(24),
        usable_bytes: USABLE,
        links: (0..GPUS).filter(|&other| other != index).map(|other| gpu_id(node, other)).collect(),
        ..GpuReport::default()
    };
    NodeStatus { gpus: (0..GPUS).map(gpu).collect(), containers, ..NodeStatus::default() }
}

pub(crate) fn pod(name: &str, scheduler: &str, share: ContainerRequest) -> Value {
    let limits =
        json!({MEMORY_RESOURCE: share.total().to_string(), GPU_RESOURCE: share.gpus.to_string()});
    json!({
        "metadata": {"name": name, "labels": {LABEL: "true"}},
        "spec": {
            "schedulerName": scheduler,
            "nodeSelector": {LABEL: "true"},
            // No kubelet would end it.
            "terminationGracePeriodSeconds": 0,
            "containers": [{
                "name": "main",
                "image": "none",
                "resources": {"requests": {"cpu": "500m", "memory": "1Gi"}, "limits": limits},
            }],
        },
    })
}

/// The same mix in every run: 70% on one GPU, 20% on two and 10% on four. With more shares
/// of over half a GPU, every placement would stop at the same point, for want of empty GPUs.
pub(crate) fn mixed_shares() -> impl Iterator<Item = ContainerRequest> {
    let mut random = fastrand::Rng::with_seed(1);
    std::iter::repeat_with(move || {
        let (gpus, sizes): (u64, &[u64]) = match random.u8(0..10) {
            0..7 => (1, &[2, 3, 4, 6, 8, 10, 11, 16, 20]),
            7..9 => (2, &[8, 11, 20]),
            _ => (4, &[11, 20]),
        };
        ContainerRequest::sized(gpus, Bytes::gib(sizes[random.usize(..sizes.len())]))
    })
}
