use std::sync::Once;

use serde_json::{Value, json};

use super::kubectl;

/// A container that runs a shell script with this much GPU memory.
pub(crate) fn container(name: &str, memory: &str, script: &str) -> Value {
    json!({
        "name": name,
        "image": "gpuquota:dev",
        "command": ["sh", "-c", script],
        "resources": {"limits": {"gpuquota.io/memory": memory}},
    })
}

/// A pod on `node-1` with one such container, called `main`.
pub(crate) fn pod(name: &str, memory: &str, script: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "nodeSelector": {"kubernetes.io/hostname": "node-1"},
            "containers": [container("main", memory, script)],
        },
    })
}

/// `object` with `value` at a path such as `spec.containers.0.env`.
pub(crate) fn with(mut object: Value, path: &str, value: Value) -> Value {
    let place = path.split('.').fold(&mut object, |place, step| match step.parse::<usize>() {
        Ok(index) => &mut place[index],
        Err(_) => &mut place[step],
    });
    *place = value;
    object
}

/// The name of a PriorityClass above the default.
pub(crate) const URGENT: &str = "urgent";

pub(crate) fn add_urgent_class() {
    static ONCE: Once = Once::new();
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": URGENT}, "value": 100});
    ONCE.call_once(|| drop(kubectl("apply -f -").input(&class).succeeds()));
}

pub(crate) fn urgent(pod: Value) -> Value {
    add_urgent_class();
    with(pod, "spec.priorityClassName", json!(URGENT))
}
