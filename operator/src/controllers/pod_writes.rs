//! Changes to a pod's spec and records.

use gpuquota_daemon::api::Collection;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use crate::{handlers, pod::GpuPod, term::Term};

pub(super) const CONCURRENT_WRITES: usize = 16;

/// Writes only to the version of the pod that was planned for. False where the pod has gone.
pub(super) async fn swap(term: &Term, pod: &GpuPod, mut patch: Value) -> kube::Result<bool> {
    patch["metadata"]["resourceVersion"] = json!(pod.resource_version);
    write(term, pod, patch).await
}

/// The same for any version of it.
pub(super) async fn write(term: &Term, pod: &GpuPod, mut patch: Value) -> kube::Result<bool> {
    patch["metadata"]["uid"] = json!(pod.standing.uid);
    let pods = Collection::of::<Pod>(&term.client, Some(&pod.key.namespace));
    match pods.patch(&pod.key.name, &PatchParams::default(), Patch::Strategic(patch)).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(false),
        written => {
            handlers::wrote_pod(term, written?.read()?);
            Ok(true)
        }
    }
}

pub(super) fn annotating(annotations: impl serde::Serialize) -> Value {
    json!({"metadata": {"annotations": annotations}})
}
