//! Each node's report, resources and GPU pods.

use std::{
    cell::{Ref, RefCell},
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use gpuquota_crds::{
    names::{GPU_RESOURCE, HARDWARE_LABEL, MEMORY_RESOURCE, PERCENT_RESOURCE},
    node::{ContainerReport, NodeStatus},
    placement,
};
use gpuquota_daemon::watch::Key;
use gpuquota_placement::GpuCapacity;
use gpuquota_size::Bytes;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::{hardware::Hardware, pod::GpuPod};

#[derive(Default)]
pub(crate) struct Nodes {
    reports: RefCell<HashMap<String, NodeReport>>,
    known_hardware: RefCell<BTreeMap<String, Hardware>>,
    advertised: RefCell<HashMap<String, Advertised>>,
    pods: RefCell<HashMap<String, HashMap<Key, Rc<GpuPod>>>>,
}

#[derive(Default)]
pub(crate) struct NodeReport {
    silent: bool,
    hardware: Hardware,
    /// With nobody on them.
    gpus: Vec<GpuCapacity>,
    by_pod: HashMap<String, Vec<ContainerReport>>,
}

impl From<NodeStatus> for NodeReport {
    fn from(status: NodeStatus) -> Self {
        let (silent, hardware) = (status.is_silent(), Hardware::of(&status.gpus));
        let mut by_pod = HashMap::<_, Vec<_>>::new();
        for container in status.containers {
            // Most pods have one, and room for four would treble the cache.
            let of_pod = by_pod.entry(container.pod_uid.clone()).or_default();
            of_pod.reserve_exact(1);
            of_pod.push(container);
        }
        Self {
            silent,
            hardware,
            gpus: status.gpus.iter().map(placement::capacity).collect(),
            by_pod,
        }
    }
}

/// What a node says of its GPUs. `None` where the key is absent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Advertised {
    pub memory: Option<Bytes>,
    pub percent: Option<u64>,
    pub hardware: Option<String>,
    /// The kubelet's word that an agent is registered.
    pub has_slots: bool,
}

impl Advertised {
    pub(crate) fn of(node: &Node) -> Self {
        let capacity = node.status.as_ref().and_then(|status| status.capacity.as_ref());
        let amount = |name| Some(capacity?.get(name)?.0.parse::<Bytes>().unwrap_or_default());
        let slots = node.status.as_ref().and_then(|it| it.allocatable.as_ref()?.get(GPU_RESOURCE));
        Self {
            has_slots: slots.is_some_and(|slots| slots.0 != "0"),
            memory: amount(MEMORY_RESOURCE),
            percent: amount(PERCENT_RESOURCE).map(Bytes::get),
            hardware: node.labels().get(HARDWARE_LABEL).cloned(),
        }
    }
}

impl Nodes {
    /// Passes on the reports from the pod's own node; no other node speaks for it.
    pub(crate) fn with_reports<T>(
        &self,
        pod: &GpuPod,
        read: impl FnOnce(&[ContainerReport]) -> T,
    ) -> T {
        let reports = self.reports.borrow();
        let node = pod.node.as_ref().and_then(|node| reports.get(node));
        read(node.and_then(|node| node.by_pod.get(&pod.standing.uid)).map_or(&[], Vec::as_slice))
    }

    pub(crate) fn with_gpus<T>(&self, node: &str, read: impl FnOnce(&[GpuCapacity]) -> T) -> T {
        read(self.reports.borrow().get(node).map_or(&[], |report| &report.gpus))
    }

    pub(crate) fn hardware(&self, node: &str) -> Hardware {
        self.reports.borrow().get(node).map(|report| report.hardware.clone()).unwrap_or_default()
    }

    /// Each kind of node that has been seen in this term, by label.
    pub(crate) fn known_hardware(&self) -> Ref<'_, BTreeMap<String, Hardware>> {
        self.known_hardware.borrow()
    }

    pub(crate) fn advertised(&self, node: &str) -> Option<Advertised> {
        self.advertised.borrow().get(node).cloned()
    }

    pub(crate) fn is_silent(&self, node: &str) -> bool {
        self.reports.borrow().get(node).is_some_and(|report| report.silent)
    }

    pub(crate) fn silent(&self) -> Vec<String> {
        self.reports.borrow().keys().filter(|node| self.is_silent(node)).cloned().collect()
    }

    pub(crate) fn has_report(&self, node: &str) -> bool {
        self.reports.borrow().contains_key(node)
    }

    pub(crate) fn pods_on(&self, node: &str) -> Vec<Rc<GpuPod>> {
        self.pods.borrow().get(node).into_iter().flat_map(HashMap::values).cloned().collect()
    }

    pub(crate) fn add_pod(&self, pod: &Rc<GpuPod>) {
        if let Some(node) = &pod.node {
            let mut by_node = self.pods.borrow_mut();
            by_node.entry(node.clone()).or_default().insert(pod.key.clone(), pod.clone());
        }
    }

    pub(crate) fn remove_pod(&self, pod: &GpuPod) {
        let mut by_node = self.pods.borrow_mut();
        if let Some(node) = &pod.node
            && let Some(pods) = by_node.get_mut(node)
            && pods.remove(&pod.key).is_some()
            && pods.is_empty()
        {
            by_node.remove(node);
        }
    }

    pub(crate) fn put_advertised(&self, node: &str, advertised: Option<Advertised>) {
        let mut all = self.advertised.borrow_mut();
        all.remove(node);
        all.extend(advertised.map(|advertised| (node.into(), advertised)));
    }

    /// Gives the pods of which it says something new.
    pub(crate) fn put_report(&self, node: &str, report: Option<NodeReport>) -> Vec<Key> {
        let mut reports = self.reports.borrow_mut();
        let old = reports.remove(node).unwrap_or_default();
        let none = NodeReport::default();
        let new = report.as_ref().unwrap_or(&none);
        if new.hardware != old.hardware {
            self.known_hardware
                .borrow_mut()
                .extend(new.hardware.label().zip(Some(new.hardware.clone())));
        }
        let changed: Vec<_> = (old.by_pod.iter().chain(&new.by_pod))
            .filter(|(uid, _)| old.by_pod.get(*uid) != new.by_pod.get(*uid))
            .filter_map(|(_, containers)| containers.first())
            .map(|first| Key { namespace: first.namespace.clone(), name: first.pod.clone() })
            .collect();
        reports.extend(report.map(|report| (node.into(), report)));
        changed
    }
}
