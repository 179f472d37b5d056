//! The annotations with which pods ask to start together.

use gpuquota_quota::Gang;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::names::{GANG_ANNOTATION, GANG_SIZE_ANNOTATION};

pub const ANNOTATIONS: [&str; 2] = [GANG_ANNOTATION, GANG_SIZE_ANNOTATION];
/// With a plan's other admissions, their claims must fit in a quota's status.
pub const MAX_GANG_SIZE: usize = 512;
/// That of a label's value.
const MAX_NAME: usize = 63;

/// `None` for a pod that starts alone.
pub fn read(pod: &Pod) -> Result<Option<Gang>, String> {
    let fault = |annotation, fix: String| format!("metadata.annotations[{annotation}]: {fix}");
    let [name, size] = ANNOTATIONS.map(|key| pod.annotations().get(key).map(|text| text.trim()));
    let size = match (size, name) {
        (None, None) => return Ok(None),
        (None, Some(_)) => {
            let fix = format!("is missing beside {GANG_ANNOTATION}: add it, such as \"4\"");
            return Err(fault(GANG_SIZE_ANNOTATION, fix));
        }
        (Some(text), _) => text.parse().ok().filter(|size| (1..=MAX_GANG_SIZE).contains(size)),
    };
    let size = size.ok_or_else(|| {
        let fix =
            format!("write the number of pods that start together, from 1 to {MAX_GANG_SIZE}");
        fault(GANG_SIZE_ANNOTATION, fix)
    })?;
    let owners = pod.owner_references();
    let owner = owners.iter().find(|one| one.controller == Some(true)).or(owners.first());
    let id = match (name, owner) {
        _ if size == 1 => return Ok(None),
        (Some(name), _) if is_label_value(name) => name,
        (Some(_), _) => {
            let fix = format!(
                "write a name of up to {MAX_NAME} letters, digits, '-', '_' and '.', such as train-1"
            );
            return Err(fault(GANG_ANNOTATION, fix));
        }
        (None, Some(owner)) => &owner.uid,
        (None, None) => {
            let fix = "is missing, and the pod has no owner to group it by: give each member the same name";
            return Err(fault(GANG_ANNOTATION, fix.into()));
        }
    };
    Ok(Some(Gang { id: id.into(), is_named: name.is_some(), size }))
}

pub fn is_label_value(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= MAX_NAME
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || "-_.".contains(c))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn gang(annotations: Value, owned: bool) -> Result<Option<Gang>, String> {
        let owner = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "u"}]);
        let metadata =
            json!({"annotations": annotations, "ownerReferences": owned.then_some(owner)});
        read(&serde_json::from_value(json!({"metadata": metadata})).unwrap())
    }

    #[test]
    fn a_name_groups_pods_in_place_of_their_owner() {
        let id = |annotations| gang(annotations, true).unwrap().map(|gang| gang.id);
        assert_eq!(id(json!({GANG_SIZE_ANNOTATION: "2"})).unwrap(), "u");
        assert_eq!(id(json!({GANG_SIZE_ANNOTATION: " 2", GANG_ANNOTATION: "a"})).unwrap(), "a");
        assert_eq!(id(json!({GANG_SIZE_ANNOTATION: "1"})), None);
    }

    #[test]
    fn refusals_name_the_field_and_the_fix() {
        for (annotations, expected) in [
            (json!({GANG_SIZE_ANNOTATION: "0"}), "gang-size]: write the number of pods"),
            (json!({GANG_SIZE_ANNOTATION: "-1"}), "from 1 to 512"),
            (json!({GANG_SIZE_ANNOTATION: "513"}), "from 1 to 512"),
            (json!({GANG_ANNOTATION: "a"}), "gang-size]: is missing"),
            (json!({GANG_SIZE_ANNOTATION: "2"}), "gang]: is missing, and the pod has no owner"),
            (json!({GANG_SIZE_ANNOTATION: "2", GANG_ANNOTATION: "a,b"}), "gang]: write a name"),
            (json!({GANG_SIZE_ANNOTATION: "2", GANG_ANNOTATION: ""}), "gang]: write a name"),
        ] {
            let refusal = gang(annotations, false).unwrap_err();
            assert!(refusal.contains(expected), "{refusal}");
        }
    }
}
