//! What a bundle keeps of each object. Pure.
//!
//! Of objects that are not ours, only the listed fields are kept, so a new field cannot leak.

use serde_json::{Map, Value, json};

fn only(object: &Value, fields: &[&str]) -> Value {
    fields.iter().filter_map(|&field| Some((field, object.get(field)?.clone()))).collect()
}

fn each(list: &Value, keep: impl Fn(&Value) -> Value) -> Value {
    list.as_array().into_iter().flatten().map(keep).collect()
}

fn ours(map: &Value) -> Map<String, Value> {
    let entries = map.as_object().into_iter().flatten();
    let is_ours =
        |key: &str| key.split_once('/').is_some_and(|(it, _)| it.ends_with("gpuquota.io"));
    entries.filter(|(key, _)| is_ours(key)).map(|(key, it)| (key.clone(), it.clone())).collect()
}

fn metadata(object: &Value) -> Value {
    let all = &object["metadata"];
    let mut kept = only(
        all,
        &["namespace", "name", "uid", "creationTimestamp", "deletionTimestamp", "ownerReferences"],
    );
    for map in ["labels", "annotations"] {
        kept[map] = ours(&all[map]).into();
    }
    kept
}

/// gpuquota's own objects, without others' metadata and without the values of variables.
pub(super) fn own(object: &Value) -> Value {
    let mut kept = object.clone();
    kept["metadata"] = metadata(object);
    if let Some(template) = kept.pointer_mut("/spec/template") {
        template["metadata"] = metadata(template);
        for list in ["initContainers", "containers"] {
            for container in template["spec"][list].as_array_mut().into_iter().flatten() {
                container["env"] = each(&container["env"], |it| only(it, &["name"]));
            }
        }
    }
    kept
}

/// The chart's values, without the labels and annotations that they put on gpuquota's pods.
pub(super) fn values(set: &Value) -> Value {
    let Some(fields) = set.as_object() else { return set.clone() };
    let kept = fields.iter().map(|(name, value)| match name.as_str() {
        "commonLabels" | "podLabels" | "podAnnotations" => (name, "(left out)".into()),
        _ => (name, values(value)),
    });
    kept.collect()
}

/// `None` for a node that has none of our labels.
pub(super) fn node(node: &Value) -> Option<Value> {
    (!ours(&node["metadata"]["labels"]).is_empty()).then(|| {
        json!({
            "metadata": metadata(node),
            "spec": only(&node["spec"], &["taints", "unschedulable"]),
            "status": only(&node["status"], &["allocatable", "conditions", "nodeInfo", "runtimeHandlers"]),
        })
    })
}

/// `None` for a pod that has nothing to do with gpuquota.
pub(super) fn pod(pod: &Value) -> Option<Value> {
    let (labels, all) = (&pod["metadata"]["labels"], &pod["spec"]);
    let asks = |it: &Value| !ours(&it["resources"]["limits"]).is_empty();
    let mut containers =
        ["initContainers", "containers"].into_iter().filter_map(|it| all[it].as_array()).flatten();
    if !containers.any(asks) && labels["app.kubernetes.io/name"] != "gpuquota" {
        return None;
    }
    let mut spec = only(
        all,
        &["nodeName", "schedulerName", "schedulingGates", "priority", "runtimeClassName"],
    );
    for list in ["initContainers", "containers"] {
        spec[list] = each(&all[list], |it| only(it, &["name", "resources", "restartPolicy"]));
    }
    let mut status = only(&pod["status"], &["phase", "reason", "conditions"]);
    for list in ["initContainerStatuses", "containerStatuses"] {
        status[list] = each(&pod["status"][list], |container| {
            let mut kept = only(container, &["name", "ready", "restartCount"]);
            for field in ["state", "lastState"] {
                // Not the message, which is the program's own output.
                let states = container[field].as_object().into_iter().flatten();
                kept[field] =
                    states.map(|(name, it)| (name, only(it, &["reason", "exitCode"]))).collect();
            }
            kept
        });
    }
    Some(json!({"metadata": metadata(pod), "spec": spec, "status": status}))
}

/// Ours, and those about our own pods. The kubelet's others can quote a workload's commands and output.
pub(super) fn event(event: &Value, own_namespace: &str) -> Option<Value> {
    let starts = |text: &Value| text.as_str().is_some_and(|it| it.starts_with("gpuquota"));
    let about = &event["involvedObject"];
    let is_kept = starts(&event["reportingComponent"])
        || about["namespace"] == own_namespace && starts(&about["name"]);
    let fields = [
        "involvedObject",
        "type",
        "reason",
        "message",
        "eventTime",
        "lastTimestamp",
        "count",
        "series",
    ];
    is_kept.then(|| only(event, &fields))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures;

    #[test]
    fn other_systems_settings_are_left_out_of_the_values() {
        let agent = |annotations| json!({"agent": {"podAnnotations": annotations, "dmem": true}});
        assert_eq!(values(&agent(json!({"vault/token": "hunter2"}))), agent(json!("(left out)")));
    }

    #[test]
    fn a_workloads_own_text_is_left_out_and_our_figures_stay() {
        let given = (fixtures::pod("a", "4Gi").memory("WithinLimit", "used=1Gi"))
            .set("metadata annotations kubectl.kubernetes.io/last-applied-configuration", "hunter2")
            .set("metadata labels user", "hunter2")
            .set("spec containers 0 env", json!([{"name": "PASSWORD", "value": "hunter2"}]))
            .set("spec containers 0 args", json!(["hunter2"]))
            .state(json!({"terminated": {"exitCode": 137, "message": "hunter2"}}));
        let kept = pod(&json!(given.clone().build())).unwrap().to_string();
        assert!(!kept.contains("hunter2"), "{kept}");
        assert!(["4Gi", "used=1Gi", "137"].iter().all(|part| kept.contains(part)), "{kept}");
        let patched = json!({"spec": {"template": given.clone().set("spec containers 0 args", json!([])).build()}});
        assert!(!own(&patched)["spec"]["template"]["spec"].to_string().contains("hunter2"));
        assert_eq!(pod(&json!(given.set("spec containers 0 resources", json!({})).build())), None);

        let from =
            |source| event(&json!({"reportingComponent": source}), "gpuquota-system").is_some();
        assert!(from("gpuquota.io/operator") && !from("kubelet"));
    }
}
