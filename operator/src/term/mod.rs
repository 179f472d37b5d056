//! What one spell as leader knows and has yet to do. All of it is rebuilt from the API server.

mod accounts;
mod budget;
mod heartbeats;
mod waiting;

use std::{cell::RefCell, collections::HashMap, num::NonZeroU32, rc::Rc, time::Duration};

use futures::future::join_all;
use gpuquota_crds::cluster_quota::ClusterQuotaStatus;
use gpuquota_daemon::watch::Key;
use gpuquota_quota::Verdict;
use k8s_openapi::jiff::Timestamp;
use kube::{
    Client,
    runtime::events::{Event, EventType, Recorder, Reporter},
};
use tokio::{sync::SetOnce, time::timeout};

pub(crate) use self::heartbeats::HEARTBEAT_TIMEOUT;
use self::{accounts::Accounts, budget::Budget, heartbeats::Heartbeats, waiting::Waiting};
use crate::{
    cache::{Cache, Subject},
    pod::GpuPod,
    pod_status::{self, Update},
    queue::{Priority, Queue},
};

const NAMESPACES_TIMEOUT: Duration = Duration::from_secs(10);
/// Lets the nodes of one burst be planned for together.
const HARDWARE_DELAY: Duration = Duration::from_secs(1);
/// Lets the pods of one burst be planned for together.
const PREEMPTION_DELAY: Duration = Duration::from_millis(200);

pub(crate) struct Term {
    pub client: Client,
    /// It does not retry a 429, which is how a disruption budget refuses.
    pub evictor: Client,
    pub has_scheduler: bool,
    pub gang_timeout: Duration,
    pub cache: Cache,
    pub listed: Listed,
    pub work: Work,
    pub accounts: Accounts,
    pub heartbeats: Heartbeats,
    pub budget: Budget,
    pub waiting: Waiting,
    /// The last plan's word on each cached pod, by UID.
    pub verdicts: RefCell<HashMap<String, Verdict>>,
    /// The last plan's status for each quota that waits for the budget.
    pub quota_updates: RefCell<HashMap<Key, QuotaUpdate>>,
    pub reporter: Reporter,
    warnings: Recorder,
    pub clock: Box<dyn Fn() -> Timestamp>,
}

/// Each is set once all objects of its kind are in the cache.
#[derive(Default)]
pub(crate) struct Listed {
    pub pods: SetOnce<()>,
    pub quotas: SetOnce<()>,
    pub reports: SetOnce<()>,
    pub nodes: SetOnce<()>,
    pub namespaces: SetOnce<()>,
    pub cluster_quotas: SetOnce<()>,
    pub disruption_budgets: SetOnce<()>,
}

impl Listed {
    pub(crate) async fn wait(&self) {
        for kind in [&self.pods, &self.quotas, &self.reports, &self.nodes] {
            kind.wait().await;
        }
        // Rights that were written for 0.2.0 do not include these.
        let later = [&self.namespaces, &self.cluster_quotas, &self.disruption_budgets];
        let _ = timeout(NAMESPACES_TIMEOUT, join_all(later.map(SetOnce::wait))).await;
    }
}

pub(crate) struct Work {
    pub domains: Queue<Subject>,
    pub preemption: Queue<()>,
    pub quotas: Queue<Key>,
    pub pods: Queue<Key>,
    pub nodes: Queue<String>,
    pub stranded: Queue<Key>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct QuotaUpdate {
    /// It may be written only to the version that was planned for.
    pub resource_version: String,
    pub status: ClusterQuotaStatus,
}

impl Term {
    pub(crate) fn new(client: &Client, reporter: Reporter, writes_per_second: NonZeroU32) -> Self {
        let [quotas, pods, stranded] =
            [(); 3].map(|()| Queue::by_tenant(|key: &Key| &key.namespace));
        Self {
            client: client.clone(),
            evictor: client.clone(),
            has_scheduler: false,
            gang_timeout: Duration::MAX,
            waiting: Waiting::default(),
            clock: Box::new(Timestamp::now),
            cache: Cache::default(),
            listed: Listed::default(),
            work: Work {
                domains: Queue::default(),
                preemption: Queue::default(),
                quotas,
                pods,
                nodes: Queue::default(),
                stranded,
            },
            accounts: Accounts::default(),
            heartbeats: Heartbeats::default(),
            budget: Budget::new(writes_per_second),
            verdicts: RefCell::default(),
            quota_updates: RefCell::default(),
            warnings: Recorder::new(client.clone(), reporter.clone()),
            reporter,
        }
    }

