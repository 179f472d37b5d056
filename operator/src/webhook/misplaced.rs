//! Settings of ours that would have no effect, for their spelling or their place. Pure.

use gpuquota_crds::{gang, gpu_selector, names::LIMIT_ANNOTATION_PREFIX};
use serde_json::Value;

/// How the annotations that gpuquota itself writes begin.
const WRITTEN: [&str; 2] = ["record.gpuquota.io/", "compat.gpuquota.io/"];
/// For each kind of mistake.
const MAX_WARNINGS: usize = 8;

fn settings() -> Vec<&'static str> {
    [&gpu_selector::ANNOTATIONS[..], &gang::ANNOTATIONS].concat()
}

fn is_setting(key: &str) -> bool {
    key.starts_with(LIMIT_ANNOTATION_PREFIX) || settings().contains(&key)
}

/// The keys of its labels or annotations whose prefix looks like ours.
fn keys<'a>(object: &'a Value, map: &str) -> impl Iterator<Item = &'a String> {
    let all = object["metadata"][map].as_object().into_iter().flat_map(|map| map.keys());
    all.filter(|key| key.split_once('/').is_some_and(|(prefix, _)| prefix.contains("gpuquota")))
}

pub(super) fn in_pod(pod: &Value) -> Vec<String> {
    let is_known = |key: &str| is_setting(key) || WRITTEN.iter().any(|it| key.starts_with(it));
    let unknown = keys(pod, "annotations").filter(|key| !is_known(key)).map(|key| {
        let known = settings().join(", ");
        format!(
            "annotation {key:?} has no effect; known: {known}, {LIMIT_ANNOTATION_PREFIX}CONTAINER"
        )
    });
    let labels = keys(pod, "labels")
        .filter(|key| is_setting(key) && pod["metadata"]["annotations"][key].is_null())
        .map(|key| format!("label {key:?} has no effect; make it an annotation"));
    unknown.take(MAX_WARNINGS).chain(labels.take(MAX_WARNINGS)).collect()
}

/// Those that a workload has, and the template of its pods lacks.
pub(super) fn on_workload(workload: &Value, template: &Value) -> Vec<String> {
    let all = keys(workload, "annotations").chain(keys(workload, "labels"));
    all.filter(|key| is_setting(key) && template["metadata"]["annotations"][key].is_null())
        .map(|key| format!("{key:?} has no effect on the workload itself; make it an annotation of its pod template"))
        .take(MAX_WARNINGS)
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_setting_that_is_misspelt_or_misplaced_is_named() {
        let with = |map: &str, key: &str| json!({"metadata": {map: {key: "x"}}});
        for (map, key, count) in [
            ("annotations", "gpuquota.io/vendr", 1),
            ("annotations", "limits.gpuquota.io/main", 1),
            ("annotations", "gpuquota.com/vendor", 1),
            ("labels", "gpuquota.io/vendor", 1),
            ("annotations", "limit.gpuquota.io/main", 0),
            ("annotations", "record.gpuquota.io/version", 0),
            ("annotations", "example.com/gpuquota", 0),
            ("labels", "gpuquota.io/managed", 0),
        ] {
            assert_eq!(in_pod(&with(map, key)).len(), count, "{key}");
        }
        let annotated = with("annotations", "gpuquota.io/model");
        assert_eq!(on_workload(&annotated, &json!({})).len(), 1);
        assert_eq!(on_workload(&annotated, &annotated), [""; 0]);
    }
}
