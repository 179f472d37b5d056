//! The nodes as they will be when the pods that are leaving have gone, and the nominated ones have come.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use gpuquota_crds::{nomination::Place, record};
use gpuquota_daemon::watch::Key;
use gpuquota_placement::{GpuCapacity, Placement, Request, Seat, occupy};
use gpuquota_preemption::{Node, Resident};
use gpuquota_quota::{Fleet as _, Stage};
use k8s_openapi::api::core::v1::PodAffinityTerm;
use kube::core::{Selector, SelectorExt};

use super::fleet::Fleet;
use crate::{node_filter, pod::GpuPod};

/// It has only the nodes whose agents take pods.
pub(crate) struct Cluster {
    pub nodes: Vec<Node>,
    pub traits: Vec<node_filter::Node>,
    positions: HashMap<String, usize>,
}

fn resident(pod: &GpuPod) -> Resident {
    Resident {
        uid: Some(pod.standing.uid.clone()),
        priority: pod.standing.priority,
        compute: pod.compute,
    }
}

impl Cluster {
    /// With no nominations yet.
    pub(crate) fn new(fleet: &Fleet) -> Self {
        let cache = &fleet.term.cache;
        let mut cluster = Self { nodes: Vec::new(), traits: Vec::new(), positions: HashMap::new() };
        for (name, machine) in cache.machines.all().iter() {
            let mut gpus = cache.nodes.with_gpus(name, <[_]>::to_vec);
            let is_served = cache.nodes.advertised(name).is_some_and(|it| it.has_slots);
            if gpus.is_empty() || !is_served || cache.nodes.is_silent(name) {
                continue;
            }
            let mut pods = cache.nodes.pods_on(name);
            pods.retain(|pod| pod.standing.stage == Stage::Admitted && !fleet.is_leaving(pod));
            pods.sort_by_key(|pod| pod.standing.created);
            let requests: Vec<_> = pods.iter().map(|pod| &pod.request).collect();
            occupy(&mut gpus, &requests, |position, container| {
                let pod = &pods[position];
                let reported = cache.nodes.with_reports(pod, |all| {
                    let own = all.iter().find(|report| report.container == container)?;
                    Some(Seat { gpus: own.gpus.clone(), reserved: Some(own.reserved_bytes) })
                });
                let chosen = || record::parse_choice(pod.choice.as_ref()?).remove(container);
                reported.or_else(|| Some(Seat { gpus: chosen()?, reserved: None }))
            });
            let residents = pods.iter().map(|pod| resident(pod)).collect();
            cluster.positions.insert(name.clone(), cluster.nodes.len());
            cluster.nodes.push(Node { gpus, allocatable: machine.allocatable, residents });
            cluster.traits.push(machine.node.clone());
        }
        for (node, resident) in cache.machines.others().values() {
            if let Some(&position) = cluster.positions.get(node) {
                cluster.nodes[position].residents.push(resident.clone());
            }
        }
        cluster
    }

    pub(crate) fn position_of(&self, pod: &GpuPod) -> Option<usize> {
        self.positions.get(pod.node.as_ref()?).copied()
    }

    /// Keeps the place for the pod. False where it has gone, or another pod has got there first.
    pub(crate) fn keep(&mut self, pod: &GpuPod, place: &Place) -> bool {
        let Some(&position) = self.positions.get(&place.node) else { return false };
        let node = &mut self.nodes[position];
        let seat = |_, container: &str| {
            Some(Seat { gpus: place.gpus.get(container)?.clone(), reserved: None })
        };
        occupy(&mut node.gpus, &[&pod.request], seat);
        node.residents.push(resident(pod));
        let is_own = |held: &gpuquota_placement::GpuShare| held.pod_uid == pod.standing.uid;
        let holds = |gpu: &GpuCapacity| {
            let own = gpu.shares.iter().filter(|held| is_own(held)).map(|held| held.memory).sum();
            gpu.available && gpu.without(is_own).admits(&pod.request.share(own)).is_ok()
        };
        let is_there = |id: &String| node.gpus.iter().any(|gpu| gpu.id == *id && holds(gpu));
        let is_kept = place.gpus.values().flatten().all(is_there);
        if !is_kept {
            node.remove(&pod.standing.uid);
        }
        is_kept
    }

