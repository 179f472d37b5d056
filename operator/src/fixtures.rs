//! Pods and quotas for the unit tests.

pub(crate) mod api_server;

use gpuquota_crds::{
    names::{MANAGED_LABEL, MEMORY_RESOURCE, QUOTA_GATE},
    node::ContainerReport,
};
use gpuquota_quota::Stage;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    pod::GpuPod,
    quota::{QuotaObject, StoredQuota},
    subset,
};

pub(crate) const NOW: Timestamp = Timestamp::UNIX_EPOCH;

pub(crate) fn quota(name: &str, spec: Value) -> QuotaObject {
    let stored = json!({"metadata": {"namespace": "team", "name": name}, "spec": spec});
    serde_json::from_value::<StoredQuota>(stored).unwrap().whole()
}

/// A pod behind the gate. Pods of one age queue in order of name.
pub(crate) fn gated(name: &str, gib: u64) -> GpuPod {
    GpuPod::of(&subset::pod(&gated_json(name, gib)).unwrap()).unwrap()
}

pub(crate) fn gated_json(name: &str, gib: u64) -> Value {
    json!({
        "metadata": {"name": name, "uid": name, "resourceVersion": "1", "creationTimestamp": NOW, "labels": {MANAGED_LABEL: "true"}},
        "spec": {
            "schedulingGates": [{"name": QUOTA_GATE}],
            "containers": [{"name": "main", "resources": {"limits": {MEMORY_RESOURCE: format!("{gib}Gi")}}}],
        },
    })
}

pub(crate) fn admitted(name: &str, gib: u64) -> GpuPod {
    let mut pod = gated(name, gib);
    pod.standing.stage = Stage::Admitted;
    pod
}

/// A container's report, with a value in each enum, and a field, that this release lacks.
pub(crate) fn newer_report(pod: &str, gpu: &str) -> Value {
    let mut report = json!(ContainerReport::default());
    let newer = json!({
        "pod": pod, "podUid": pod, "container": "main", "gpus": [gpu], "usedBytes": 1 << 30,
        "enforcement": "Firmware", "layers": ["Firmware", "Watchdog"], "waitingCause": "Cooling",
        "stops": 1, "lastStop": {"cause": "Idle", "usedBytes": 1, "limitBytes": 1}, "watts": 300,
    });
    json_patch::merge(&mut report, &newer);
    report
}
