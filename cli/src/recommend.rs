//! `gpuquota recommend`: a reservation for each workload, from its pods' peaks.

mod advice;
mod sample;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, process::ExitCode};

use gpuquota_size::Bytes;
use k8s_openapi::jiff::Timestamp;

use self::{
    advice::{Advice, Flag, Recommendation},
    sample::Sample,
};
use crate::{
    cluster::{Cluster, Connection},
    output::{Output, remark},
    page::{Page, Table, Tone, known, plain, span},
    records::{self, Period},
    selection::Selection,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Also use the recorded peaks of pods that ran since this time, such as 7d or 2027-01-31
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = records::time)]
    since: Timestamp,
    /// How much to add to the peak, as a percentage of it
    #[arg(long, value_name = "PERCENT", default_value = "20", value_parser = percent)]
    headroom: u64,
    /// Leave out the column headings and the notes
    #[arg(long)]
    no_headers: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

fn percent(text: &str) -> Result<u64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|&number| number <= 1000).ok_or("write a whole percentage up to 1000, such as 20")
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let cluster = args.connection.open().await?;
    let now = Timestamp::now();
    let mut samples = args.selection.pods(&cluster, |pod| Sample::of(pod, now)).await?;
    let mut denials = Vec::new();
    if samples.iter().any(|sample| sample.usage.denied > 0) {
        match args.selection.events(&cluster, "reason=GpuMemoryDenied").await {
            Ok(events) => denials = events,
            Err(failure) => {
                remark(&format!("gpuquota: the sizes that were denied are unknown: {failure}"))
            }
        }
    }
    if let Some(period) = Period::between(args.since, now) {
        samples.extend(stored(&args.selection, &cluster, period, &samples).await);
    }
    let rows = advice::recommend(samples, &denials, args.headroom);
    let when_empty = args.selection.none_found(&cluster, "GPU pods that have started");
    let page =
        |_| page(&rows, args.selection.all_namespaces, args.output.is_wide(), !args.no_headers);
    args.output.show("RecommendationList", &rows, &when_empty, page)?;
    Ok(ExitCode::SUCCESS)
}

/// Records have no labels, so with a selector they only add to the workloads that it found.
async fn stored(
    selection: &Selection,
    cluster: &Cluster,
    period: Period,
    found: &[Sample],
) -> Vec<Sample> {
    let name = |sample: &Sample| (sample.usage.namespace.clone(), sample.workload.clone());
    let found: HashSet<_> = found.iter().map(name).collect();
    let is_selected =
        |sample: &Sample| selection.selector.is_none() || found.contains(&name(sample));
    let (namespace, mut samples) =
        ((!selection.all_namespaces).then_some(&*cluster.namespace), Vec::new());
    let take =
        |record| samples.extend(Sample::stored(&record, period).into_iter().filter(is_selected));
    if let Err(failure) = records::read(cluster, namespace, period, take).await {
        remark(&format!("gpuquota: the peaks of deleted pods are unknown: {failure}"));
    }
    samples
}

fn page(rows: &[Recommendation], namespaces: bool, wide: bool, headings: bool) -> Page {
    let mut table = Table::new(rows);
    if namespaces {
        table.column("NAMESPACE", |row| plain(&row.namespace));
    }
    table.column("WORKLOAD", |row| plain(&row.workload));
    table.column("CONTAINER", |row| plain(&row.container));
    table.column("PODS", |row| plain(row.pods));
    table.column("OBSERVED", |row| plain(span(row.observed_seconds)));
    table.column("PEAK", |row| plain(row.peak_bytes));
    table.column("RESERVED", |row| plain(row.reserved_bytes));
    table.column("RECOMMENDED", |row| known(row.recommended_bytes));
    table.column("FREES", |row| match row.recommended_bytes {
        Some(size) if row.running == 0 && row.advice == Advice::Shrink => {
            plain(format!("{}/run", row.reserved_bytes.saturating_sub(size)))
        }
        _ => plain(row.frees_bytes),
    });
    if wide {
        table.column("RUNNING", |row| plain(row.running));
    }
    table.column("ADVICE", |row| {
        let tone = match row.advice {
            Advice::Shrink => Tone::Good,
            Advice::Grow => Tone::Warning,
            Advice::Keep => Tone::Plain,
        };
        let flags = row.flags.iter().map(|flag| format!(",{flag:?}"));
        tone.on(format!("{:?}", row.advice)).then(plain(flags.collect::<String>()))
    });
    let mut page = Page::default();
    page.table(table, headings);
    if !headings {
        return page;
    }
    page.gap();
    let freed: Bytes = rows.iter().map(|row| row.frees_bytes).sum();
    page.line(plain(format!("These sizes would free {freed} of what running pods reserve.")));
    let mut flags: Vec<_> = rows.iter().flat_map(|row| &row.flags).collect();
    flags.sort_unstable();
    flags.dedup();
    for flag in flags {
        page.line(
            Tone::Strong.on(format!("{flag:?}")).then(plain(format!(": {}", meaning(*flag)))),
        );
    }
    page
}

fn meaning(flag: Flag) -> &'static str {
    match flag {
        Flag::Starved => "it was denied memory or killed, so it may need more than any peak shows.",
        Flag::Capped => {
            "its limit is under its reservation: raise or remove its limit.gpuquota.io annotation."
        }
        Flag::Fills => {
            "it may take whatever it is given, as vLLM, JAX and TensorFlow do by default. Size it \
             from the memory use that the program itself reports."
        }
        Flag::Borrows => "it has used a loan, which can be refused or taken back.",
        Flag::Idle => "it has not used a GPU. If it never will, remove its GPU memory.",
        Flag::Brief => {
            "its longest observed run is under ten minutes, so a longer run may reach a higher peak."
        }
    }
}
