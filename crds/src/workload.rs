//! The object whose template a pod came from, worked out from the pod alone.

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::ResourceExt;

/// How long after its scheduled minute a CronJob's pod may be made, and still be known as one.
const LATEST_START_MINUTES: i64 = 30 * 24 * 60;

/// The owner that would replace the pod. It may itself be a pod.
pub fn controller(pod: &Pod) -> Option<&OwnerReference> {
    pod.owner_references().iter().find(|owner| owner.controller == Some(true))
}

/// Its kind and its name. A pod with no controller is its own workload.
pub fn of(pod: &Pod) -> (String, String) {
    let Some(owner) = controller(pod) else {
        return ("Pod".into(), pod.name_any());
    };
    let (kind, name) = match (owner.kind.as_str(), owner.name.rsplit_once('-')) {
        ("ReplicaSet", Some((name, hash)))
            if pod.labels().get("pod-template-hash").is_some_and(|own| own == hash) =>
        {
            ("Deployment", name)
        }
        ("Job", Some((name, minute))) if is_scheduled_minute(minute, pod) => ("CronJob", name),
        (kind, _) => (kind, owner.name.as_str()),
    };
    (kind.into(), name.into())
}

/// As kubectl names it, such as `deployment/web`.
pub fn name(kind: &str, name: &str) -> String {
    format!("{}/{name}", kind.to_lowercase())
}

/// A CronJob ends its Jobs' names with their time, in minutes since 1970. A date is not taken for one.
fn is_scheduled_minute(text: &str, pod: &Pod) -> bool {
    let times = text.parse::<u32>().ok().zip(pod.creation_timestamp());
    times.is_some_and(|(minute, created)| {
        (-1..=LATEST_START_MINUTES).contains(&(created.0.as_second() / 60 - i64::from(minute)))
    })
}
