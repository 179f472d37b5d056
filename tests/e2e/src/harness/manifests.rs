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

/// `pod` with a priority above the default. Its PriorityClass is made if it is missing.
pub(crate) fn urgent(pod: Value) -> Value {
    static CLASS: Once = Once::new();
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 100});
    CLASS.call_once(|| drop(kubectl("apply -f -").input(&class).succeeds()));
    with(pod, "spec.priorityClassName", json!("urgent"))
}
