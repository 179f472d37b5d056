//! HAMi's and Volcano's annotations that choose among GPUs, and the vendor that a resource's name implies.

use gpuquota_crds::{
    gpu_selector::Policy,
    names::{
        AVOID_GPU_IDS_ANNOTATION, AVOID_MODEL_ANNOTATION, GPU_IDS_ANNOTATION, MODEL_ANNOTATION,
        POLICY_ANNOTATION, VENDOR_ANNOTATION,
    },
};

use super::{
    draft::Draft,
    request::{ForeignRequest, Stated},
    text::{annotation_field, printable},
};

/// Each applies to one vendor's GPUs, and is a comma list that is matched as ours is.
const LISTS: [(&str, &str, &str); 8] = [
    ("nvidia", "nvidia.com/use-gputype", MODEL_ANNOTATION),
    ("nvidia", "nvidia.com/nouse-gputype", AVOID_MODEL_ANNOTATION),
    ("nvidia", "nvidia.com/use-gpuuuid", GPU_IDS_ANNOTATION),
    ("nvidia", "nvidia.com/nouse-gpuuuid", AVOID_GPU_IDS_ANNOTATION),
    ("nvidia", "volcano.sh/vgpu-use-gpuuuid", GPU_IDS_ANNOTATION),
    ("nvidia", "volcano.sh/vgpu-nouse-gpuuuid", AVOID_GPU_IDS_ANNOTATION),
    ("amd", "amd.com/use-gputype", MODEL_ANNOTATION),
    ("amd", "amd.com/nouse-gputype", AVOID_MODEL_ANNOTATION),
];
const POLICY: &str = "hami.io/gpu-scheduler-policy";

pub(super) fn translate(draft: &mut Draft, requests: &[ForeignRequest]) -> Result<(), String> {
    let mut implied = Stated::default();
    for (vendor, field) in requests.iter().filter_map(|request| request.vendor.get()) {
        implied.set(field, Ok(vendor))?;
    }
    if let Some((vendor, field)) = implied.get() {
        if excludes(draft, vendor) {
            let ours = annotation_field(VENDOR_ANNOTATION);
            return Err(format!("{field}: asks for {vendor}, which {ours} rules out"));
        }
        draft.annotate(VENDOR_ANNOTATION, vendor);
    }
    for (vendor, theirs, ours) in LISTS {
        if !excludes(draft, vendor)
            && let Some(list) = draft.take_annotation(theirs)
        {
            adopt(draft, theirs, ours, &without_type_prefix(&list))?;
        }
    }
    for policy in entries(&draft.take_annotation(POLICY).unwrap_or_default()) {
        if policy.parse::<Policy>().is_ok() {
            adopt(draft, POLICY, POLICY_ANNOTATION, &policy)?;
        } else if policy == "mutex" {
            draft.exclusive = Some(annotation_field(POLICY));
        } else {
            draft.warnings.push(format!(
                "{}: \"{}\" has no effect; the policies are binpack, spread and mutex",
                annotation_field(POLICY),
                printable(&policy)
            ));
        }
    }
    Ok(())
}

/// HAMi puts `NVIDIA-` before a product's name, which the driver does not.
fn without_type_prefix(list: &str) -> String {
    const PREFIX: &str = "NVIDIA-";
    let bare =
        list.split(',').map(|entry| match entry.trim_start().split_at_checked(PREFIX.len()) {
            Some((start, rest)) if start.eq_ignore_ascii_case(PREFIX) => rest,
            _ => entry,
        });
    Vec::from_iter(bare).join(",")
}

fn excludes(draft: &Draft, vendor: &str) -> bool {
    let allowed = entries(draft.annotation(VENDOR_ANNOTATION).unwrap_or_default());
    !allowed.is_empty() && !allowed.iter().any(|one| one == vendor)
}

/// An empty list asks for nothing, in both systems.
fn adopt(draft: &mut Draft, theirs: &str, ours: &str, list: &str) -> Result<(), String> {
    let (wanted, present) = (entries(list), entries(draft.annotation(ours).unwrap_or_default()));
    if wanted.is_empty() || wanted == present {
        return Ok(());
    }
    if !present.is_empty() {
        let (theirs, ours) = (annotation_field(theirs), annotation_field(ours));
        return Err(format!("{theirs}: conflicts with {ours}; keep one of them"));
    }
    draft.annotate(ours, list);
    Ok(())
}

fn entries(list: &str) -> Vec<String> {
    list.split(',').map(|entry| entry.trim().to_lowercase()).filter(|one| !one.is_empty()).collect()
}
