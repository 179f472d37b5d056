//! The little that the operator keeps of a GPU pod.

use std::{rc::Rc, time::Duration};

use gpuquota_crds::{
    gang,
    names::{ADMITTED_CONDITION, MANAGED_LABEL, PREFIX, QUOTA_GATE, SCHEDULER_NAME},
    nomination::{Nomination, Place},
    placement, pod_limits, pod_request, record,
};
use gpuquota_daemon::watch::Key;
use gpuquota_placement::Policy;
use gpuquota_preemption::Compute;
use gpuquota_quota::{Request, Stage, Standing};
use k8s_openapi::{
    api::core::v1::{ObjectReference, Pod, PodCondition},
    jiff::Timestamp,
};
use kube::ResourceExt;

use crate::{compute, node_filter::NodeFilter};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GpuPod {
    pub key: Key,
    pub resource_version: String,
    pub generation: Option<i64>,
    pub node: Option<String>,
    /// Ours only.
    pub conditions: Vec<PodCondition>,
    /// Whatever its quotas allow.
    pub request: gpuquota_placement::Request,
    pub compute: Compute,
    /// Until it has a node.
    pub filter: Option<Rc<NodeFilter>>,
    pub nomination: Option<Box<Nomination>>,
    /// The extender's choice of GPUs, as it is recorded.
    pub choice: Option<Box<str>>,
    /// Only a pod that is ready spends a disruption budget.
    pub is_ready: bool,
    /// That of its deletion once it is deleted, which need not be that of its spec.
    pub grace_period: Duration,
    /// When the grace period of its deletion ends.
    pub gone_by: Option<Timestamp>,
    /// From its creation until it is admitted or told to wait: the quotas that the webhook saw.
    pub quotas_seen: Option<String>,
    pub standing: Standing,
}

impl gpuquota_quota::Pod for GpuPod {
    fn standing(&self) -> &Standing {
        &self.standing
    }

    fn version(&self) -> &str {
        &self.resource_version
    }

    fn shows_admission(&self) -> bool {
        self.condition(ADMITTED_CONDITION).is_some_and(|condition| condition.status == "True")
    }

    fn is_bound(&self) -> bool {
        self.node.is_some()
    }
}

fn stage(pod: &Pod) -> Option<Stage> {
    let spec = pod.spec.as_ref()?;
    let gates = spec.scheduling_gates.iter().flatten().map(|gate| gate.name.clone());
    let (ours, other_gates): (Vec<_>, Vec<_>) = gates.partition(|gate| gate == QUOTA_GATE);
    let is_requeued = record::is_requeued(pod.annotations()) && spec.node_name.is_none();
    Some(match pod.status.as_ref().and_then(|status| status.phase.as_deref()) {
        Some("Succeeded") => Stage::Succeeded,
        Some("Failed") => Stage::Ended,
        _ if ours.is_empty() && !is_requeued => Stage::Admitted,
        _ if pod.metadata.deletion_timestamp.is_some() => Stage::Ended,
        _ if is_requeued => Stage::Requeued,
        _ => Stage::Gated { other_gates },
    })
}

impl GpuPod {
    /// `None` for a pod that has no GPU memory.
    pub(crate) fn of(pod: &Pod) -> Option<Self> {
        let reservation = pod_request::reservation(pod)?;
        let (spec, annotations) = (pod.spec.as_ref()?, pod.annotations());
        let request = placement::unrestricted_request(pod, Policy::default());
        let (terms, is_unbound) = (record::terms(annotations), spec.node_name.is_none());
        // Without the label, no policy keeps its owner from naming victims.
        let is_trusted = is_unbound && pod.labels().contains_key(MANAGED_LABEL);
        let nomination = Nomination::read(annotations).filter(|_| is_trusted).map(Box::new);
        let place = nomination.as_ref().and_then(|nomination| nomination.place.as_ref());
        let all = || pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let conditions: Vec<_> =
            all().filter(|one| one.type_.starts_with(PREFIX)).cloned().collect();
        let standing = Standing {
            namespace: pod.namespace().unwrap_or_default(),
            name: pod.name_any(),
            uid: pod.uid()?,
            stage: stage(pod)?,
            request: Request {
                reservation,
                limit: reservation
                    .saturating_add(pod_limits::headroom(pod, None).unwrap_or_default()),
                percent: pod_request::percent(request.containers.iter().map(|(_, share)| *share)),
                exclusive: request.selector.exclusive,
            },
            models: request.selector.models.clone(),
            avoided_models: request.selector.avoided_models.clone(),
            labels: pod.labels().clone(),
            admitted_by: terms.quotas,
            admitted_by_cluster: terms.cluster_quotas,
            allowance: terms.allowance,
            provisional_since: terms.provisional_since.map(Into::into),
            nomination: place.map(|place| Box::new(place.allowed.clone().into())),
            gang: gang::read(pod).ok().flatten().map(Box::new),
            priority: spec.priority.unwrap_or(0),
            may_preempt: spec.preemption_policy.as_deref() != Some("Never"),
            is_unschedulable: is_unbound
                && all().any(|one| {
                    one.type_ == "PodScheduled" && one.reason.as_deref() == Some("Unschedulable")
                }),
            has_our_scheduler: spec.scheduler_name.as_deref() == Some(SCHEDULER_NAME),
            created: pod.creation_timestamp()?.0.into(),
        };
        let grace = (pod.metadata.deletion_grace_period_seconds)
            .or(spec.termination_grace_period_seconds)
            .unwrap_or_default();
        Some(Self {
            key: Key::of(pod),
            resource_version: pod.resource_version()?,
            generation: pod.metadata.generation,
            node: spec.node_name.clone(),
            quotas_seen: annotations
                .get(record::QUOTAS_SEEN)
                .filter(|_| conditions.is_empty())
                .cloned(),
            compute: compute::of_pod(spec),
            filter: is_unbound.then(|| Rc::new(NodeFilter::of(spec))),
            choice: annotations.get(record::GPUS).map(|text| text.as_str().into()),
            is_ready: all().any(|one| one.type_ == "Ready" && one.status == "True"),
            grace_period: Duration::from_secs(grace.try_into().unwrap_or_default()),
            gone_by: pod.metadata.deletion_timestamp.as_ref().map(|time| time.0),
            conditions,
            request,
            nomination,
            standing,
        })
    }

    /// It is past our gate, has no node yet, and names our scheduler.
    pub(crate) fn awaits_our_scheduler(&self) -> bool {
        self.standing.stage == Stage::Admitted
            && self.node.is_none()
            && self.standing.has_our_scheduler
    }

    /// The GPUs that are kept for it, unless it has no more use for them.
    pub(crate) fn place(&self) -> Option<&Place> {
        let has_ended = matches!(self.standing.stage, Stage::Ended | Stage::Succeeded);
        self.nomination.as_ref()?.place.as_ref().filter(|_| !has_ended && self.gone_by.is_none())
    }

    /// False for a pod made while the webhook was not installed.
    pub(crate) fn is_labelled(&self) -> bool {
        self.standing.labels.contains_key(MANAGED_LABEL)
    }

    pub(crate) fn condition(&self, kind: &str) -> Option<&PodCondition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }

    pub(crate) fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Pod".into()),
            namespace: Some(self.key.namespace.clone()),
            name: Some(self.key.name.clone()),
            uid: Some(self.standing.uid.clone()),
            ..ObjectReference::default()
        }
    }
}
