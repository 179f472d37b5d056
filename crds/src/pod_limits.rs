//! The `limit.gpuquota.io/CONTAINER` annotations.

use gpuquota_size::Bytes;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::{
    names::{LIMIT_ANNOTATION_PREFIX, PERCENT_RESOURCE},
    pod_request::{ContainerRequest, requests},
    record,
    size::{MAX_SIZE, MIN_SIZE},
};

struct AnnotatedLimit<'a> {
    container: &'a str,
    size: Bytes,
    reserved: ContainerRequest,
}

/// How far the pod's limits reach above its reservations, in all.
pub fn headroom(pod: &Pod, default: Option<Bytes>) -> Result<Bytes, String> {
    Ok(read(pod, default)?.iter().map(|one| one.size.saturating_sub(one.reserved.total())).sum())
}

/// Each annotated container's limit on each of its GPUs.
///
/// None is above the reservation unless the pod's record allows them all, whatever let them be set.
pub fn in_force(pod: &Pod) -> Vec<(String, Bytes)> {
    let reservation = crate::pod_request::reservation(pod).unwrap_or_default();
    let wanted = reservation.saturating_add(headroom(pod, None).unwrap_or_default());
    let allowed = record::allows(pod.annotations(), wanted);
    let per_gpu = |AnnotatedLimit { container, size, reserved }| {
        let limit = ContainerRequest::even(size, reserved.gpus).per_gpu;
        (container.into(), if allowed { limit } else { limit.min(reserved.per_gpu) })
    };
    read(pod, None).unwrap_or_default().into_iter().map(per_gpu).collect()
}

fn read(pod: &Pod, default: Option<Bytes>) -> Result<Vec<AnnotatedLimit<'_>>, String> {
    let limits = pod.annotations().iter().filter_map(|(key, text)| {
        let container = key.strip_prefix(LIMIT_ANNOTATION_PREFIX)?;
        let field = |fault| format!("metadata.annotations[{}]: {fault}", key.escape_debug());
        Some(read_one(pod, container, text, default).map_err(field))
    });
    limits.collect()
}

fn read_one<'a>(
    pod: &Pod,
    container: &'a str,
    text: &str,
    default: Option<Bytes>,
) -> Result<AnnotatedLimit<'a>, String> {
    let declared = requests(pod).find(|declared| declared.container.name == container);
    let reserved = declared.and_then(|declared| declared.share(default).ok().flatten());
    let reserved = reserved.ok_or("names no container that has GPU memory: check its spelling")?;
    if requests(pod)
        .any(|one| one.share(default).is_ok_and(|it| it.is_some_and(|it| it.percent.is_some())))
    {
        return Err(format!(
            "a pod that asks for {PERCENT_RESOURCE} can have no other limit: remove it, or ask for a size"
        ));
    }
    let size = text.parse::<Bytes>().map_err(|error| error.to_string())?;
    if !(MIN_SIZE..=MAX_SIZE).contains(&size) {
        return Err(format!(
            "must be from {MIN_SIZE} to {MAX_SIZE}; a plain number is bytes, so add Mi or Gi"
        ));
    }
    Ok(AnnotatedLimit { container, size, reserved })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_limit_is_in_force_only_as_far_as_the_record_allows() {
        let on_each_gpu = |limit: &str, record: Option<Option<u64>>| {
            let limits = json!({"gpuquota.io/memory": "4Gi", "gpuquota.io/gpu": "2"});
            let spec = json!({"containers": [{"name": "main", "resources": {"limits": limits}}]});
            let mut pod: Pod = serde_json::from_value(json!({"spec": spec})).unwrap();
            let annotations = pod.annotations_mut();
            annotations.extend(
                record.map(|max| record::at_creation(max.map(Bytes::gib))).unwrap_or_default(),
            );
            annotations.insert("limit.gpuquota.io/main".into(), limit.into());
            in_force(&pod)[0].1
        };
        assert_eq!(on_each_gpu("8Gi", Some(Some(8))), Bytes::gib(4));
        assert_eq!(on_each_gpu("8Gi", Some(None)), Bytes::gib(4));
        assert_eq!(on_each_gpu("8Gi", Some(Some(6))), Bytes::gib(2));
        assert_eq!(on_each_gpu("8Gi", None), Bytes::gib(2));
        assert_eq!(on_each_gpu("2Gi", None), Bytes::gib(1));
    }
}
