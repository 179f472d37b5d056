//! The node agent: finds the GPUs, gives containers their share, and reports what they use.
//!
//! `state` decides, `service` owns it, and the other modules are adapters around those two.
//! It is a library only for its own two programs, and its items may change.

mod cluster;
mod config;
mod devices;
mod host;
mod kubelet;
mod loan_socket;
mod meter;
mod metrics;
mod platform;
mod runtime;
mod service;
pub mod standalone;
mod state;
#[cfg(test)]
mod tests;

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use anyhow::Context;
use clap::Parser;
use gpuquota_daemon::{health::Readiness, process};
use kube::Client;
use tokio::time::{sleep, timeout};

use crate::{
    cluster::{Accounting, Cluster, Pods},
    config::Config,
    service::Service,
};

/// For pods that were bound here just before the extender saw this agent go. Without it they would fail.
const DRAIN: Duration = Duration::from_secs(2);

/// Runs the agent as its flags say, until it is told to stop.
pub fn serve_node() -> anyhow::Result<()> {
    let config = Config::parse();
    config.logging.start();
    runtime::run_to_end(run(config))
}

async fn run(config: Config) -> anyhow::Result<()> {
    let client = Client::try_default().await.context("connecting to the API server")?;
    let pods = Arc::new(Pods::new(client.clone(), &config.node_name));
    let service = Service::open(config, pods.budgets())?;
    let cluster = Arc::new(Cluster::new(pods));
    let (readiness, kubelet_is_connected) = (Readiness::default(), AtomicBool::new(false));
    let probes =
        readiness.clone().serve(service.config.health_port, metrics::of(&service, &cluster));
    let accounting = Accounting::open(&service, client.clone());
    let drained = async {
        process::told_to_stop().await?;
        let _ = tokio::join!(sleep(DRAIN), timeout(DRAIN, accounting.flush()));
        Ok(())
    };

    tokio::select! {
        never = service.run() => match never {},
        never = accounting.run() => match never {},
        never = kubelet::run(&service, &cluster, &kubelet_is_connected) => match never {},
        () = cluster.run(&service, client, &readiness, &kubelet_is_connected) => Ok(()),
        served = probes => served.context("serving probes"),
        signal = drained => signal,
    }
}
