//! Refuses a pod that disagrees with those of its gang that wait already.

use gpuquota_crds::{
    gang,
    names::{GANG_LABEL, GANG_SIZE_ANNOTATION},
};
use gpuquota_daemon::{api::Collection, errors::brief, list::Pager};
use k8s_openapi::api::core::v1::Pod;
use kube::{Client, ResourceExt, api::ListParams};

use crate::subset::PodFields;

/// Those that wait agree with each other, so a few stand for all.
const SAMPLE: u32 = 4;

/// Members that run are left out, so that a rolling update may change the size. Admission stops
/// those that are created at the same instant.
pub(super) async fn check(
    client: &Client,
    namespace: &str,
    id: &str,
    size: usize,
) -> Result<(), String> {
    let pods = Collection::of::<Pod>(client, Some(namespace));
    let waiting = ListParams::default().fields("spec.nodeName=,status.phase=Pending");
    let mut pager = Pager::new(&pods, waiting.labels(&format!("{GANG_LABEL}={id}")).limit(SAMPLE));
    let unreadable = |error| {
        format!("the pod's gang cannot be read; try again: {}", brief(&error as &kube::Error))
    };
    for _ in 0..SAMPLE {
        let Some(other) = pager.next::<PodFields>().await.map_err(unreadable)?.map(Pod::from)
        else {
            break;
        };
        if let Ok(Some(theirs)) = gang::read(&other)
            && theirs.size != size
            && other.metadata.deletion_timestamp.is_none()
        {
            return Err(format!(
                "metadata.annotations[{GANG_SIZE_ANNOTATION}]: is {size}, but {} on pod {} of the same \
                 gang: give all members one size",
                theirs.size,
                other.name_any(),
            ));
        }
    }
    Ok(())
}
