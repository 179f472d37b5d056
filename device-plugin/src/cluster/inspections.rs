//! Looks inside each container once it runs, so that one with no GPU or no limiter is reported.

use std::{collections::BTreeMap, convert::Infallible, path::PathBuf};

use gpuquota_crds::cause::Cause;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use crate::{
    host::{inspection, processes},
    service::Service,
    state::{ContainerId, Node},
};

/// The runtime ID of each container's latest run, and what was wrong in the last that could be seen.
#[derive(Default)]
pub(super) struct Inspections(Mutex<BTreeMap<ContainerId, (String, Option<Cause>)>>);

impl Inspections {
    pub(super) fn fault(&self, id: &ContainerId) -> Option<Cause> {
        self.0.lock().get(id)?.1
    }

    pub(super) async fn run(&self, service: &Service) -> Infallible {
        let mut ticks = service.ticks();
        loop {
            // The service outlives this, so its channel cannot close.
            let _ = ticks.changed().await;
            let due = service.view(|node| self.due(node));
            if due.is_empty() {
                continue;
            }
            let look = spawn_blocking(move || {
                let by_container = processes::by_runtime_id().unwrap_or_default();
                let look = |(id, run, nodes): (_, String, Vec<_>)| {
                    let fault =
                        by_container.get(&run).and_then(|pids| inspection::fault(pids, &nodes));
                    (id, run, fault)
                };
                due.into_iter().map(look).collect::<Vec<_>>()
            });
            for (id, run, fault) in look.await.unwrap_or_default() {
                let fault = fault.unwrap_or_else(|| self.fault(&id));
                self.0.lock().insert(id, (run, fault));
            }
        }
    }

    /// The runs that are new, each with its GPUs' own device nodes.
    fn due(&self, node: &Node) -> Vec<(ContainerId, String, Vec<PathBuf>)> {
        let mut known = self.0.lock();
        known.retain(|id, _| node.allocations.contains_key(id));
        let due = node.allocations.values().filter(|one| one.is_reserved()).filter_map(|one| {
            let runs = &node.pods.get(&one.id.pod_uid)?.running;
            let (_, run) = runs.iter().find(|(name, _)| *name == one.id.container)?;
            let nodes = one
                .gpus
                .iter()
                .filter_map(|gpu| node.reading.gpu(gpu)?.device_nodes.last().cloned());
            let is_new = known.get(&one.id).is_none_or(|(last, _)| last != run);
            is_new.then(|| (one.id.clone(), run.clone(), nodes.collect()))
        });
        due.collect()
    }
}
