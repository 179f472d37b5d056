//! One node's GPUs, with every pod that is bound to it or about to be.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use gpuquota_crds::{node::NodeStatus, placement};
use gpuquota_daemon::watch::Key;
use gpuquota_placement::{Cost, GpuCapacity, GpuShare, Seat, occupy, place};

use super::pod::{Assignment, PodInfo};

#[derive(Default)]
pub(super) struct Node {
    /// `None` where there is no `GpuNode`.
    pub report: Option<Report>,
    pub pods: BTreeMap<Key, Arc<PodInfo>>,
    /// Its agent's pod is starting, stopping or gone.
    pub is_unserved: bool,
    /// Derived from the rest by `recount`. None are offered while the agent is silent or away.
    gpus: Vec<GpuCapacity>,
    nominees: Vec<Arc<PodInfo>>,
    /// It takes only the pods that it is promised to.
    is_kept: bool,
    /// By the number of a pod's shape, where it has been worked out for these `gpus`.
    costs: Vec<Option<Option<Cost>>>,
}

/// What placement needs of a `GpuNode`. It does not change with usage, but for loans.
#[derive(PartialEq)]
pub(super) struct Report {
    pub silent: bool,
    gpus: Vec<GpuCapacity>,
    /// By pod UID and container.
    seats: HashMap<String, BTreeMap<String, Seat>>,
}

impl From<NodeStatus> for Report {
    fn from(status: NodeStatus) -> Self {
        let (silent, gpus) =
            (status.is_silent(), status.gpus.iter().map(placement::capacity).collect());
        let mut seats = HashMap::<_, BTreeMap<_, _>>::new();
        for container in status.containers {
            let seat = Seat { gpus: container.gpus, reserved: Some(container.reserved_bytes) };
            seats.entry(container.pod_uid).or_default().insert(container.container, seat);
        }
        Self { silent, gpus, seats }
    }
}

impl Node {
    /// `None` where the pod does not fit now.
    pub(super) fn cost(&self, pod: &PodInfo) -> Option<Cost> {
        place(&self.gpus_for(pod), &pod.request).map(|placement| placement.cost)
    }

    /// The same, without the search where a pod of this shape has asked since the last change.
    /// Every node is asked about every pod, and few of them change between two pods.
    pub(super) fn recall_cost(&mut self, pod: &PodInfo, shape: Option<usize>) -> Option<Cost> {
        let job = pod.request.job.as_ref();
        let is_personal = !self.nominees.is_empty()
            || self.pods.contains_key(&pod.key)
            || job.is_some() && self.pods.values().any(|one| one.request.job.as_ref() == job);
        let Some(shape) = shape.filter(|_| !is_personal) else { return self.cost(pod) };
        if self.costs.len() <= shape {
            self.costs.resize(shape + 1, None);
        }
        let cost = self.costs[shape].unwrap_or_else(|| self.cost(pod));
        self.costs[shape] = Some(cost);
        cost
    }

    pub(super) fn forget_costs(&mut self) {
        self.costs.clear();
    }

    /// The GPUs as this pod finds them. What is promised to others is taken, and so is the room of
    /// a pod of no lower priority that kube-scheduler has nominated.
    pub(super) fn gpus_for(&self, pod: &PodInfo) -> Cow<'_, [GpuCapacity]> {
        let mut gpus = Cow::Borrowed(self.gpus.as_slice());
        if self
            .pods
            .get(&pod.key)
            .is_some_and(|own| matches!(own.assignment, Assignment::Promised(..)))
        {
            gpus.to_mut()
                .iter_mut()
                .for_each(|gpu| gpu.shares.retain(|held| held.pod_uid != pod.uid()));
        } else if self.is_kept {
            gpus.to_mut().iter_mut().for_each(|gpu| gpu.unmanaged = gpu.usable);
        }
        let ahead =
            |other: &&Arc<PodInfo>| other.priority >= pod.priority && other.uid() != pod.uid();
        for nominee in self.nominees.iter().filter(ahead) {
            let is_leaving = |held: &GpuShare| {
                self.pods.values().any(|one| one.deleting && one.uid() == held.pod_uid)
            };
            let later: Vec<_> = gpus.iter().map(|gpu| gpu.without(is_leaving)).collect();
            if let Some(placement) = place(&later, &nominee.request) {
                placement.occupy(gpus.to_mut(), &nominee.request);
            }
        }
        gpus
    }

    /// Says whether some pod that did not fit might now.
    ///
    /// Only pods that exist count. The agent holds a newcomer back until a deleted one's memory is free.
    pub(super) fn recount(&mut self) -> bool {
        let (nominees, holders): (Vec<_>, Vec<_>) = self
            .pods
            .values()
            .cloned()
            .partition(|pod| matches!(pod.assignment, Assignment::Nominated(_)));
        let report = self.report.as_ref().filter(|report| !report.silent && !self.is_unserved);
        let gpus = report.map(|report| report.occupied(holders)).unwrap_or_default();
        let has_gained = |(new, old): (&GpuCapacity, &GpuCapacity)| {
            new.id != old.id
                || new.available && !old.available
                || new.free() > old.free()
                || new.reserved() < old.reserved()
                || new.shares.len() < old.shares.len()
        };
        let keeps = |pod: &Arc<PodInfo>| {
            pod.keeps_node && matches!(pod.assignment, Assignment::Promised(..))
        };
        let is_kept = self.pods.values().any(keeps);
        let gained = gpus.len() > self.gpus.len()
            || self.is_kept && !is_kept
            || nominees.len() < self.nominees.len()
            || gpus.iter().zip(&self.gpus).any(has_gained);
        (self.gpus, self.nominees, self.is_kept) = (gpus, nominees, is_kept);
        self.forget_costs();
        gained
    }
}

impl Report {
    /// The agent's word counts first, then our own choice or the operator's.
    fn occupied(&self, mut holders: Vec<Arc<PodInfo>>) -> Vec<GpuCapacity> {
        holders.sort_by_key(|pod| pod.created);
        let (mut gpus, requests) =
            (self.gpus.clone(), Vec::from_iter(holders.iter().map(|it| &it.request)));
        occupy(&mut gpus, &requests, |position, container| {
            let pod = &holders[position];
            let reported = self.seats.get(pod.uid()).and_then(|all| all.get(container)).cloned();
            let chosen = pod.assignment.choice().or(pod.promise.as_ref().map(|kept| &kept.1));
            reported
                .or_else(|| Some(Seat { gpus: chosen?.get(container)?.clone(), reserved: None }))
        });
        gpus
    }
}
