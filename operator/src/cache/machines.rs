//! What nodes have besides GPUs: labels, taints, CPU and memory, and the other pods that use them.

use std::{
    cell::{Ref, RefCell},
    collections::{BTreeMap, HashMap},
};

use gpuquota_daemon::watch::Key;
use gpuquota_preemption::{Compute, Resident};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;

use crate::{
    compute,
    node_filter::{self, LabelTexts},
};

#[derive(Default)]
pub(crate) struct Machines {
    nodes: RefCell<BTreeMap<String, Machine>>,
    texts: RefCell<LabelTexts>,
    /// Pods with no GPU memory, each with its node.
    others: RefCell<HashMap<Key, (String, Resident)>>,
}

#[derive(PartialEq)]
pub(crate) struct Machine {
    pub node: node_filter::Node,
    pub allocatable: Compute,
}

impl Machines {
    pub(crate) fn all(&self) -> Ref<'_, BTreeMap<String, Machine>> {
        self.nodes.borrow()
    }

    pub(crate) fn others(&self) -> Ref<'_, HashMap<Key, (String, Resident)>> {
        self.others.borrow()
    }

    /// Says whether it has changed.
    pub(crate) fn put(&self, node: &Node) -> bool {
        let machine = Machine {
            node: node_filter::Node {
                name: node.name_any(),
                labels: self.texts.borrow_mut().share(node.labels()),
                taints: node.spec.as_ref().and_then(|spec| spec.taints.clone()).unwrap_or_default(),
            },
            allocatable: compute::of_list(
                node.status.as_ref().and_then(|it| it.allocatable.as_ref()),
            ),
        };
        let is_changed = self.nodes.borrow().get(&machine.node.name) != Some(&machine);
        if is_changed && self.nodes.borrow_mut().insert(node.name_any(), machine).is_some() {
            self.texts.borrow_mut().drop_unused();
        }
        is_changed
    }

    pub(crate) fn remove(&self, name: &str) {
        self.nodes.borrow_mut().remove(name);
        self.texts.borrow_mut().drop_unused();
    }

    /// Says whether it is kept, which it is if it takes something of a node and means to stay.
    pub(crate) fn put_other(&self, key: &Key, pod: &Pod) -> bool {
        let stays = pod.metadata.deletion_timestamp.is_none()
            && !gpuquota_crds::pod_request::is_finished(pod);
        let Some((spec, node)) = pod.spec.as_ref().and_then(|it| Some((it, it.node_name.clone()?)))
        else {
            return false;
        };
        let resident = Resident {
            uid: None,
            priority: spec.priority.unwrap_or(0),
            compute: compute::of_pod(spec),
        };
        let is_kept = stays && resident.compute != Compute::default();
        self.others.borrow_mut().extend(is_kept.then(|| (key.clone(), (node, resident))));
        is_kept
    }

    pub(crate) fn remove_other(&self, key: &Key) {
        self.others.borrow_mut().remove(key);
    }
}
