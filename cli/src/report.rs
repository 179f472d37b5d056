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
    /// The start: a time ago such as 30d, a date, or RFC 3339. Its whole day in UTC counts
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = records::time)]
    since: Timestamp,
    /// The end, in the same forms. A date means its start, so that day does not count [default: now]
    #[arg(long, value_name = "TIME", value_parser = records::time)]
    until: Option<Timestamp>,
    /// What each row stands for; part several with commas
    #[arg(long, value_enum, value_delimiter = ',', default_value = "namespace")]
    by: Vec<Dimension>,
    /// Insist on every namespace. Without this or -n, you get all that you may read
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Leave out the headings and the notes
    #[arg(long)]
    no_headers: bool,
    /// The form of the output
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
            return Err(anyhow!("{failure}: name a namespace of yours with -n, and leave out -A"));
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
    let when_empty = format!("No GPU usage is recorded from {} to {}.", period.first, period.last);
    Output { format }
        .show("UsageReport", &report.rows, &when_empty, |_| view::page(&report, headings))?;
    Ok(ExitCode::SUCCESS)
}
