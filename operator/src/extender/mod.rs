//! The scheduler extender: beside a stock kube-scheduler, it fits pods on single GPUs.
//!
//! It needs no election of its own, since only the leading kube-scheduler calls its extender.

mod agents;
mod cluster;
mod metrics;
mod node;
mod pod;
mod preemption;
mod protocol;
mod ranking;
mod reasons;
mod server;
mod shapes;
mod state;
#[cfg(test)]
mod tests;

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::Context;
use gpuquota_crds::GpuNode;
use gpuquota_daemon::{
    api::Collection, health::Readiness, logging::Logging, process, watch::watch_as,
};
use gpuquota_placement::Policy;
use k8s_openapi::api::core::v1::Pod;
use kube::{Client, runtime::watcher::Config};
use tokio::net::TcpListener;

use self::state::Extender;
use crate::subset::{GpuNodeFields, PodFields};

/// Run the scheduler extender, which tells the kube-scheduler in its pod which GPUs a pod fits on.
#[derive(clap::Parser)]
#[command(name = "extender", version)]
pub(crate) struct Args {
    /// The namespace that gpuquota's agents run in
    #[arg(long, env = "POD_NAMESPACE")]
    namespace: String,
    /// The port on 127.0.0.1 that kube-scheduler calls
    #[arg(long, default_value_t = 8888)]
    port: u16,
    /// The port on which to serve /livez, /readyz and /metrics
    #[arg(long, default_value_t = 8080)]
    health_port: u16,
    /// The default way to choose GPUs: binpack (the fullest that has room) or spread (the emptiest)
    #[arg(long, default_value = "binpack")]
    placement_policy: Policy,
    #[command(flatten)]
    logging: Logging,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    args.logging.start();
    let client = Client::try_default().await.context("connecting to the API server")?;
    let extender = Arc::new(Extender::new(client.clone(), args.namespace, args.placement_policy));
    let readiness = Readiness::default();
    let watched = extender.clone();
    let metrics = metrics::all(move || watched.cluster.lock().unplaced());
    let serve = async {
        tokio::join!(extender.pods_listed.wait(), extender.nodes_listed.wait());
        // It binds pods for whoever asks, so only its own pod may reach it.
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).await?;
        readiness.set(true);
        axum::serve(listener, server::routes(extender.clone())).await
    };
    let unfinished = Config::default().fields("status.phase!=Succeeded,status.phase!=Failed");
    let watches = async {
        tokio::join!(
            watch_as::<PodFields>(Collection::of::<Pod>(&client, None), unfinished, &*extender),
            watch_as::<GpuNodeFields>(
                Collection::of::<GpuNode>(&client, None),
                Config::default(),
                &*extender
            ),
        )
    };
    tokio::select! {
        _ = watches => Ok(()),
        never = extender.retry_as_room_appears() => match never {},
        served = serve => served.context("serving kube-scheduler"),
        served = readiness.clone().serve(args.health_port, metrics) => served.context("serving probes"),
        signal = process::told_to_stop() => Ok(signal?),
    }
}
