//! What the leader remembers of pods that wait for room. Losing it costs only time.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap, HashSet},
    rc::Rc,
    time::Duration,
};

use gpuquota_daemon::watch::Key;
use k8s_openapi::api::core::v1::NodeSelectorTerm;
use tokio::time::Instant;

use crate::{cache::Subject, pod::GpuPod};

/// How long a lost member's room is kept. A Job waits 10, 20 and then 40 s to replace a failed pod.
const VACANCY: Duration = Duration::from_mins(1);
const RECENT: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(crate) struct Waiting {
    /// The domains in which preemption may have something to do.
    pub domains: RefCell<BTreeSet<Subject>>,
    /// Those whose last plan depended on which GPUs the cluster has.
    pub on_hardware: RefCell<BTreeSet<Subject>>,
    /// The UIDs of gangs' members for which GPUs were sought in vain.
    pub placeless: RefCell<HashSet<String>>,
    pub recent: RefCell<Recent>,
    lost: RefCell<Vec<(Instant, Rc<GpuPod>)>>,
}

/// Answers of the API server that are not asked for again at once.
#[derive(Default)]
pub(crate) struct Recent {
    since: Option<Instant>,
    /// The UIDs of pods that it has evicted, and of those that it would not.
    pub evicted: HashSet<String>,
    pub refused: HashSet<String>,
    /// For each PersistentVolumeClaim, the terms of which a node must meet one. `None` is any node.
    pub volumes: HashMap<Key, Option<Vec<NodeSelectorTerm>>>,
}

impl Waiting {
    /// Notes a gang's member that has failed or been deleted.
    pub(crate) fn lose(&self, pod: Rc<GpuPod>) {
        self.lost.borrow_mut().push((Instant::now(), pod));
    }

    pub(crate) fn lost(&self, namespaces: impl Fn(&str) -> bool) -> Vec<Rc<GpuPod>> {
        let mut lost = self.lost.borrow_mut();
        lost.retain(|(since, _)| since.elapsed() < VACANCY);
        lost.iter()
            .map(|(_, pod)| pod)
            .filter(|pod| namespaces(&pod.key.namespace))
            .cloned()
            .collect()
    }

    pub(crate) fn forget_old_answers(&self) {
        let mut recent = self.recent.borrow_mut();
        if recent.since.is_none_or(|since| since.elapsed() >= RECENT) {
            *recent = Recent { since: Some(Instant::now()), ..Recent::default() };
        }
    }
}
