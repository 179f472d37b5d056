//! A pod as its quotas see it.

use std::{collections::BTreeMap, time::SystemTime};

use gpuquota_size::Bytes;

pub type Labels = BTreeMap<String, String>;

/// A plan refers to the caller's own pods.
pub trait Pod {
    fn standing(&self) -> &Standing;
    /// It changes with every change to the pod, and a claim holds for one version.
    fn version(&self) -> &str;
    /// Whether its status says already that it was admitted.
    fn shows_admission(&self) -> bool;
    /// Whether it has a node.
    fn is_bound(&self) -> bool;

    fn is_queued(&self) -> bool {
        matches!(self.standing().stage, Stage::Gated { .. } | Stage::Requeued)
    }

    /// Whether it is admitted, and could yet be sent back to the queue.
    fn may_be_requeued(&self) -> bool {
        let pod = self.standing();
        pod.stage == Stage::Admitted
            && pod.has_our_scheduler
            && !self.is_bound()
            && (pod.provisional_since.is_some() || pod.allowance != Allowance::default())
    }
}

/// All that admission decides by: a change to the rest of a pod needs no new plan.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub stage: Stage,
    pub request: Request,
    /// Parts of the names of the GPU models that it asks for, and that it avoids. In lower case.
    pub models: Vec<String>,
    pub avoided_models: Vec<String>,
    pub labels: Labels,
    pub admitted_by: Vec<String>,
    pub admitted_by_cluster: Vec<String>,
    pub allowance: Allowance,
    /// When it was admitted, if it must let go of its quota unless it gets a node in time.
    pub provisional_since: Option<SystemTime>,
    /// GPUs are kept for it, and this allowance reaches them.
    pub nomination: Option<Box<Allowance>>,
    pub gang: Option<Box<Gang>>,
    pub priority: i32,
    pub may_preempt: bool,
    /// Its scheduler has tried it, and found no node.
    pub is_unschedulable: bool,
    /// Our extender can hold it back when it is past the gate.
    pub has_our_scheduler: bool,
    pub created: SystemTime,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// Behind our gate, and perhaps behind these others.
    Gated {
        other_gates: Vec<String>,
    },
    /// Back in the queue. A gate cannot be put back, so the extender gives it no node.
    Requeued,
    /// Past the gate, or never behind it. It holds its reservation until it ends, also while terminating.
    Admitted,
    Succeeded,
    /// Failed, or deleted while still queued.
    Ended,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// Of the containers that ask for a size.
    pub reservation: Bytes,
    /// The sum of those containers' limits.
    pub limit: Bytes,
    /// What the other containers ask for, summed over their GPUs.
    pub percent: u64,
    pub exclusive: bool,
}

/// The GPUs on which a pod's quotas cover it. The default is any.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allowance {
    /// For a pod that asks for a percentage: the usable memory of the largest.
    pub max_gpu_size: Option<Bytes>,
    /// Parts of names, in lower case and in order.
    pub avoided_models: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gang {
    /// Its name, or its owner's UID. It is unique in the namespace.
    pub id: String,
    pub is_named: bool,
    pub size: usize,
}

impl Standing {
    /// The same for all members of a gang.
    pub fn gang_key(&self) -> Option<(&str, &str)> {
        self.gang.as_ref().map(|gang| (self.namespace.as_str(), gang.id.as_str()))
    }
}

impl Request {
    /// The most that it comes to on GPUs of up to this size.
    pub fn on(self, gpu_size: Bytes) -> Self {
        let share = Bytes::new(gpu_size.saturating_mul(self.percent).get() / 100).floor_mib();
        let [reservation, limit] =
            [self.reservation, self.limit].map(|it| it.saturating_add(share));
        Self { reservation, limit, percent: 0, ..self }
    }
}

impl Allowance {
    /// Whether it rules out every GPU that has `model` in its name.
    pub(crate) fn avoids(&self, model: &str) -> bool {
        self.avoided_models.iter().any(|part| model.contains(part))
    }

    pub(crate) fn avoid(&mut self, model: &str) {
        if let Err(position) = self.avoided_models.binary_search_by(|one| one.as_str().cmp(model)) {
            self.avoided_models.insert(position, model.into());
        }
    }
}
