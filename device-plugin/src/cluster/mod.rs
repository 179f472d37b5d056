//! The API server: what the agent watches there, and what it writes.

mod access;
mod accounting;
mod garbage_collection;
mod gpu_node;
mod heartbeat;
mod inspections;
mod pods;
mod report;
mod runtime_config;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use gpuquota_daemon::health::Readiness;
use kube::Client;
use tokio::time::timeout;

use self::{access::AccessChoice, inspections::Inspections, report::Surroundings};
pub(crate) use self::{
    accounting::{Accounting, PUBLICATIONS},
    pods::{NodePod, Pods},
    report::{REPORTS, Reporter},
    runtime_config::RuntimeConfig,
};
use crate::service::Service;

/// Where the `GpuNode` cannot be read, the node's pods are served all the same.
const CORDONS_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Cluster {
    pub pods: Arc<Pods>,
    pub runtime_config: RuntimeConfig,
    pub reporter: Reporter,
    pub access: AccessChoice,
    inspections: Inspections,
}

impl Cluster {
    pub(crate) fn new(pods: Arc<Pods>) -> Self {
        let (runtime_config, reporter, access, inspections) = Default::default();
        Self { pods, runtime_config, reporter, access, inspections }
    }

    /// The agent is ready while its node is reported and `kubelet_is_connected`. Never returns.
    pub(crate) async fn run(
        &self,
        service: &Arc<Service>,
        client: Client,
        readiness: &Readiness,
        kubelet_is_connected: &AtomicBool,
    ) {
        let gpu_node = gpu_node::Publisher::new(client.clone(), service);
        let set_reported = |is_reported| {
            readiness.set(is_reported && kubelet_is_connected.load(Relaxed));
        };
        tokio::join!(
            async {
                // No pod is given a GPU before the pods are known, so the cordons come first.
                let _ = timeout(CORDONS_TIMEOUT, gpu_node.published()).await;
                self.pods.watch(service).await;
            },
            self.runtime_config.watch(service, client.clone()),
            gpu_node.watch(),
            garbage_collection::run(service, &self.pods),
            self.access.run(service, &self.runtime_config),
            self.inspections.run(service),
            self.reporter.run(
                service,
                Surroundings {
                    pods: &self.pods,
                    access: &self.access,
                    inspections: &self.inspections
                },
                &gpu_node,
                set_reported
            ),
            heartbeat::run(&service.config, client, &self.runtime_config, &self.reporter.reported),
        );
    }
}
