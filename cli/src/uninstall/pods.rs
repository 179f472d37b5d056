//! The pods that only gpuquota could have started. Neither a gate nor a scheduler can be swapped.

use std::{fmt, time::Duration};

use gpuquota_crds::{
    names::{QUOTA_GATE, SCHEDULER_NAME},
    pod_request::requests,
    workload,
};
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference, Pod},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, PostParams, Preconditions},
};

use super::step::Step;
use crate::cluster::{Cluster, Failure};

const CONFLICT: Option<u16> = Some(409);

/// A pod that has not started, and waits for gpuquota.
pub(super) struct Waiting {
    namespace: String,
    name: String,
    reference: ObjectReference,
    /// Its controller would make another, and none of its containers can be running.
    is_replaceable: bool,
    is_of_a_job: bool,
    waits_for: &'static str,
}

impl Waiting {
    fn of(pod: &Pod) -> Option<Self> {
        let spec = pod.spec.as_ref()?;
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        let is_over = pod.metadata.deletion_timestamp.is_some()
            || matches!(phase, Some("Succeeded" | "Failed"));
        let is_bound = spec.node_name.as_ref().is_some_and(|node| !node.is_empty());
        let waits_for = if is_over {
            return None;
        } else if is_bound {
            (phase == Some("Pending") && requests(pod).any(|declared| declared.needs_slots()))
                .then_some("gpuquota's node agent")?
        } else if spec.scheduling_gates.iter().flatten().any(|gate| gate.name == QUOTA_GATE) {
            "gpuquota's scheduling gate"
        } else if spec.scheduler_name.as_deref() == Some(SCHEDULER_NAME) {
            "gpuquota's scheduler"
        } else {
            return None;
        };
        let controller = workload::controller(pod);
        Some(Self {
            namespace: pod.namespace()?,
            name: pod.name_any(),
            reference: ObjectReference {
                resource_version: pod.resource_version(),
                ..pod.object_ref(&())
            },
            is_replaceable: controller.is_some() && !is_bound,
            is_of_a_job: controller.is_some_and(|one| one.kind == "Job"),
            waits_for,
        })
    }
}

pub(super) async fn waiting(cluster: &Cluster) -> Result<Vec<Waiting>, Failure> {
    let pending = ListParams::default().fields("status.phase=Pending");
    cluster.list(&Api::all(cluster.client.clone()), pending, |pod| Waiting::of(&pod)).await
}

/// A bare pod may be the only copy of its manifest, so it is never deleted.
pub(super) fn sort(pods: Vec<Waiting>) -> (Vec<Delete>, Vec<Report>) {
    let (controlled, bare): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| pod.is_replaceable);
    (controlled.into_iter().map(Delete).collect(), bare.into_iter().map(Report).collect())
}

pub(super) struct Delete(Waiting);

impl Delete {
    /// How long its controller takes to replace it. A Job first backs off for ten seconds.
    pub(super) fn replacement_time(&self) -> Duration {
        Duration::from_secs(if self.0.is_of_a_job { 13 } else { 2 })
    }
}

impl fmt::Display for Delete {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Waiting { namespace, name, waits_for, .. } = &self.0;
        write!(f, "delete pod {namespace}/{name}, which waits for {waits_for} and has a controller")
    }
}

impl Step for Delete {
    async fn take(&self, cluster: &Cluster) -> Result<(), Failure> {
        let Waiting { namespace, name, reference, .. } = &self.0;
        let pods = Api::<Pod>::namespaced(cluster.client.clone(), namespace);
        // Only the version that was seen waiting: a later one may be running.
        let delete = async |seen: ObjectReference| {
            let seen = Preconditions { uid: seen.uid, resource_version: seen.resource_version };
            cluster.ask(pods.delete(name, &DeleteParams::default().preconditions(seen))).await
        };
        match delete(reference.clone()).await {
            Err(failure) if failure.code == CONFLICT => {
                match Waiting::of(&cluster.ask(pods.get(name)).await?) {
                    Some(again) if again.is_replaceable => delete(again.reference).await.map(drop),
                    _ => Ok(()),
                }
            }
            outcome => outcome.map(drop),
        }
    }
}

