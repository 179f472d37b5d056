//! The leader's watches. Each change goes into the cache, and queues the work that it may call for.

use std::{rc::Rc, time::Duration};

use gpuquota_crds::{ClusterGpuMemoryQuota, GpuMemoryQuota, GpuNode, names::AGENT_LABEL};
use gpuquota_daemon::{
    api::Collection,
    watch::{Key, WatchHandler, watch_as},
};
use gpuquota_quota::Stage;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Namespace, Node, Pod},
    policy::v1::PodDisruptionBudget,
};
use kube::runtime::watcher::Config;
use serde::Deserialize;

use crate::{
    cache::{Advertised, NodeReport, Subject},
    pod::GpuPod,
    queue::Priority,
    quota::{QuotaObject, StoredQuota},
    subset::{GpuNodeFields, MetadataOnly, NodeFields, PodFields},
    term::Term,
};

/// Lets several nodes' reports reach a quota's status in one write.
const USAGE_DELAY: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct LeaseFields(MetadataOnly);

#[derive(Deserialize)]
pub(crate) struct NamespaceFields(MetadataOnly);

#[derive(Deserialize)]
pub(crate) struct ClusterQuotaFields(StoredQuota);

/// Runs for ever. It watches every pod, since those older than the webhook carry no label of ours.
pub(crate) async fn watch(term: &Term, namespace: &str) {
    let (client, all, (label, value)) = (&term.client, Config::default, AGENT_LABEL);
    let agents = all().labels(&format!("{label}={value}"));
    tokio::join!(
        watch_as::<PodFields>(Collection::of::<Pod>(client, None), all(), term),
        watch_as::<StoredQuota>(Collection::of::<GpuMemoryQuota>(client, None), all(), term),
        watch_as::<ClusterQuotaFields>(
            Collection::of::<ClusterGpuMemoryQuota>(client, None),
            all(),
            term
        ),
        watch_as::<PodDisruptionBudget>(
            Collection::of::<PodDisruptionBudget>(client, None),
            all(),
            term
        ),
        watch_as::<GpuNodeFields>(Collection::of::<GpuNode>(client, None), all(), term),
        watch_as::<NodeFields>(Collection::of::<Node>(client, None), all(), term),
        watch_as::<NamespaceFields>(Collection::of::<Namespace>(client, None), all(), term),
        watch_as::<LeaseFields>(Collection::of::<Lease>(client, Some(namespace)), agents, term),
    );
}

/// Takes the answer to a write of ours, so that it is not repeated before the watch catches up.
pub(crate) fn wrote_pod(term: &Term, pod: PodFields) {
    let Some(pod) = GpuPod::of(&pod.into()) else { return };
    // Not in place of an older pod of its name, whose deletion the watch has yet to deliver.
    if term.cache.namespaces.pod(&pod.key).is_some_and(|old| old.standing.uid == pod.standing.uid) {
        put_pod(term, pod);
    }
}

/// The same for a quota, unless the watch has shown its deletion already.
pub(crate) fn wrote_quota(term: &Term, quota: QuotaObject) {
    let key = quota.key.clone();
    if !quota.quota.is_cluster_wide() {
        term.cache.namespaces.put_quota(&key, quota, false);
    } else if term.cache.teams.quota(&key.name).is_some() {
        replan(term, term.cache.teams.put_quota(&key.name, Some(quota)));
    }
}

fn replan(term: &Term, subjects: impl IntoIterator<Item = Subject>) {
    subjects.into_iter().for_each(|one| term.queue_domain(one, Priority::Urgent, Duration::ZERO));
}

