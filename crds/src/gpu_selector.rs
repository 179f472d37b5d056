//! The annotations with which a pod narrows its choice of GPUs.

pub use gpuquota_placement::{GpuSelector, Policy, is_named, short_id};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::names::{
    AVOID_GPU_IDS_ANNOTATION, AVOID_MODEL_ANNOTATION, EXCLUSIVE_ANNOTATION, GPU_IDS_ANNOTATION,
    MODEL_ANNOTATION, POLICY_ANNOTATION, VENDOR_ANNOTATION,
};

pub const ANNOTATIONS: [&str; 7] = [
    VENDOR_ANNOTATION,
    MODEL_ANNOTATION,
    AVOID_MODEL_ANNOTATION,
    GPU_IDS_ANNOTATION,
    AVOID_GPU_IDS_ANNOTATION,
    EXCLUSIVE_ANNOTATION,
    POLICY_ANNOTATION,
];
const VENDORS: [&str; 3] = ["nvidia", "amd", "intel"];
/// Room for a hundred UUIDs.
const MAX_LENGTH: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("metadata.annotations[{annotation}]: {fix}")]
pub struct SelectorError {
    annotation: &'static str,
    fix: String,
}

pub fn read(pod: &Pod) -> Result<GpuSelector, SelectorError> {
    let vendors = list(pod, VENDOR_ANNOTATION)?;
    if let Some(unknown) = vendors.iter().find(|vendor| !VENDORS.contains(&vendor.as_str())) {
        let fix = format!("{unknown:?} is not a vendor: use {}", VENDORS.join(", "));
        return Err(SelectorError { annotation: VENDOR_ANNOTATION, fix });
    }
    let exclusive = match list(pod, EXCLUSIVE_ANNOTATION)?.join(",").as_str() {
        "true" => true,
        "false" | "" => false,
        other => {
            let fix = format!("{other:?} must be \"true\" or \"false\"");
            return Err(SelectorError { annotation: EXCLUSIVE_ANNOTATION, fix });
        }
    };
    let policy = Some(list(pod, POLICY_ANNOTATION)?.join(",")).filter(|text| !text.is_empty());
    let policy = policy.map(|text| text.parse()).transpose();
    Ok(GpuSelector {
        vendors,
        models: list(pod, MODEL_ANNOTATION)?,
        avoided_models: list(pod, AVOID_MODEL_ANNOTATION)?,
        ids: list(pod, GPU_IDS_ANNOTATION)?,
        avoided_ids: list(pod, AVOID_GPU_IDS_ANNOTATION)?,
        exclusive,
        policy: policy.map_err(|fix| SelectorError { annotation: POLICY_ANNOTATION, fix })?,
        ..GpuSelector::default()
    })
}

fn list(pod: &Pod, annotation: &'static str) -> Result<Vec<String>, SelectorError> {
    let text = pod.annotations().get(annotation).map_or("", String::as_str);
    if text.len() > MAX_LENGTH {
        return Err(SelectorError {
            annotation,
            fix: format!("shorten it to {MAX_LENGTH} characters"),
        });
    }
    Ok(text
        .split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .map(str::to_lowercase)
        .collect())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn selector(annotations: Value) -> Result<GpuSelector, SelectorError> {
        read(&serde_json::from_value(json!({"metadata": {"annotations": annotations}})).unwrap())
    }

    #[test]
    fn lists_ignore_case_and_spaces() {
        let read = selector(json!({
            VENDOR_ANNOTATION: "NVIDIA, amd,", MODEL_ANNOTATION: "A100", EXCLUSIVE_ANNOTATION: "True",
        }));
        let vendors = vec!["nvidia".into(), "amd".into()];
        let models = vec!["a100".into()];
        assert_eq!(
            read,
            Ok(GpuSelector { vendors, models, exclusive: true, ..GpuSelector::default() })
        );
        let policy = selector(json!({POLICY_ANNOTATION: " Spread"})).unwrap().policy;
        assert_eq!(policy, Some(Policy::Spread));
    }

    #[test]
    fn each_list_rules_gpus_out() {
        let accepts = |annotation: &str, list| {
            selector(json!({annotation: list})).unwrap().accepts("GPU-a-1", "nvidia", "NVIDIA A100")
        };
        for (annotation, passes, fails) in [
            (VENDOR_ANNOTATION, "amd,nvidia", "amd"),
            (MODEL_ANNOTATION, "h100,a100", "h100"),
            (AVOID_MODEL_ANNOTATION, "h100", "h100,A100"),
            (GPU_IDS_ANNOTATION, "GPU-b,GPU-A-1", "GPU-ab"),
            (GPU_IDS_ANNOTATION, "GPU-a", "GPU"),
            (AVOID_GPU_IDS_ANNOTATION, "GPU-b", "gpu-a"),
        ] {
            assert!(accepts(annotation, passes) && !accepts(annotation, fails), "{annotation}");
        }
    }

    #[test]
    fn a_typo_is_refused_with_the_choices() {
        let vendor = selector(json!({VENDOR_ANNOTATION: "nvida"})).unwrap_err().to_string();
        assert!(vendor.contains("use nvidia, amd, intel"), "{vendor}");
        let exclusive = selector(json!({EXCLUSIVE_ANNOTATION: "yes"})).unwrap_err().to_string();
        assert!(exclusive.contains("\"true\" or \"false\""), "{exclusive}");
        let policy = selector(json!({POLICY_ANNOTATION: "pack"})).unwrap_err().to_string();
        assert!(policy.contains("\"binpack\" or \"spread\""), "{policy}");
    }
}