    pub(crate) fn add(
        &mut self,
        pod: &GpuPod,
        request: &Request,
        (node, placement): &(usize, Placement),
    ) {
        placement.occupy(&mut self.nodes[*node].gpus, request);
        self.nodes[*node].residents.push(resident(pod));
    }

    pub(crate) fn remove(&mut self, pod: &GpuPod) {
        if let Some(position) = self.position_of(pod) {
            self.nodes[position].remove(&pod.standing.uid);
        }
    }

    /// Undoes `keep`.
    pub(crate) fn release(&mut self, pod: &GpuPod) {
        if let Some(&position) = pod.place().and_then(|place| self.positions.get(&place.node)) {
            self.nodes[position].remove(&pod.standing.uid);
        }
    }

    /// For each node, whether the pod may run there. Its volumes must have been read.
    pub(crate) fn allowed(&self, fleet: &Fleet, pod: &GpuPod) -> Vec<bool> {
        let Some(filter) = &pod.filter else { return vec![false; self.nodes.len()] };
        let recent = fleet.term.waiting.recent.borrow();
        let volume =
            |name: &String| recent.volumes.get(&Key { name: name.clone(), ..pod.key.clone() });
        let volumes: Vec<_> = filter.volumes.iter().map(volume).collect();
        let taken: Vec<_> =
            filter.anti_affinity.iter().map(|it| (it, taken_by(it, fleet, pod))).collect();
        let allows = |node: &node_filter::Node| {
            let reaches =
                |terms: &Option<Vec<_>>| terms.as_ref().is_none_or(|it| node.meets_one_of(it));
            filter.allows(node)
                && volumes.iter().all(|volume| volume.is_some_and(reaches))
                && !taken.iter().any(|(term, values)| {
                    node.label(&term.topology_key).is_some_and(|it| values.contains(it))
                })
        };
        self.traits.iter().map(allows).collect()
    }
}

/// The topology keys by which the pod must stay apart from pods like itself, as in its own gang.
pub(super) fn apart_by(pod: &GpuPod) -> impl Iterator<Item = &str> {
    let terms = pod.filter.iter().flat_map(|filter| &filter.anti_affinity);
    terms.filter(|term| avoiding(term, pod)(pod)).map(|term| term.topology_key.as_str())
}

/// Tells the pods that this term of `pod` selects. A namespace selector counts as every namespace,
/// so that nobody is evicted in vain.
fn avoiding(term: &PodAffinityTerm, pod: &GpuPod) -> impl Fn(&GpuPod) -> bool {
    let selector = term.label_selector.clone().and_then(|it| Selector::try_from(it).ok());
    move |other| {
        let is_in_scope = match term.namespaces.as_deref() {
            _ if term.namespace_selector.is_some() => true,
            None | Some([]) => other.key.namespace == pod.key.namespace,
            Some(listed) => listed.contains(&other.key.namespace),
        };
        is_in_scope && selector.as_ref().is_some_and(|it| it.matches(&other.standing.labels))
    }
}

/// The values of the term's topology key on the nodes that have, or are kept for, a GPU pod which
/// `pod` must avoid. What is kept for its own gang is being planned again.
fn taken_by(term: &PodAffinityTerm, fleet: &Fleet, pod: &GpuPod) -> HashSet<String> {
    let (cache, machines) = (&fleet.term.cache, fleet.term.cache.machines.all());
    let (avoids, gang) = (avoiding(term, pod), pod.standing.gang_key());
    let value = |other: Rc<GpuPod>| {
        let is_own = gang.is_some() && other.standing.gang_key() == gang;
        let bound = other.node.as_ref().filter(|_| other.standing.stage == Stage::Admitted);
        let node = bound.or(other.place().filter(|_| !is_own).map(|place| &place.node))?;
        let value = machines.get(node)?.node.label(&term.topology_key)?;
        (avoids(&other) && !fleet.is_leaving(&other)).then(|| value.into())
    };
    cache.namespaces.all_pods().into_iter().filter_map(value).collect()
}