pub(super) struct Report(pub Waiting);

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Waiting { namespace, name, waits_for, .. } = &self.0;
        write!(f, "warn pod {namespace}/{name}, which is STRANDED waiting for {waits_for}")
    }
}

impl Step for Report {
    async fn take(&self, cluster: &Cluster) -> Result<(), Failure> {
        let Waiting { namespace, reference, waits_for, is_replaceable, .. } = &self.0;
        let remedy = if *is_replaceable {
            "Take gpuquota out of its controller's pod template"
        } else {
            "Delete it"
        };
        let now = Some(Time(Timestamp::now()));
        // Named by the pod, so that a second run adds no second event.
        let name = reference.uid.as_ref().map(|uid| format!("gpuquota-uninstalled.{uid}"));
        let event = Event {
            metadata: ObjectMeta { name, ..Default::default() },
            involved_object: reference.clone(),
            type_: Some("Warning".into()),
            reason: Some("GpuquotaUninstalled".into()),
            message: Some(format!(
                "This pod waits for {waits_for}, and gpuquota was uninstalled. {remedy}, or install gpuquota again."
            )),
            source: Some(EventSource { component: Some("gpuquota-uninstall".into()), host: None }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..Default::default()
        };
        let events = Api::<Event>::namespaced(cluster.client.clone(), namespace);
        match cluster.ask(events.create(&PostParams::default(), &event)).await {
            // A namespace that is being deleted takes no event, and will take the pod with it.
            Err(failure)
                if failure.code == CONFLICT || failure.message.contains("being terminated") =>
            {
                Ok(())
            }
            outcome => outcome.map(drop),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn fate(mut metadata: Value, mut spec: Value, phase: &str) -> &'static str {
        (metadata["namespace"], metadata["name"]) = (json!("a"), json!("b"));
        spec["containers"] =
            json!([{"name": "main", "resources": {"limits": {"gpuquota.io/gpu": "1"}}}]);
        let pod = json!({"metadata": metadata, "spec": spec, "status": {"phase": phase}});
        let pod = Waiting::of(&serde_json::from_value(pod).unwrap());
        let (deleted, reported) = sort(pod.into_iter().collect());
        match (deleted.len(), reported.len()) {
            (0, 0) => "left",
            (0, _) => "reported",
            _ => "deleted",
        }
    }

    #[test]
    fn only_a_waiting_pod_that_a_controller_will_replace_is_deleted() {
        let owned = |controller| {
            let owner = json!({"apiVersion": "v1", "kind": "K", "name": "n", "uid": "u", "controller": controller});
            json!({"ownerReferences": [owner]})
        };
        let gated =
            |gate| json!({"schedulingGates": [{"name": "example.com/first"}, {"name": gate}]});
        let ours = || json!({"schedulerName": "gpuquota"});
        for (metadata, spec, phase, expected) in [
            (owned(true), gated("gpuquota.io/quota"), "Pending", "deleted"),
            (owned(true), ours(), "Pending", "deleted"),
            (owned(false), ours(), "Pending", "reported"),
            (json!({}), gated("gpuquota.io/quota"), "Pending", "reported"),
            (owned(true), gated("example.com/other"), "Pending", "left"),
            (
                owned(true),
                json!({"schedulerName": "gpuquota", "nodeName": "n"}),
                "Pending",
                "reported",
            ),
            (owned(true), json!({"schedulerName": "gpuquota", "nodeName": "n"}), "Running", "left"),
            (owned(true), ours(), "Failed", "left"),
            (json!({"deletionTimestamp": "2026-01-01T00:00:00Z"}), ours(), "Pending", "left"),
        ] {
            assert_eq!(fate(metadata.clone(), spec.clone(), phase), expected, "{metadata} {spec}");
        }
    }
}