fn put_pod(term: &Term, pod: GpuPod) {
    let (old, pod) = (term.cache.namespaces.pod(&pod.key), term.cache.namespaces.share(pod));
    if !term.cache.namespaces.put_pod(&pod) {
        return;
    }
    if let Some(old) = &old {
        term.cache.nodes.remove_pod(old);
        if old.standing.uid != pod.standing.uid || pod.standing.stage == Stage::Ended {
            note_loss(term, old);
        }
        if old.standing.uid != pod.standing.uid {
            term.verdicts.borrow_mut().remove(&old.standing.uid);
        }
    }
    term.cache.nodes.add_pod(&pod);
    if !term.has_scheduler
        && pod.awaits_our_scheduler()
        && old.as_ref().is_none_or(|old| !old.awaits_our_scheduler())
    {
        term.work.stranded.push_now(pod.key.clone());
    }
    // A gang's other members depend on whether it has a node, and so is running.
    let is_changed = |old: Rc<GpuPod>| {
        (&old.standing, old.gone_by, &old.nomination)
            != (&pod.standing, pod.gone_by, &pod.nomination)
            || pod.standing.gang.is_some() && old.node != pod.node
            || pod.node.is_none() && old.filter != pod.filter
    };
    if old.is_none_or(is_changed) {
        queue_holdings(term, &pod);
    }
    term.queue_pod_update(&pod.key);
}

fn note_loss(term: &Term, pod: &Rc<GpuPod>) {
    if pod.standing.gang.is_some() && pod.standing.stage == Stage::Admitted {
        term.waiting.lose(pod.clone());
    }
}

fn queue_holdings(term: &Term, pod: &GpuPod) {
    replan(term, [Subject::Namespace(pod.key.namespace.clone())]);
    if let Some(node) = &pod.node {
        term.work.nodes.push_now(node.clone());
    }
}

fn put_report(term: &Term, node: &str, report: Option<NodeReport>) {
    let nodes = &term.cache.nodes;
    let (was_silent, hardware) = (nodes.is_silent(node), nodes.hardware(node));
    let changed = nodes.put_report(node, report);
    if nodes.hardware(node) != hardware {
        term.queue_hardware_check();
    }
    expect_agent(term, node);
    if nodes.is_silent(node) != was_silent {
        nodes.pods_on(node).iter().for_each(|pod| term.queue_pod_update(&pod.key));
        if let Some(last) = term.heartbeats.last(node) {
            term.heartbeats.record(node, last.lease_version);
        }
    }
    for key in changed {
        term.queue_pod_update(&key);
        term.queue_domain(Subject::Namespace(key.namespace), Priority::Routine, USAGE_DELAY);
    }
    term.work.nodes.push_now(node.into());
}

/// Starts or stops the clock for an agent that has left a report and has no Lease. Release
/// 0.1.0's never has one, so it counts as there while its kubelet offers its slots.
fn expect_agent(term: &Term, node: &str) {
    let nodes = &term.cache.nodes;
    let is_missing =
        nodes.has_report(node) && nodes.advertised(node).is_some_and(|it| !it.has_slots);
    match term.heartbeats.last(node).map(|last| last.lease_version.is_some()) {
        None if is_missing => term.heartbeats.record(node, None),
        Some(false) if !is_missing => term.heartbeats.forget(node),
        _ => {}
    }
}

impl WatchHandler<PodFields> for Term {
    fn update(&self, key: &Key, pod: PodFields) -> bool {
        let pod = pod.into();
        let Some(with_gpus) = GpuPod::of(&pod) else {
            WatchHandler::<PodFields>::remove(self, key);
            return self.cache.machines.put_other(key, &pod);
        };
        self.cache.machines.remove_other(key);
        put_pod(self, with_gpus);
        true
    }

    fn remove(&self, key: &Key) {
        self.cache.machines.remove_other(key);
        if let Some(pod) = self.cache.namespaces.remove_pod(key) {
            note_loss(self, &pod);
            self.cache.nodes.remove_pod(&pod);
            self.verdicts.borrow_mut().remove(&pod.standing.uid);
            queue_holdings(self, &pod);
        }
    }

    fn synced(&self) {
        // Later lists find it set already.
        let _ = self.listed.pods.set(());
    }
}

