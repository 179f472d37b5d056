//! `gpuquota report`: the GPU memory that was reserved, used and lent over time.

mod rows;
#[cfg(test)]
mod tests;
mod view;

use std::process::ExitCode;

use anyhow::{Context, anyhow};
use gpuquota_crds::accounting::{KEPT_MONTHS, Month, day_of};
use k8s_openapi::jiff::Timestamp;

use self::rows::{Dimension, Tally};
use crate::{
    cluster::Connection,
    output::{self, Output, print, remark},
    records::{self, Period},
    selection::require_install,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The start of the period: a time ago such as 7d, a date such as 2027-01-31, or RFC 3339
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = records::time)]
    since: Timestamp,
    /// The end of the period, in the same forms; with a date, the last day is the one before [default: now]
    #[arg(long, value_name = "TIME", value_parser = records::time)]
    until: Option<Timestamp>,
    /// What to group the rows by; separate several with commas, as in namespace,model
    #[arg(
        long,
        value_enum,
        value_name = "GROUP",
        value_delimiter = ',',
        default_value = "namespace"
    )]
    by: Vec<Dimension>,
    /// Report on every namespace, and fail if you may not read them all
    ///
    /// Without -A or -n, you get every namespace if you may read them all, and otherwise your own.
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Leave out the column headings, the total and the notes
    #[arg(long)]
    no_headers: bool,
    /// The output format [default: a table]
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Csv,
    Json,
    Yaml,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let now = Timestamp::now();
    let period = Period::between(args.since, args.until.unwrap_or(now))
        .context("--since must be earlier than --until, which is now unless you give it")?;
    let oldest = Month::of(day_of(now)).before(KEPT_MONTHS);
    if Month::of(period.first) < oldest {
        remark(&format!("gpuquota: nothing is kept from before {oldest}"));
    }
    let cluster = args.connection.open().await?;
    let own = Some(cluster.namespace.as_str());
    let named = own.filter(|_| args.connection.namespace.is_some() && !args.all_namespaces);
    let mut tally = Tally::new(&args.by, period);
    let mut outcome = records::read(&cluster, named, period, |it| tally.add(it)).await;
    if outcome.as_ref().is_err_and(|it| it.is_forbidden())
        && named.is_none()
        && !args.all_namespaces
    {
        remark(&format!(
            "gpuquota: you may not read every namespace, so this is {}",
            cluster.namespace
        ));
        outcome = records::read(&cluster, own, period, |it| tally.add(it)).await;
    }
    match outcome {
        Err(failure) if failure.is_not_found() => {
            require_install(&cluster).await?;
            return Err(anyhow!(
                "this cluster's gpuquota keeps no usage records: upgrade its chart"
            ));
        }
        Err(failure) if failure.is_forbidden() => {
            let more = if args.all_namespaces { ", and leave out -A" } else { "" };
            return Err(anyhow!("{failure}: name a namespace of yours with -n{more}"));
        }
        outcome => outcome?,
    }

    let (report, headings) = (tally.finish(), !args.no_headers);
    let format = match args.output {
        Some(Format::Csv) => {
            return Ok(print(&view::csv(&report, headings)?).map(|()| ExitCode::SUCCESS)?);
        }
        Some(Format::Json) => Some(output::Format::Json),
        Some(Format::Yaml) => Some(output::Format::Yaml),
        None => None,
    };
    let when_empty = format!(
        "No GPU usage is recorded from {} to {}. By default, new usage can take ten minutes to appear.",
        period.first, period.last
    );
    Output { format }
        .show("UsageReport", &report.rows, &when_empty, |_| view::page(&report, headings))?;
    Ok(ExitCode::SUCCESS)
}
