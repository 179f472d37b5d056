//! The edits that the webhook makes to a pod that it accepts.

use gpuquota_backend::Vendor;
use gpuquota_crds::{
    foreign::{self, Meaning},
    gang,
    names::{GANG_LABEL, MANAGED_LABEL, PREFIX, QUOTA_GATE, SCHEDULER_NAME},
    pod_request::{self, DeclaredRequest},
    record,
};
use gpuquota_placement::{ContainerRequest, GpuSelector};
use gpuquota_quota::Gang;
use gpuquota_size::Bytes;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::config::PodSettings;

/// Fills in the container's resources, or hides the GPUs from it. Returns warnings.
pub(super) fn container(
    container: &mut Value,
    declared: DeclaredRequest,
    share: Option<ContainerRequest>,
) -> Vec<String> {
    if let Some(share) = share {
        pod_request::write(&mut container["resources"], share);
    }
    let mut warnings = Vec::new();
    for runtime in Vendor::ALL.iter().filter_map(|vendor| vendor.conventions().runtime.as_ref()) {
        // A container's own value would override the agent's, and images often ask for all GPUs.
        let name = runtime.variable;
        let wanted = share.is_none().then(|| json!({"name": name, "value": runtime.no_gpus}));
        if let Some(env) = container.get_mut("env").and_then(Value::as_array_mut) {
            let before = env.len();
            env.retain(|entry| entry["name"] != name || Some(entry) == wanted.as_ref());
            if env.len() < before {
                warnings.push(format!(
                    "{}.env: {name} was dropped; gpuquota sets it",
                    declared.field()
                ));
            }
        }
        if let Some(wanted) = wanted {
            add_once(&mut container["env"], wanted);
        }
    }
    warnings
}

/// Hides the GPUs from each container that was `given` a count of 0, since its image may ask for all.
/// One that sets the variable itself, or asks for GPUs by another name, is left alone.
pub(super) fn without_gpus(given: &Value, mut pod: Value) -> Value {
    let is_count = |name: &str| foreign::meaning(name) == Some(Meaning::Count);
    let asks =
        |name: &str| is_count(name) || name.starts_with(PREFIX) || foreign::is_unsupported(name);
    for list in ["containers", "initContainers"] {
        for (index, container) in given["spec"][list].as_array().into_iter().flatten().enumerate() {
            let limits = || container["resources"]["limits"].as_object().into_iter().flatten();
            if limits().any(|(name, amount)| asks(name) && amount != "0") {
                continue;
            }
            let vendors = limits().filter(|(name, _)| is_count(name));
            let vendors =
                vendors.filter_map(|(name, _)| foreign::vendor(name)?.parse::<Vendor>().ok());
            for runtime in vendors.filter_map(|vendor| vendor.conventions().runtime.as_ref()) {
                let mut variables = container["env"].as_array().into_iter().flatten();
                if variables.all(|variable| variable["name"] != runtime.variable) {
                    let hidden = json!({"name": runtime.variable, "value": runtime.no_gpus});
                    add_once(&mut pod["spec"][list][index]["env"], hidden);
                }
            }
        }
    }
    pod
}

/// Replaces any record that the pod came with, such as a copy of another pod's.
pub(super) fn metadata(metadata: &mut Value, max_limit: Option<Bytes>, gang: Option<&Gang>) {
    if let Some(gang) = gang {
        metadata["labels"][GANG_LABEL] = json!(gang_label(gang));
    }
    metadata["labels"][MANAGED_LABEL] = json!("true");
    let annotations = &mut metadata["annotations"];
    if let Some(annotations) = annotations.as_object_mut() {
        annotations.retain(|key, _| !key.starts_with(record::RECORD_PREFIX));
    }
    for (key, value) in record::at_creation(max_limit) {
        annotations[key] = json!(value);
    }
}

/// An owner's UID may be any text.
pub(super) fn gang_label(gang: &Gang) -> String {
    match gang::is_label_value(&gang.id) {
        true => gang.id.clone(),
        false => format!("{:.32x}", Sha256::digest(&gang.id)),
    }
}

pub(super) fn scheduling(
    spec: &mut Value,
    is_bound: bool,
    selector: &GpuSelector,
    settings: &PodSettings,
) {
    // Also with no quota: one may be on its way, and only the leader's count is exact.
    if !is_bound {
        add_once(&mut spec["schedulingGates"], json!({"name": QUOTA_GATE}));
    }
    let scheduler = spec["schedulerName"].as_str().unwrap_or_default();
    if settings.replaced_schedulers.iter().any(|name| name == scheduler) {
        spec["schedulerName"] = json!(SCHEDULER_NAME);
    }
    for key in &settings.tolerations {
        let toleration = json!({"key": key, "operator": "Exists", "effect": "NoSchedule"});
        add_once(&mut spec["tolerations"], toleration);
    }
    // Other vendors' nodes would not have that runtime.
    let has_runtime = |name: &String| {
        name.parse::<Vendor>().is_ok_and(|vendor| vendor.conventions().runtime.is_some())
    };
    if let Some(class) = &settings.runtime_class
        && (selector.vendors.is_empty() || selector.vendors.iter().any(has_runtime))
        && spec["runtimeClassName"].is_null()
    {
        spec["runtimeClassName"] = json!(class);
    }
}

fn add_once(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) if items.contains(&item) => {}
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}
