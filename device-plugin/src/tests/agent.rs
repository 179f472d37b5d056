//! The real service, with one GPU and its state in a temporary directory.

use std::{fs, path::Path, sync::Arc, time::Instant};

use clap::Parser;
use kube::{Client, client::Body};
use tonic::codegen::http::Response;

use crate::{
    cluster::{Cluster, Pods},
    config::Config,
    host::StateDirectory,
    service::Service,
    state::{Allocation, Reading, fixtures::gpu},
};

pub(super) struct Agent {
    pub service: Arc<Service>,
    pub cluster: Arc<Cluster>,
}

pub(super) fn without_api_server() -> Client {
    let no_server = tower::service_fn(|_| async { Err::<Response<Body>, _>("no API server") });
    Client::new(no_server, "n")
}

impl Agent {
    /// As if an earlier agent had left `allocations`. It needs a runtime.
    pub(super) fn open(root: &Path, allocations: &[Allocation]) -> Self {
        let agent = Self::without_gpus(root, allocations);
        agent.tick();
        agent
    }

    pub(super) fn without_gpus(root: &Path, allocations: &[Allocation]) -> Self {
        let config = Config {
            state_dir: root.into(),
            limiter: root.join("limiter"),
            device_plugin_dir: root.into(),
            pod_resources_socket: root.join("pod-resources.sock"),
            cgroup_root: root.into(),
            ..Config::parse_from(["agent", "--node-name=n", "--namespace=n"])
        };
        fs::write(&config.limiter, "").unwrap();
        let directory = StateDirectory::open(root, &config.limiter).unwrap();
        allocations.iter().for_each(|one| directory.create(one).unwrap());
        let pods = Arc::new(Pods::new(without_api_server(), "n"));
        let service = Service::open(config, pods.budgets()).unwrap();
        service.tick(Reading::default(), Instant::now());
        Self { service, cluster: Cluster::new(pods).into() }
    }

    pub(super) fn tick(&self) {
        self.service.tick(Reading { gpus: vec![gpu(0)], ..Reading::default() }, Instant::now());
    }
}
