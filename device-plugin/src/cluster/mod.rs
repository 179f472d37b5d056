//! The API server: what the agent watches there, and what it writes.

mod accounting;
mod garbage_collection;
mod gpu_node;
mod heartbeat;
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
}

impl Cluster {
    pub(crate) fn new(pods: Arc<Pods>) -> Self {
        Self { pods, runtime_config: RuntimeConfig::default(), reporter: Reporter::default() }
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
            self.reporter.run(service, &self.pods, &gpu_node, set_reported),
            heartbeat::run(&service.config, client, &self.runtime_config, &self.reporter.reported),
        );
    }
}
