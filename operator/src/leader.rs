//! Leader election, and the work that only the leader does.
//!
//! The lease saves duplicate work and nothing more: admission is safe with two leaders.

use std::{cell::RefCell, io, time::Duration};

use anyhow::Context;
use kube::{Client, runtime::events::Reporter};
use kube_lease_manager::LeaseManagerBuilder;
use tracing::info;

use crate::{
    accounting,
    config::Config,
    controllers, handlers,
    metrics::{LeaderState, Shown},
    term::Term,
};

const LEASE_SECONDS: u64 = 15;
/// The lease is renewed when this much of it is left.
const RENEW_SECONDS: u64 = 10;
/// How often what Prometheus reads is renewed.
const SHOW_EVERY: Duration = Duration::from_secs(2);

/// Leads whenever this replica holds the lease, and gives it up when `stop` completes.
pub(crate) async fn campaign(
    client: &Client,
    evictor: &Client,
    config: &Config,
    shown: &Shown,
    stop: impl Future<Output = io::Result<()>>,
) -> anyhow::Result<()> {
    let lease = LeaseManagerBuilder::new(client.clone(), &config.name)
        .with_namespace(&config.namespace)
        .with_identity(&config.identity)
        .with_duration(LEASE_SECONDS)
        .with_grace(RENEW_SECONDS);
    let (mut leading, election) = lease.build().await.context("opening the lease")?.watch().await;
    let terms = async {
        while leading.wait_for(|&leading| leading).await.is_ok() {
            info!("leading");
            tokio::select! {
                () = Box::pin(lead(client, evictor, config, shown)) => {}
                _ = leading.wait_for(|&leading| !leading) => info!("no longer leading"),
            }
            shown.leader.send_replace(None);
        }
    };
    tokio::select! {
        () = terms => anyhow::bail!("leader election stopped"),
        stopped = stop => stopped?,
    }
    // Closing the channel is what releases the lease.
    drop(leading);
    election.await?.context("releasing the lease")?;
    Ok(())
}

async fn lead(client: &Client, evictor: &Client, config: &Config, shown: &Shown) {
    let reporter = Reporter {
        controller: "gpuquota.io/operator".into(),
        instance: Some(config.identity.clone()),
    };
    let mut term = Term::new(client, reporter, config.status_writes_per_second);
    term.has_scheduler = config.pods.has_scheduler();
    term.evictor = evictor.clone();
    term.gang_timeout = config.gang_timeout;
    let totals = RefCell::default();
    let reconcile = async {
        term.listed.wait().await;
        let accounting = accounting::run(&term, config.accounting_interval, &totals);
        tokio::join!(controllers::run(&term, &config.namespace), accounting);
    };
    let show = async {
        loop {
            let (quotas, silent_nodes) =
                (term.cache.namespaces.all_quotas(), term.cache.nodes.silent());
            let teams = term.cache.teams.quotas().into_iter();
            let cluster_quotas = teams.map(|it| ([it.key.name.clone()], (*it).clone())).collect();
            let totals = totals.borrow().clone();
            shown.leader.send_replace(Some(LeaderState {
                quotas,
                cluster_quotas,
                silent_nodes,
                totals,
            }));
            tokio::time::sleep(SHOW_EVERY).await;
        }
    };
    tokio::join!(handlers::watch(&term, &config.namespace), reconcile, show);
}
