//! Gathers each container's usage after every tick, and publishes it in the `GpuNode`.

mod container;
mod node;

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use gpuquota_crds::{
    node::{ContainerReport, MAX_NODE_CONTAINERS, NodeStatus},
    usage_message,
};
use gpuquota_daemon::{errors::brief, metrics::Counter, watch::Key};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};
use tracing::warn;

use self::{
    container::{Evidence, Track},
    node::Change,
};
use super::{
    access::AccessChoice,
    gpu_node::Publisher,
    inspections::Inspections,
    pods::{NodePod, Pods},
};
use crate::{
    service::Service,
    state::{ContainerId, Node, Stage},
};

pub(crate) static REPORTS: Counter<1> = Counter::new(
    "gpuquota_agent_reports_total",
    ["result"],
    "Writes of the node's GpuNode status. The result is `ok` or `error`.",
);

/// Finished containers that are kept while the operator is away to copy their last usage.
const MAX_UNCOPIED: usize = 256;
const WRITE_TIMEOUT: Duration = Duration::from_secs(15);

type Tracks = BTreeMap<ContainerId, Track>;

/// What a report takes from the agent's other parts.
pub(super) struct Surroundings<'a> {
    pub pods: &'a Pods,
    pub access: &'a AccessChoice,
    pub inspections: &'a Inspections,
}

#[derive(Default)]
pub(crate) struct Reporter {
    /// The status as last gathered, which may be newer than the `GpuNode`'s, and when.
    pub latest: Mutex<Option<(Instant, Arc<NodeStatus>)>>,
    /// Each time that the `GpuNode` is as current as it need be.
    pub(super) reported: Notify,
}

impl Reporter {
    pub(super) async fn run(
        &self,
        service: &Arc<Service>,
        Surroundings { pods, access, inspections }: Surroundings<'_>,
        publisher: &Publisher<'_>,
        set_reported: impl Fn(bool),
    ) -> Infallible {
        // The service outlives this, so its channel cannot close.
        let _ = service.ticks().wait_for(|&count| count > 0).await;
        pods.complete().await;
        let mut tracks = resume(&*publisher.published().await);
        let mut written: Option<Instant> = None;
        // An upgrade may have left a build of the limiter that nobody has.
        service.forget(Vec::new());
        loop {
            let published = publisher.published().await;
            let (status, done) = service.view(|node| {
                advance(&mut tracks, node, service, inspections);
                let reports = tracks.values().map(|track| track.report.clone());
                let reports = reports.take(MAX_NODE_CONTAINERS).collect();
                let (choice, before) = (access.latest(), &published.conditions);
                let mut status =
                    node::status(node, reports, choice.as_ref(), before, Timestamp::now());
                status.limiter_problem.clone_from(&service.directory.problem);
                (Arc::new(status), done_with(node, &tracks, &pods.watched()))
            });
            *self.latest.lock() = Some((Instant::now(), status.clone()));
            if !done.is_empty() {
                service.forget(done);
            }
            let is_due = match node::change(&published, &status) {
                Change::None => false,
                Change::Usage => {
                    written.is_none_or(|at| at.elapsed() >= service.config.report_interval)
                }
                Change::Urgent => true,
            };
            if !is_due {
                self.reported.notify_waiters();
            } else if write(publisher, status).await {
                written = Some(Instant::now());
                self.reported.notify_waiters();
            }
            set_reported(!publisher.published().await.conditions.is_empty());
            let _ = service.ticks().changed().await;
        }
    }
}

async fn write(publisher: &Publisher<'_>, status: Arc<NodeStatus>) -> bool {
    let written = timeout(WRITE_TIMEOUT, publisher.publish(status)).await;
    match &written {
        Ok(Ok(())) => {}
        Ok(Err(error)) => warn!(error = brief(error), "cannot write the GpuNode"),
        Err(_) => warn!("writing the GpuNode timed out"),
    }
    let succeeded = matches!(written, Ok(Ok(())));
    REPORTS.inc([if succeeded { "ok" } else { "error" }]);
    succeeded
}

/// Peaks that only the driver showed outlive a restart of the agent in its last report.
fn resume(published: &NodeStatus) -> Tracks {
    let track = |report: &ContainerReport| (ContainerId::of(report), Track::resume(report));
    published.containers.iter().map(track).collect()
}

fn advance(tracks: &mut Tracks, node: &Node, service: &Service, inspections: &Inspections) {
    tracks.retain(|id, _| node.allocations.contains_key(id));
    let (mut last_pod, now) = (None, (Instant::now(), Timestamp::now()));
    for (id, allocation) in &node.allocations {
        let evidence = Evidence {
            reading: &node.reading,
            // They are in order of pod.
            answers_for_pod: last_pod.replace(&id.pod_uid) != Some(&id.pod_uid),
            cgroup: service.cgroup_layer(allocation),
            may_kill: node.may_kill(),
            excess_allowance: node.settings.excess_allowance,
            idle_after: service.config.idle_after,
            now,
            setup_fault: inspections.fault(id),
        };
        match tracks.get_mut(id) {
            Some(track) => *track = track.next(allocation, &evidence),
            None => drop(tracks.insert(id.clone(), Track::default().next(allocation, &evidence))),
        }
    }
}

/// The released containers whose pods are gone, or show their last usage.
fn done_with(node: &Node, tracks: &Tracks, pods: &HashMap<Key, NodePod>) -> Vec<ContainerId> {
    // A pod's containers leave together, or the operator would drop the others from its message.
    let is_copied = |uid: &String| {
        pods.values().find(|pod| pod.uid == *uid).is_none_or(|pod| {
            let mut reports =
                tracks.values().map(|track| &track.report).filter(|report| report.pod_uid == *uid);
            reports.all(|report| usage_message::shows(&pod.memory_message, report))
        })
    };
    let mut released: Vec<_> =
        node.allocations.values().filter(|one| one.stage == Stage::Released).collect();
    released.sort_by_key(|one| std::cmp::Reverse(one.sequence));
    let done = released
        .into_iter()
        .enumerate()
        .filter(|(newer, one)| *newer >= MAX_UNCOPIED || is_copied(&one.id.pod_uid));
    done.map(|(_, one)| one.id.clone()).collect()
}