impl WatchHandler<StoredQuota> for Term {
    fn update(&self, key: &Key, quota: StoredQuota) -> bool {
        self.cache.namespaces.put_quota(key, quota.whole(), true);
        replan(self, [Subject::of_quota(key)]);
        true
    }

    fn remove(&self, key: &Key) {
        self.cache.namespaces.remove_quota(key);
        self.accounts.forget(key);
        replan(self, [Subject::of_quota(key)]);
    }

    fn synced(&self) {
        let _ = self.listed.quotas.set(());
    }
}

impl WatchHandler<ClusterQuotaFields> for Term {
    fn update(&self, key: &Key, ClusterQuotaFields(quota): ClusterQuotaFields) -> bool {
        replan(self, self.cache.teams.put_quota(&key.name, Some(quota.whole())));
        replan(self, [Subject::of_quota(key)]);
        true
    }

    fn remove(&self, key: &Key) {
        replan(self, self.cache.teams.put_quota(&key.name, None));
        self.accounts.forget(key);
        replan(self, [Subject::of_quota(key)]);
    }

    fn synced(&self) {
        let _ = self.listed.cluster_quotas.set(());
    }
}

impl WatchHandler<PodDisruptionBudget> for Term {
    fn update(&self, key: &Key, budget: PodDisruptionBudget) -> bool {
        self.cache.disruption_budgets.put(key, Some(budget));
        true
    }

    fn remove(&self, key: &Key) {
        self.cache.disruption_budgets.put(key, None);
    }

    fn synced(&self) {
        let _ = self.listed.disruption_budgets.set(());
    }
}

impl WatchHandler<GpuNodeFields> for Term {
    fn update(&self, key: &Key, node: GpuNodeFields) -> bool {
        put_report(self, &key.name, Some(node.status.unwrap_or_default().into()));
        true
    }

    fn remove(&self, key: &Key) {
        put_report(self, &key.name, None);
    }

    fn synced(&self) {
        let _ = self.listed.reports.set(());
    }
}

impl WatchHandler<NodeFields> for Term {
    fn update(&self, key: &Key, node: NodeFields) -> bool {
        let node = node.into();
        if self.cache.machines.put(&node) {
            self.queue_hardware_check();
        }
        let advertised = Some(Advertised::of(&node));
        if self.cache.nodes.advertised(&key.name) != advertised {
            self.cache.nodes.put_advertised(&key.name, advertised);
            self.work.nodes.push_now(key.name.clone());
            expect_agent(self, &key.name);
        }
        true
    }

    fn remove(&self, key: &Key) {
        self.cache.nodes.put_advertised(&key.name, None);
        self.cache.machines.remove(&key.name);
        self.queue_hardware_check();
        expect_agent(self, &key.name);
    }

    fn synced(&self) {
        let _ = self.listed.nodes.set(());
    }
}

impl WatchHandler<NamespaceFields> for Term {
    fn update(&self, key: &Key, NamespaceFields(namespace): NamespaceFields) -> bool {
        let quotas = self.cache.teams.put_namespace(&key.name, Some(namespace.metadata.into()));
        if !quotas.is_empty() {
            replan(self, quotas.into_iter().chain([Subject::Namespace(key.name.clone())]));
        }
        true
    }

    fn remove(&self, key: &Key) {
        replan(self, self.cache.teams.put_namespace(&key.name, None));
        // The pods of a new namespace of this name may have come first.
        replan(self, [Subject::Namespace(key.name.clone())]);
        self.cache
            .namespaces
            .pods(&key.name)
            .iter()
            .for_each(|pod| self.queue_pod_update(&pod.key));
    }

    fn synced(&self) {
        let _ = self.listed.namespaces.set(());
    }
}

impl WatchHandler<LeaseFields> for Term {
    fn update(&self, key: &Key, LeaseFields(lease): LeaseFields) -> bool {
        self.heartbeats.record(&key.name, lease.metadata.resource_version);
        true
    }

    fn remove(&self, key: &Key) {
        self.heartbeats.forget(&key.name);
        expect_agent(self, &key.name);
    }

    fn synced(&self) {}
}
