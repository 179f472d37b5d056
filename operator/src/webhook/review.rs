//! Whether a new pod may be created. Pure, and gives the same pod when run on its own result.

use std::path::{Component, Path, PathBuf};

use gpuquota_crds::{
    gang, gpu_selector,
    names::GANG_SIZE_ANNOTATION,
    pod_limits,
    pod_request::{self, DeclaredRequest, requests},
    record,
    size::MIN_SIZE,
};
use gpuquota_ledger::{CONTAINER_FOLDER, PRELOAD_PATH};
use gpuquota_placement::ContainerRequest;
use gpuquota_quota::{Gang, Quota, Request, max_limit, model_refusal, refusal};
use gpuquota_size::Bytes;
use gpuquota_vulkan_files::MANIFEST_PATHS;
use kube::ResourceExt;
use serde_json::Value;

use super::{changes, misplaced};
use crate::{
    config::PodSettings,
    quota::{self, QuotaObject},
    subset,
};

pub(super) struct Accepted {
    /// Edited as JSON, so that fields newer than our types pass through.
    pub pod: Value,
    pub warnings: Vec<String>,
    pub gang: Option<Gang>,
}

/// The pod as it should be stored, or the cause of its refusal.
pub(super) fn review(
    raw: &Value,
    quotas: &[QuotaObject],
    settings: &PodSettings,
) -> Result<Accepted, String> {
    let pod = subset::pod(raw)?;
    let covering: Vec<_> = quotas
        .iter()
        .map(|object| &object.quota)
        .filter(|quota| quota.selects(pod.labels()))
        .collect();
    let default = covering.iter().filter_map(|quota| quota.bounds.default).min();

    let shares =
        requests(&pod).map(|declared| declared.share(default).map(|share| (declared, share)));
    let shares: Vec<_> = shares.collect::<Result<_, _>>().map_err(|error| error.to_string())?;
    let mut accepted = Accepted { pod: raw.clone(), warnings: Vec::new(), gang: None };
    let totals = shares.iter().filter_map(|(_, share)| share.map(ContainerRequest::total));
    let Some(reservation) = totals.reduce(Bytes::saturating_add) else { return Ok(accepted) };

    let selector = gpu_selector::read(&pod).map_err(|error| error.to_string())?;
    let request = Request {
        reservation,
        limit: reservation.saturating_add(pod_limits::headroom(&pod, default)?),
        percent: pod_request::percent(shares.iter().filter_map(|(_, share)| *share)),
        exclusive: selector.exclusive,
    };
    // No GPU gives a percentage less than this.
    let least = shares.iter().filter_map(|(_, share)| share.filter(|it| it.percent.is_some()));
    let least = least.map(|share| MIN_SIZE.saturating_mul(share.gpus)).chain([reservation]).sum();
    refusal(&covering, Request { reservation: least, limit: request.limit.max(least), ..request })
        .or_else(|| model_refusal(&covering, least, &selector.models))
        .map_or(Ok(()), Err)?;
    accepted.gang = gang::read(&pod)?;
    let is_bound = raw["spec"]["nodeName"].as_str().is_some_and(|node| !node.is_empty());
    if is_bound && let Some(quota) = covering.iter().find(|quota| !quota.audit) {
        return Err(format!(
            "spec.nodeName: a pod that names its node cannot wait for {quota}; \
             use a nodeSelector on kubernetes.io/hostname instead"
        ));
    }
    if is_bound && accepted.gang.is_some() {
        return Err(format!(
            "spec.nodeName: a pod that names its node cannot wait for its gang; \
             remove {GANG_SIZE_ANNOTATION}, or use a nodeSelector on kubernetes.io/hostname"
        ));
    }

    for (declared, share) in shares {
        if share.is_some() {
            check_mounts(declared)?;
        }
        let container = &mut accepted.pod["spec"][declared.list][declared.index];
        accepted.warnings.extend(changes::container(container, declared, share));
    }
    changes::metadata(
        &mut accepted.pod["metadata"],
        max_limit(covering.iter().copied(), request),
        accepted.gang.as_ref(),
    );
    if !is_bound {
        accepted.pod["metadata"]["annotations"][record::QUOTAS_SEEN] =
            quota::fingerprint(quotas).into();
    }
    changes::scheduling(&mut accepted.pod["spec"], is_bound, &selector, settings);
    accepted.warnings.extend(misplaced::in_pod(raw));
    accepted.warnings.extend(audit_warnings(&covering, request));
    Ok(accepted)
}

/// A mount over one of the limiter's files would replace the container's limit.
fn check_mounts(declared: DeclaredRequest) -> Result<(), String> {
    let container = declared.container;
    let volumes =
        container.volume_mounts.iter().flatten().map(|mount| ("volumeMounts", &mount.mount_path));
    let devices = container
        .volume_devices
        .iter()
        .flatten()
        .map(|device| ("volumeDevices", &device.device_path));
    let message =
        container.termination_message_path.iter().map(|path| ("terminationMessagePath", path));
    for (field, path) in volumes.chain(devices).chain(message) {
        let path = normalised(path);
        let mut files = MANIFEST_PATHS.into_iter().chain([PRELOAD_PATH]);
        if path.starts_with(CONTAINER_FOLDER) || files.any(|file| path.starts_with(file)) {
            return Err(format!(
                "{}.{field}: gpuquota keeps its limiter at {path:?}; use another path",
                declared.field()
            ));
        }
    }
    Ok(())
}

fn normalised(path: &str) -> PathBuf {
    let mut normal = PathBuf::from("/");
    for part in Path::new(path).components() {
        match part {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => drop(normal.pop()),
            _ => {}
        }
    }
    normal
}

fn audit_warnings(covering: &[&Quota], request: Request) -> impl Iterator<Item = String> {
    (covering.iter().filter(|quota| quota.audit))
        .filter_map(move |quota| quota.objection(request))
        .map(|objection| format!("in Enforce mode this pod would be refused by {objection}"))
}
