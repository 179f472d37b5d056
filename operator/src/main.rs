//! The operator: every replica serves the webhook, and the leader admits pods and writes status.

mod accounting;
mod cache;
mod certificates;
mod compat;
mod compute;
mod config;
mod controllers;
mod extender;
#[cfg(test)]
mod fixtures;
mod handlers;
mod hardware;
mod idleness;
mod leader;
mod metrics;
mod node_filter;
mod planning;
mod pod;
mod pod_status;
mod queue;
mod quota;
mod quota_status;
mod subset;
mod term;
mod webhook;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use clap::{CommandFactory, FromArgMatches};
use gpuquota_daemon::{health::Readiness, process};
use kube::Client;
use tokio::runtime::Builder;

use crate::{certificates::Certificates, config::Config};

/// How long the API server may go on calling a replica that has been told to stop.
const DRAIN: Duration = Duration::from_secs(3);

fn main() -> anyhow::Result<()> {
    let command = Config::command().subcommand(extender::Args::command());
    let matches =
        command.subcommand_negates_reqs(true).args_conflicts_with_subcommands(true).get_matches();
    if let Some((_, matches)) = matches.subcommand() {
        // kube-scheduler asks about one pod at a time, so more threads would only add handovers.
        let runtime = Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(Box::pin(extender::run(extender::Args::from_arg_matches(matches)?)))
    } else {
        // The leader has this thread and the webhook the worker. A request passes through four
        // tasks, and with a second worker each step would wake another thread.
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        runtime.block_on(Box::pin(run(Config::from_arg_matches(&matches)?)))
    }
}

async fn run(config: Config) -> anyhow::Result<()> {
    config.logging.start();
    let mut access = kube::Config::infer().await.context("connecting to the API server")?;
    let client = Client::try_from(access.clone())?;
    access.default_retry = false;
    let evictor = Client::try_from(access)?;
    let readiness = Readiness::default();
    let shown = Arc::new(metrics::Shown::default());

    let webhook = async {
        let certificates = Certificates::obtain(&client, &config, &shown).await;
        let listener = gpuquota_daemon::health::listen(config.webhook_port).await?;
        readiness.set(true);
        tokio::select! {
            served = webhook::serve(listener, certificates.tls(), &client, &config.pods) => served,
            never = certificates.maintain() => match never {},
        }
    };
    let lead_until_stopped = async {
        leader::campaign(&client, &evictor, &config, &shown, process::told_to_stop()).await?;
        tokio::time::sleep(DRAIN).await;
        Ok(())
    };
    tokio::select! {
        served = readiness.clone().serve(config.health_port, metrics::all(&shown)) => served.context("serving probes"),
        served = webhook => served.context("serving the webhook"),
        stopped = lead_until_stopped => stopped,
    }
}
