//! The little that the extender keeps of a GPU pod.

use gpuquota_crds::{
    gang,
    nomination::Nomination,
    placement, pod_request,
    record::{self, Choice},
};
use gpuquota_daemon::watch::Key;
use gpuquota_placement::{Policy, Request};
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::ResourceExt;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct PodInfo {
    pub key: Key,
    pub resource_version: String,
    pub request: Request,
    pub priority: i32,
    pub created: Timestamp,
    pub deleting: bool,
    pub assignment: Assignment,
    /// The node and GPUs that the operator keeps for it.
    pub promise: Option<Box<(String, Choice)>>,
    /// That promise is of the node's CPU and memory too.
    pub keeps_node: bool,
    pub hold: Option<Hold>,
    /// The operator could send it back to the queue, so only this version of it may be bound.
    pub may_be_requeued: bool,
}

/// Why a pod that is past the gate gets no node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Hold {
    Requeued,
    /// No member of a gang is bound until the operator has GPUs for all of them.
    ForGang,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Assignment {
    None,
    /// kube-scheduler has preempted pods on this node for it, and it waits for them to go.
    Nominated(String),
    /// The operator keeps these GPUs for it.
    Promised(String, Choice),
    /// We have asked the API server to bind it, and the watch has yet to show that.
    Assumed(String, Choice),
    /// The choice is empty where another scheduler bound it.
    Bound(String, Choice),
}

impl PodInfo {
    /// `None` for a pod that holds no GPU memory and never will.
    pub(super) fn of(pod: &Pod, default_policy: Policy) -> Option<Self> {
        let request = placement::request(pod, default_policy);
        let spec = pod.spec.as_ref()?;
        if request.containers.is_empty() || pod_request::is_finished(pod) {
            return None;
        }
        let named = |node: Option<&String>| node.filter(|node| !node.is_empty()).cloned();
        let nominated = pod.status.as_ref().and_then(|status| status.nominated_node_name.as_ref());
        let (annotations, deleting) =
            (pod.annotations(), pod.metadata.deletion_timestamp.is_some());
        let place = Nomination::read(annotations).and_then(|it| it.place).filter(|_| !deleting);
        let keeps_node = place.as_ref().is_some_and(|place| place.keeps_node);
        let promise = place.map(|place| (place.node, place.gpus));
        let assignment = match (named(spec.node_name.as_ref()), promise.clone()) {
            (Some(node), _) => Assignment::Bound(node, record::choice(annotations)),
            (None, Some((node, gpus))) => Assignment::Promised(node, gpus),
            (None, None) => named(nominated).map_or(Assignment::None, Assignment::Nominated),
        };
        let terms = record::terms(annotations);
        let is_founder =
            terms.provisional_since.is_some() && gang::read(pod).is_ok_and(|it| it.is_some());
        let hold = match record::is_requeued(annotations) {
            true => Some(Hold::Requeued),
            false => (is_founder && promise.is_none()).then_some(Hold::ForGang),
        };
        Some(Self {
            key: Key::of(pod),
            resource_version: pod.resource_version().unwrap_or_default(),
            request,
            priority: spec.priority.unwrap_or(0),
            created: pod.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            may_be_requeued: terms.provisional_since.is_some()
                || terms.allowance != Default::default(),
            promise: promise.map(Box::new),
            keeps_node,
            deleting,
            hold,
            assignment,
        })
    }

    pub(super) fn uid(&self) -> &str {
        &self.request.pod_uid
    }
}

impl Assignment {
    pub(super) fn node(&self) -> Option<&str> {
        match self {
            Self::None => None,
            Self::Nominated(node)
            | Self::Promised(node, _)
            | Self::Assumed(node, _)
            | Self::Bound(node, _) => Some(node),
        }
    }

    /// `None` while the pod holds nothing.
    pub(super) fn choice(&self) -> Option<&Choice> {
        match self {
            Self::None | Self::Nominated(_) | Self::Promised(..) => None,
            Self::Assumed(_, choice) | Self::Bound(_, choice) => Some(choice),
        }
    }
}