    pub(crate) fn now(&self) -> Timestamp {
        (self.clock)()
    }

    pub(crate) fn queue_domain(&self, subject: Subject, priority: Priority, delay: Duration) {
        self.work.domains.push(self.cache.teams.likely_representative(subject), priority, delay);
    }

    /// For a change to the nodes or their GPUs.
    pub(crate) fn queue_hardware_check(&self) {
        for subject in self.waiting.on_hardware.take() {
            self.queue_domain(subject, Priority::Routine, HARDWARE_DELAY);
        }
    }

    pub(crate) fn queue_preemption(&self) {
        if !self.waiting.domains.borrow().is_empty() {
            self.work.preemption.push((), Priority::Routine, PREEMPTION_DELAY);
        }
    }

    /// A cached pod, unless its namespace is being deleted: nothing is written there.
    pub(crate) fn live_pod(&self, key: &Key) -> Option<Rc<GpuPod>> {
        self.cache.namespaces.pod(key).filter(|_| !self.cache.teams.is_terminating(&key.namespace))
    }

    /// What is out of date in the pod's status.
    pub(crate) fn pod_update(&self, key: &Key) -> Option<(Rc<GpuPod>, Update)> {
        let (pod, nodes, verdicts) =
            (self.live_pod(key)?, &self.cache.nodes, self.verdicts.borrow());
        let verdict = verdicts.get(&pod.standing.uid);
        let silent = pod.node.as_ref().is_some_and(|node| nodes.is_silent(node));
        let update =
            nodes.with_reports(&pod, |all| pod_status::update(&pod, verdict, all, silent))?;
        Some((pod, update))
    }

    pub(crate) fn queue_pod_update(&self, key: &Key) {
        if let Some((_, update)) = self.pod_update(key) {
            self.work.pods.push(key.clone(), update.priority, Duration::ZERO);
        }
    }

    pub(crate) fn set_verdict(&self, pod: &GpuPod, verdict: Verdict) {
        let uid = &pod.standing.uid;
        if self.cache.namespaces.pod(&pod.key).is_some_and(|cached| cached.standing.uid == *uid) {
            self.verdicts.borrow_mut().insert(uid.clone(), verdict);
            self.queue_pod_update(&pod.key);
        }
    }

    /// Only warnings repeat. A recorder that merges repeats looks through all recent ones each time.
    pub(crate) async fn publish(&self, event: &Event, pod: &GpuPod) -> kube::Result<()> {
        let recorder = match event.type_ {
            EventType::Warning => self.warnings.clone(),
            EventType::Normal => Recorder::new(self.client.clone(), self.reporter.clone()),
        };
        recorder.publish(event, &pod.reference()).await
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_waits_for_the_namespaces_but_not_for_ever() {
        let listed = Listed::default();
        for kind in [&listed.pods, &listed.quotas, &listed.reports, &listed.nodes] {
            kind.set(()).unwrap();
        }
        let start = Instant::now();
        listed.wait().await;
        assert_eq!(start.elapsed(), NAMESPACES_TIMEOUT);
        for kind in [&listed.namespaces, &listed.cluster_quotas, &listed.disruption_budgets] {
            kind.set(()).unwrap();
        }
        listed.wait().await;
        assert_eq!(start.elapsed(), NAMESPACES_TIMEOUT);
    }
}
