//! What a workload's controller cannot do, which none of its pods shows. Pure.

use std::collections::BTreeMap;

use gpuquota_crds::{
    cause::{Cause, causes_in, without_tags},
    names::ADMITTED_CONDITION,
    pod_request::is_finished,
};
use gpuquota_size::Bytes;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::ResourceExt;
use serde_json::Value;

use super::case::Explanation;
use crate::{
    usage::{Usage, is_queued, message, node, scheduler_message},
    workload::Workload,
};

pub(super) struct Controller {
    pub workload: Workload,
    pub object: Value,
    pub pods: Vec<Pod>,
    /// Those of its `creators`, oldest first.
    pub events: Vec<Event>,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Controller {
    /// The UIDs of the objects whose events tell of pods that were refused. A Deployment says so itself.
    pub(super) fn creators(&self) -> Vec<String> {
        let objects: Vec<_> = match self.workload.kind.as_str() {
            "Deployment" => Vec::new(),
            "CronJob" if self.object["status"]["active"].is_array() => {
                items(&self.object["status"]["active"]).collect()
            }
            _ => vec![&self.object["metadata"]],
        };
        objects.into_iter().filter_map(|it| Some(it["uid"].as_str()?.into())).collect()
    }

    /// Why it lacks pods.
    pub(super) fn trouble(&self) -> Option<Explanation> {
        let (workload, spec) = (&self.workload, &self.object["spec"]);
        if let Some(refusal) = self.refusal().filter(|_| spec["suspend"] != true) {
            let fix = match workload.kind.as_str() {
                "Job" => {
                    "Recreate the Job with a corrected template, or once the quota has been changed."
                }
                _ => "Correct its template, or have the quota changed.",
            };
            let cause = format!("What {workload} last tried to create was refused: {refusal}");
            return Some(Explanation::new("PodsRefused", cause).fix(fix));
        }
        let (cause, fix) = match () {
            () if !self.pods.iter().all(is_finished) => return None,
            () if spec["suspend"] == true => (
                "it is suspended",
                "Set spec.suspend to false, unless a system such as Kueue manages that.",
            ),
            () if !self.pods.is_empty() => return None,
            () if spec["replicas"] == 0 => ("it is scaled to zero", "Raise spec.replicas."),
            () if workload.kind == "CronJob" => (
                "no pod remains from an earlier run",
                "Ask about its last Job, which `kubectl get jobs` lists, or again after its next run.",
            ),
            () => {
                ("nothing shows that one was refused", "Read its status with `kubectl describe`.")
            }
        };
        Some(
            Explanation::new("NoPods", format!("{workload} has no running pods, and {cause}."))
                .fix(fix),
        )
    }

    /// A refusal that a later success has not outdated.
    fn refusal(&self) -> Option<&str> {
        let mut conditions = items(&self.object["status"]["conditions"]);
        let failure =
            conditions.find(|it| it["type"] == "ReplicaFailure" && it["status"] == "True");
        let tries = |event: &&Event| event.reason.as_ref().is_some_and(|it| it.ends_with("Create"));
        let last = self.events.iter().rfind(tries);
        let last = last.filter(|event| event.reason.as_deref() == Some("FailedCreate"));
        failure.and_then(|it| it["message"].as_str()).or_else(|| last?.message.as_deref())
    }

    /// A rollout whose new pod waits for no more memory than an old pod keeps until that one is ready.
    pub(super) fn deadlock(&self) -> Option<Explanation> {
        let spec = &self.object["spec"];
        let most = &spec["strategy"]["rollingUpdate"]["maxUnavailable"];
        let percent = most.as_str().and_then(|it| it.strip_suffix('%')?.parse::<u64>().ok());
        let may_lack =
            most.as_u64().or_else(|| Some(percent? * spec["replicas"].as_u64()? / 100))?;
        let is_bound_to_wait = may_lack == 0 && spec["strategy"]["rollingUpdate"]["maxSurge"] != 0;

        let live = || self.pods.iter().filter(|pod| !is_finished(pod));
        let revision = |pod: &'_ Pod| pod.labels().get("pod-template-hash").cloned();
        let waiting = || live().filter(|pod| node(pod).is_none());
        let latest = revision(waiting().max_by_key(|pod| pod.creation_timestamp())?);
        let new = (waiting().filter(|pod| revision(pod) == latest))
            .min_by_key(|pod| (pod.creation_timestamp(), pod.name_any()))?;
        let said = if is_queued(new) {
            message(new, ADMITTED_CONDITION).into()
        } else {
            scheduler_message(new)
        };
        let lacks_room = causes_in(&said).iter().any(|tag| {
            matches!(tag.cause, Cause::QuotaFull | Cause::GpusFull | Cause::NoEmptyGpus)
        });
        let size = |pod| Usage::of(pod).iter().map(|it| it.reserved_bytes).sum::<Bytes>();
        let is_stuck = is_bound_to_wait
            && (lacks_room || said.contains("Insufficient gpuquota.io/memory"))
            && live().all(|pod| pod.metadata.deletion_timestamp.is_none())
            && live().any(|pod| {
                node(pod).is_some() && revision(pod) != revision(new) && size(pod) >= size(new)
            });
        is_stuck.then(|| {
            let (workload, namespace) = (&self.workload, new.namespace().unwrap_or_default());
            let cause = format!(
                "{workload} keeps its old pods until a new one is ready, and the new pod {} waits for room: {}",
                new.name_any(),
                without_tags(&said)
            );
            let patch = r#"{"spec":{"strategy":{"rollingUpdate":{"maxSurge":0,"maxUnavailable":1}}}}"#;
            Explanation::new("RolloutStuck", cause)
                .fix(format!(
                    "Let an old pod go first, with maxSurge: 0: `kubectl patch {workload} -n {namespace} -p '{patch}'`. \
                     It is then one pod short until the new one is ready, and a pod that has waited longer may take the room."
                ))
                .fix("Or make room for one more pod, if it must not run short meanwhile.")
        })
    }

    /// The newest pod in each state, and how many are in that state.
    pub(super) fn examples(&self) -> Vec<(&Pod, usize)> {
        let mut states = BTreeMap::<_, Vec<_>>::new();
        for pod in &self.pods {
            let state = |it: Usage| format!("{:?}", (it.status, it.outcome, it.enforcement));
            let state: Vec<_> = Usage::of(pod).into_iter().map(state).collect();
            states.entry((is_finished(pod), state)).or_default().push(pod);
        }
        let examples = states.values().filter_map(|pods| {
            Some((*pods.iter().max_by_key(|pod| pod.creation_timestamp())?, pods.len()))
        });
        examples.collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{PodBuilder, event, pod};

    fn controller(
        name: &str,
        object: Value,
        pods: Vec<PodBuilder>,
        events: Vec<Event>,
    ) -> Controller {
        let pods = pods.into_iter().map(PodBuilder::build).collect();
        Controller { workload: Workload::parse(name).unwrap(), object, pods, events }
    }

    #[test]
    fn a_workload_with_no_pods_says_why() {
        let cause = |name, object, events| {
            controller(name, object, Vec::new(), events).trouble().unwrap().cause
        };
        let refused = || event("j", "FailedCreate", "too big");
        let failure = json!([{"type": "ReplicaFailure", "status": "True", "message": "too big"}]);
        for (cause, expected) in [
            (
                cause("deploy/a", json!({"status": {"conditions": failure}}), vec![]),
                "refused: too big",
            ),
            (cause("job/a", json!({}), vec![refused()]), "refused: too big"),
            (
                cause("job/a", json!({}), vec![refused(), event("j", "SuccessfulCreate", "")]),
                "nothing shows",
            ),
            (cause("sts/a", json!({"spec": {"replicas": 0}}), vec![]), "scaled to zero"),
            (cause("cj/a", json!({"spec": {"suspend": true}}), vec![]), "suspended"),
        ] {
            assert!(cause.contains(expected), "{cause}");
        }
    }

    #[test]
    fn only_a_rollout_that_may_stop_no_old_pod_is_stuck() {
        let is_stuck = |replicas: u64, revision: &str, said: &str| {
            let strategy = json!({"rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}});
            let old = pod("old", "4Gi").memory("WithinLimit", "used=0");
            let pods = [(old, "1"), (pod("new", "4Gi").queued(said), revision)]
                .map(|(pod, revision)| pod.set("metadata labels pod-template-hash", revision));
            let object = json!({"spec": {"replicas": replicas, "strategy": strategy}});
            controller("deploy/a", object, pods.into(), Vec::new()).deadlock().is_some()
        };
        assert!(is_stuck(3, "2", "full [QuotaFull]"));
        assert!(!is_stuck(4, "2", "full [QuotaFull]"));
        assert!(!is_stuck(3, "1", "full [QuotaFull]"));
        assert!(!is_stuck(3, "2", "too big [ExceedsQuota]"));
        assert!(!is_stuck(3, "2", "behind another [BehindPod big]"));
    }
}
