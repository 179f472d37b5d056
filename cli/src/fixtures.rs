//! Objects for the unit tests.

use gpuquota_crds::{
    GpuNode,
    node::{GpuReport, NodeSpec, NodeStatus},
};
use gpuquota_size::Bytes;
use k8s_openapi::api::core::v1::{Event, Pod};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(crate) const CREATED: &str = "2026-01-01T00:00:00Z";

pub(crate) fn object<K: DeserializeOwned>(value: Value) -> K {
    serde_json::from_value(value).unwrap()
}

#[derive(Clone)]
pub(crate) struct PodBuilder(Value);

/// Admitted and not yet scheduled, with one container called `main`.
pub(crate) fn pod(name: &str, memory: &str) -> PodBuilder {
    PodBuilder(json!({
        "metadata": {
            "name": name, "namespace": "team", "uid": name, "creationTimestamp": CREATED,
            "labels": {"gpuquota.io/managed": "true"},
            "annotations": {"record.gpuquota.io/version": "1"},
        },
        "spec": {"containers": [{"name": "main", "resources": {"limits": {"gpuquota.io/memory": memory}}}]},
        "status": {"phase": "Pending", "conditions": []},
    }))
}

impl PodBuilder {
    /// `path` is split at spaces.
    pub(crate) fn set(mut self, path: &str, value: impl Into<Value>) -> Self {
        let place = path.split(' ').fold(&mut self.0, |place, step| match step.parse::<usize>() {
            Ok(index) => &mut place[index],
            Err(_) => &mut place[step],
        });
        *place = value.into();
        self
    }

    pub(crate) fn condition(mut self, kind: &str, reason: &str, message: &str) -> Self {
        let condition =
            json!({"type": kind, "status": "False", "reason": reason, "message": message});
        self.0["status"]["conditions"].as_array_mut().unwrap().push(condition);
        self
    }

    pub(crate) fn queued(self, message: &str) -> Self {
        self.set("spec schedulingGates", json!([{"name": "gpuquota.io/quota"}])).condition(
            "gpuquota.io/Admitted",
            "Queued",
            message,
        )
    }

    /// Running since it was created.
    pub(crate) fn memory(self, reason: &str, figures: &str) -> Self {
        self.set("spec nodeName", "node-1")
            .set("status phase", "Running")
            .set("status startTime", CREATED)
            .condition("gpuquota.io/Memory", reason, &format!("container=main {figures}"))
    }

    pub(crate) fn enforced(self, reason: &str) -> Self {
        self.condition("gpuquota.io/Enforced", reason, "main: evidence")
    }

    pub(crate) fn max_limit(self, size: &str) -> Self {
        self.set("metadata annotations record.gpuquota.io/max-limit", size)
    }

    pub(crate) fn state(self, state: Value) -> Self {
        let status = json!({"name": "main", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state});
        self.set("status containerStatuses", json!([status]))
    }

    pub(crate) fn owner(self, kind: &str, name: &str) -> Self {
        let owner = json!({"apiVersion": "v1", "kind": kind, "name": name, "uid": name, "controller": true});
        self.set("metadata ownerReferences", json!([owner]))
    }

    pub(crate) fn build(self) -> Pod {
        object(self.0)
    }
}

pub(crate) fn event(pod: &str, reason: &str, message: &str) -> Event {
    object(
        json!({"metadata": {}, "involvedObject": {"uid": pod}, "reason": reason, "message": message}),
    )
}

pub(crate) fn denial(pod: &str, asked: &str) -> Event {
    let note = format!("container main was denied {asked} of GPU memory: its limit is 4Gi");
    event(pod, "GpuMemoryDenied", &note)
}

/// With two empty NVIDIA GPUs of 16Gi.
pub(crate) fn gpu_node(name: &str, change: impl FnOnce(&mut NodeStatus)) -> GpuNode {
    let gpu = |index| GpuReport {
        id: format!("GPU-{index}"),
        vendor: "nvidia".into(),
        model: "T4".into(),
        healthy: true,
        usable_bytes: Bytes::gib(16),
        ..GpuReport::default()
    };
    let mut status = NodeStatus { gpus: vec![gpu(0), gpu(1)], ..NodeStatus::default() };
    change(&mut status);
    GpuNode { status: Some(status), ..GpuNode::new(name, NodeSpec::default()) }
}

pub(crate) fn set_ready(status: &mut NodeStatus, reason: &str, message: &str) {
    status.conditions = vec![object(json!({
        "type": "Ready", "status": "False", "reason": reason, "message": message, "lastTransitionTime": CREATED,
    }))];
}
