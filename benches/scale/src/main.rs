//! Measures gpuquota on the local cluster, enlarged with nodes that are only API objects.
//!
//! `make bench-scale` gives each scenario a new cluster. docs/internals/performance.md has the method.

mod accounting;
mod admin;
mod fairness;
mod lease;
mod objects;
mod packing;
mod process;
mod progress;
mod results;
mod teams;
mod throughput;
mod usage;

use clap::Parser;

use crate::{admin::Admin, progress::Progress};

#[derive(Parser)]
struct Args {
    scenario: Scenario,
    /// Each has eight GPUs
    #[arg(long)]
    nodes: usize,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Scenario {
    /// Ten pods a node: admission, binding, a reconcile's cost, status writes, eviction, memory and accounting
    Throughput,
    /// Pods of mixed sizes until one does not fit
    Packing,
    /// One tenant's status beside another's queue of 3,000
    Fairness,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Args { scenario, nodes } = Args::parse();
    let (admin, progress) = (Admin::connect().await?, Progress::default());
    let measure = async {
        admin.add_nodes(nodes).await?;
        match scenario {
            Scenario::Throughput => throughput::run(&admin, &progress, nodes).await,
            Scenario::Fairness => fairness::run(&admin, &progress).await,
            Scenario::Packing => packing::run(&admin, &progress, nodes).await,
        }
    };
    tokio::select! {
        outcome = measure => outcome?,
        () = progress.watch(admin.client.clone()) => anyhow::bail!("the watch of pods ended"),
    }
    anyhow::ensure!(results::all_met(), "a target was missed");
    Ok(())
}
