//! The extender's view of the cluster, and the reservations that it makes in it. No I/O.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use gpuquota_crds::{node::NodeStatus, record::Choice};
use gpuquota_daemon::watch::Key;
use gpuquota_placement::{Cost, place};

use super::{
    agents::{Agent, Agents},
    node::{Node, Report},
    pod::{Assignment, PodInfo},
    reasons,
    shapes::Shapes,
};

#[derive(Default)]
pub(super) struct Cluster {
    pods: HashMap<Key, Arc<PodInfo>>,
    nodes: HashMap<String, Node>,
    agents: Agents,
    /// Orders refusals and gains of room.
    clock: u64,
    /// When each pod that found no node was last refused.
    refused: HashMap<Key, u64>,
    /// When each node gained room, until the refused pods have been checked against it.
    gained: HashMap<String, u64>,
    /// For each pod on its way to `reserve`, the most workers of its Job that it was to sit beside.
    offered: HashMap<Key, usize>,
    shapes: Shapes,
}

impl Cluster {
    pub(super) fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name)
    }

    pub(super) fn unplaced(&self) -> usize {
        self.refused.len()
    }

    pub(super) fn knows(&self, key: &Key, uid: &str) -> bool {
        self.pods.get(key).is_some_and(|pod| pod.uid() == uid)
    }

    /// The version of the pod to which its binding must be confined, if it must.
    pub(super) fn version_to_bind(&self, key: &Key) -> Option<String> {
        self.pods.get(key).filter(|pod| pod.may_be_requeued).map(|pod| pod.resource_version.clone())
    }

    /// The nodes that the pod fits now.
    pub(super) fn fitting<'a>(&mut self, pod: &PodInfo, nodes: &[&'a str]) -> Vec<(Cost, &'a str)> {
        let shape = self.shapes.number(&pod.request);
        if shape.is_none() {
            self.shapes = Shapes::default();
            self.nodes.values_mut().for_each(Node::forget_costs);
        }
        let cost = |&name| Some((self.nodes.get_mut::<str>(name)?.recall_cost(pod, shape)?, name));
        nodes.iter().filter_map(cost).collect()
    }

    fn cost(&self, pod: &PodInfo, node: &str) -> Option<Cost> {
        self.node(node)?.cost(pod)
    }

    /// Why the pod fits none of these nodes. It is tried again when one gains room for it.
    pub(super) fn refuse(&mut self, pod: &PodInfo, nodes: &[&str]) -> Vec<String> {
        self.clock += 1;
        // Only the watch would ever remove it again.
        if self.pods.contains_key(&pod.key) {
            self.refused.insert(pod.key.clone(), self.clock);
        }
        reasons::explain(pod, nodes.iter().map(|name| self.node(name)))
    }

    /// Notes the nodes that kube-scheduler is given for the pod.
    pub(super) fn offer(&mut self, pod: &PodInfo, shortlist: &[(Cost, &str)]) {
        let most = shortlist.iter().map(|(cost, _)| cost.fellow_workers).max();
        if let Some(most) = most.filter(|_| self.pods.contains_key(&pod.key)) {
            self.offered.insert(pod.key.clone(), most);
        }
    }

    /// Chooses the pod's GPUs on the node and counts them as taken, in one step.
    pub(super) fn reserve(&mut self, key: &Key, node: &str) -> Result<Choice, String> {
        let pod = self.pods.get(key).ok_or("the pod has gone")?.clone();
        match &pod.assignment {
            _ if pod.hold.is_some() => return Err("the pod waits for its quota or its gang".into()),
            Assignment::None | Assignment::Nominated(_) | Assignment::Promised(..) => {}
            Assignment::Assumed(node, _) | Assignment::Bound(node, _) => {
                return Err(format!("the pod is bound to {node} already"));
            }
        }
        let gpus = self.node(node).map(|node| node.gpus_for(&pod)).unwrap_or_default();
        let placement = place(&gpus, &pod.request)
            .ok_or_else(|| format!("the GPU memory on {node} was just taken; trying again"))?;
        // Binds trail behind, so a Job's workers may all have been offered the same GPU.
        if self.offered.get(key).is_some_and(|&most| placement.cost.fellow_workers > most) {
            return Err(format!(
                "a worker of the same Job just took the GPU on {node}; trying again"
            ));
        }
        let choice = placement.choice(&gpus, &pod.request);
        self.reassign(&pod, Assignment::Assumed(node.into(), choice.clone()));
        Ok(choice)
    }

    /// Undoes `reserve`. Where the binding went through all the same, the watch shows it.
    pub(super) fn release(&mut self, key: &Key, uid: &str) {
        let pod = self.pods.get(key).filter(|pod| pod.uid() == uid).cloned();
        if let Some(pod) = pod.filter(|pod| matches!(pod.assignment, Assignment::Assumed(..))) {
            let promised = pod.promise.clone().map(|kept| Assignment::Promised(kept.0, kept.1));
            self.reassign(&pod, promised.unwrap_or(Assignment::None));
        }
    }

    /// Refused pods that fit a node which has gained room since, the most urgent first.
    pub(super) fn take_retries(&mut self, most: usize) -> Vec<Arc<PodInfo>> {
        let fits_now = |(key, refused): (&Key, &u64)| {
            let pod = self.pods.get(key)?;
            let mut later = self.gained.iter().filter(|(_, gained)| *gained > refused);
            later.any(|(node, _)| self.cost(pod, node).is_some()).then(|| pod.clone())
        };
        let mut due: Vec<_> = self.refused.iter().filter_map(fits_now).collect();
        if due.len() <= most {
            self.gained.clear();
        }
        due.sort_by_key(|pod| (Reverse(pod.priority), pod.created));
        due.truncate(most);
        for pod in &due {
            self.refused.remove(&pod.key);
        }
        due
    }

    /// Undoes `take_retries` for one pod.
    pub(super) fn retry_later(&mut self, pod: &PodInfo) {
        if self.pods.get(&pod.key).is_some_and(|pod| pod.assignment.choice().is_none()) {
            self.refused.entry(pod.key.clone()).or_insert(self.clock);
            self.clock += 1;
            let room = self.nodes.keys().find(|node| self.cost(pod, node).is_some()).cloned();
            self.gained.extend(room.map(|node| (node, self.clock)));
        }
    }

    pub(super) fn put_pod(&mut self, mut pod: PodInfo) {
        if let Some(old) = self.pods.get(&pod.key).filter(|old| old.uid() == pod.uid())
            && matches!(old.assignment, Assignment::Assumed(..))
            && pod.assignment.choice().is_none()
        {
            pod.assignment = old.assignment.clone();
        }
        self.replace(pod.key.clone(), Some(pod));
    }

    pub(super) fn remove_pod(&mut self, key: &Key) {
        self.replace(key.clone(), None);
    }

    pub(super) fn put_agent(&mut self, key: &Key, agent: Option<Agent>) {
        let has_gone = agent.is_none();
        if let Some((name, is_served)) = self.agents.put(key, agent) {
            self.edit(&name, |node| {
                let has_left_the_cluster = has_gone && node.report.is_none();
                node.is_unserved = !is_served && !has_left_the_cluster;
            });
        }
    }

    pub(super) fn put_report(&mut self, node: &str, status: Option<NodeStatus>) {
        let report = status.map(Report::from);
        if self.node(node).and_then(|node| node.report.as_ref()) != report.as_ref() {
            self.edit(node, |node| {
                node.is_unserved &= report.is_some();
                node.report = report;
            });
        }
    }

    fn reassign(&mut self, pod: &PodInfo, assignment: Assignment) {
        self.replace(pod.key.clone(), Some(PodInfo { assignment, ..pod.clone() }));
    }

    fn replace(&mut self, key: Key, pod: Option<PodInfo>) {
        let new = pod.map(Arc::new);
        let old = match &new {
            Some(pod) => self.pods.insert(key.clone(), pod.clone()),
            None => self.pods.remove(&key),
        };
        if new.as_ref().is_none_or(|pod| pod.assignment.choice().is_some()) {
            self.refused.remove(&key);
            self.offered.remove(&key);
        }
        let [from, to] = [&old, &new].map(|pod| pod.as_ref()?.assignment.node());
        if let Some(left) = from.filter(|_| from != to) {
            self.edit(left, |node| drop(node.pods.remove(&key)));
        }
        if let (Some(joined), Some(pod)) = (to, &new) {
            self.edit(joined, |node| drop(node.pods.insert(key, pod.clone())));
        }
    }

    fn edit(&mut self, name: &str, change: impl FnOnce(&mut Node)) {
        let node = self.nodes.entry(name.into()).or_default();
        change(node);
        if node.recount() {
            self.clock += 1;
            self.gained.insert(name.into(), self.clock);
        }
        if node.report.is_none() && node.pods.is_empty() && !node.is_unserved {
            self.nodes.remove(name);
        }
    }
}
