//! `gpuquota uninstall`: removes what would outlive the chart, or must go before the rest of it.
//!
//! The order matters. A webhook with no server refuses GPU pods, a running operator puts the
//! nodes' resources back, and a pod recreated before the webhook has gone is gated again.

mod nodes;
mod parts;
mod pods;
mod step;

use std::{
    fmt::Display,
    io::{self, BufRead, Read, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, ensure};
use futures::{StreamExt, stream};

use self::step::Step;
use crate::cluster::{Cluster, Connection, duration};

const REQUESTS_AT_ONCE: usize = 16;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
    /// How long to wait for gpuquota's own pods to stop, before continuing with a warning
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let cluster = args.connection.open().await?;
    let home = parts::home(&cluster).await?;
    let guards = parts::guards(&cluster).await?;
    let programs = parts::programs(&cluster, home.as_deref()).await?;

    if args.dry_run || !args.yes {
        let (nodes, waiting) = (nodes::marked(&cluster).await?, pods::waiting(&cluster).await?);
        let (controlled, bare) = pods::sort(waiting);
        let plan =
            [lines(&guards), lines(&programs), lines(&nodes), lines(&controlled), lines(&bare)];
        let plan = plan.concat();
        if plan.is_empty() {
            say("Nothing is left to remove.");
            return Ok(ExitCode::SUCCESS);
        }
        say(format!("This would:\n  {}", plan.join("\n  ")));
        if args.dry_run {
            return Ok(ExitCode::SUCCESS);
        }
        confirm()?;
    }

    let unfinished = "fix the error above, and run `gpuquota uninstall` again";
    ensure!(take(&cluster, &guards).await && take(&cluster, &programs).await, unfinished);
    if let Some(home) = &home {
        for pod in parts::wait_until_stopped(&cluster, home, args.timeout).await? {
            say(format!("warning: {home}/{pod} has not stopped; run this again when it has"));
        }
    }
    // Each is read afresh, because gpuquota was at work until now.
    let nodes_are_clear = take(&cluster, &nodes::marked(&cluster).await?).await;
    let (controlled, _) = pods::sort(pods::waiting(&cluster).await?);
    let pods_are_deleted = take(&cluster, &controlled).await;
    let replacement_time = controlled.iter().map(pods::Delete::replacement_time).max();
    tokio::time::sleep(replacement_time.unwrap_or_default()).await;
    // With the bare pods come any whose template itself names our gate or scheduler.
    let stranded: Vec<_> = pods::waiting(&cluster).await?.into_iter().map(pods::Report).collect();
    let pods_are_told = take(&cluster, &stranded).await;
    ensure!(nodes_are_clear && pods_are_deleted && pods_are_told, unfinished);
    say(
        "gpuquota no longer acts on this cluster. Running pods keep their limits, and quotas are kept.",
    );
    Ok(ExitCode::SUCCESS)
}

fn lines(steps: &[impl Step]) -> Vec<String> {
    steps.iter().map(ToString::to_string).collect()
}

/// A closed output must not stop the work halfway.
fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{line}");
}

fn confirm() -> anyhow::Result<()> {
    eprint!("Go on? [y/N] ");
    let mut answer = Vec::new();
    io::stdin().lock().take(80).read_until(b'\n', &mut answer).context("reading the answer")?;
    let agreed = matches!(&answer.trim_ascii().to_ascii_lowercase()[..], b"y" | b"yes");
    ensure!(agreed, "nothing was changed: answer y, or give --yes");
    Ok(())
}

/// Tries every step, and says whether all succeeded. What is already gone counts as done.
async fn take(cluster: &Cluster, steps: &[impl Step]) -> bool {
    let outcomes = stream::iter(steps).map(async |step| (step, step.take(cluster).await));
    let mut outcomes = outcomes.buffered(REQUESTS_AT_ONCE);
    let mut succeeded = true;
    while let Some((step, outcome)) = outcomes.next().await {
        match outcome {
            Err(failure) if !failure.is_not_found() => {
                succeeded = false;
                say(format!("FAILED: {step}: {}", failure.message.replace(char::is_control, " ")));
            }
            _ => say(format!("done: {step}")),
        }
    }
    succeeded
}
