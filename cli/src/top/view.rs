//! The options of `top`, and the rows and table that they choose.

use std::{cmp::Reverse, time::Duration};

use gpuquota_size::Bytes;
use k8s_openapi::jiff::Timestamp;

use crate::{
    cluster::Connection,
    output::Output,
    page::{
        Page, Screen, Table, Text, Tone,
        bar::{Part, bar},
        known, plain, span,
    },
    selection::{Selection, pod_name},
    usage::{Outcome, Status, Usage},
};

pub(super) const KIND: &str = "ContainerUsageList";
const BAR_WIDTH: usize = 16;

#[derive(clap::Args, Default)]
pub(crate) struct Args {
    /// Show only this pod, as NAME or pod/NAME
    #[arg(value_parser = pod_name, conflicts_with_all = ["all_namespaces", "selector"])]
    pub(super) pod: Option<String>,
    #[command(flatten)]
    pub(super) selection: Selection,
    /// The column to sort by; all but name put the largest value first
    #[arg(long, value_enum, value_name = "COLUMN", default_value_t)]
    sort_by: Order,
    /// Also show pods that have finished, with their peak use
    #[arg(long)]
    finished: bool,
    /// Show only containers that have not used a GPU for at least this long, such as 1h
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub(super) idle: Option<Duration>,
    /// Keep running, and show the output again whenever it changes
    #[arg(short, long)]
    pub(super) watch: bool,
    /// Leave out the column headings
    #[arg(long)]
    no_headers: bool,
    #[command(flatten)]
    pub(super) output: Output,
    #[command(flatten)]
    pub(super) connection: Connection,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Order {
    #[default]
    Name,
    Used,
    Peak,
    Reserved,
    Limit,
    Denied,
    Idle,
}

impl Args {
    pub(super) fn rows(&self, mut rows: Vec<Usage>) -> Vec<Usage> {
        rows.retain(|row| self.finished || self.pod.is_some() || row.status != Status::Finished);
        let idle = |row: &Usage| row.idle_seconds(Timestamp::now()).map(i64::unsigned_abs);
        rows.retain(|row| idle(row) >= self.idle.map(|least| least.as_secs()));
        rows.sort_by_cached_key(|row| {
            let figure = match self.sort_by {
                Order::Name => None,
                Order::Used => row.used_bytes.map(Bytes::get),
                Order::Peak => row.peak_bytes.map(Bytes::get),
                Order::Reserved => Some(row.reserved_bytes.get()),
                Order::Limit => Some(row.limit_bytes.get()),
                Order::Denied => Some(row.denied),
                Order::Idle => idle(row),
            };
            (Reverse(figure), row.namespace.clone(), row.pod.clone())
        });
        rows
    }

    pub(super) fn page(&self, rows: &[Usage], screen: Screen) -> Page {
        let mut page = Page::default();
        let table = table(rows, self.selection.all_namespaces, self.output.is_wide(), screen);
        page.table(table, !self.no_headers);
        page
    }
}

pub(crate) fn table(
    rows: &[Usage],
    namespaces: bool,
    wide: bool,
    screen: Screen,
) -> Table<'_, Usage> {
    let mut table = Table::new(rows);
    if namespaces {
        table.column("NAMESPACE", |row| plain(&row.namespace));
    }
    table.column("POD", |row| plain(&row.pod));
    table.column("CONTAINER", |row| plain(&row.container));
    table.column("USAGE", |row| usage_bar(row, screen));
    table.column("USED", |row| known(row.used_bytes));
    table.column("PEAK", |row| known(row.peak_bytes));
    table.column("RESERVED", |row| size_or_percent(row, row.reserved_bytes));
    table.column("LIMIT", |row| size_or_percent(row, row.limit_bytes));
    table.column("DENIED", |row| plain(row.denied));
    table.column("STATUS", |row| match row.outcome {
        Some(Outcome::Succeeded) => Tone::Faint.on("Succeeded"),
        Some(outcome) => Tone::Bad.on(format!("{outcome:?}")),
        None => tone(row.status).on(format!("{:?}", row.status)),
    });
    if wide || rows.iter().any(|row| row.idle_since.is_some()) {
        table.column("IDLE", |row| match row.activity_unknown {
            true => Tone::Faint.on("unknown"),
            false => known(row.idle_seconds(Timestamp::now()).map(span)),
        });
    }
    if wide {
        table.column("LENT", |row| plain(row.lent_bytes));
        table.column("OVERHEAD", |row| known(row.overhead));
        table.column("HOST", |row| known(row.host));
        table.column("KILLED", |row| plain(row.killed));
        table.column("GPUS", |row| plain(row.gpus));
        table.column("ENFORCED", |row| known(row.enforcement.as_ref()));
        table.column("NODE", |row| known(row.node.as_ref()));
        table.column("GPU-IDS", |row| {
            known(Some(row.gpu_ids.join(",")).filter(|it| !it.is_empty()))
        });
    }
    table
}

fn size_or_percent(row: &Usage, size: Bytes) -> Text {
    row.unsized_percent.map_or_else(|| plain(size), |percent| plain(format!("{percent}%")))
}

/// The whole bar is the container's limit, or its use where that is more.
fn usage_bar(row: &Usage, screen: Screen) -> Text {
    let Some(used) = row.used_bytes else { return plain("-") };
    let own = row.reserved_bytes.min(row.limit_bytes);
    let borrowed =
        if row.lent_bytes > Bytes::ZERO { used.saturating_sub(own) } else { Bytes::ZERO };
    let parts = [
        (Part::Used, used.saturating_sub(borrowed)),
        (Part::Reserved, own.saturating_sub(used)),
        (Part::Lent, borrowed),
        (Part::Free, row.limit_bytes.saturating_sub(used.max(own))),
    ];
    bar(&parts, BAR_WIDTH, screen)
}

fn tone(status: Status) -> Tone {
    match status {
        Status::WithinLimit => Tone::Plain,
        Status::Borrowing => Tone::Notable,
        Status::Queued | Status::Pending | Status::WaitingForGpuMemory => Tone::Warning,
        _ => Tone::Bad,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::pod;

    fn drawn(args: &Args) -> String {
        let pods = [
            pod("queued", "8Gi").queued("no room"),
            pod("small", "4Gi").memory("AllocationDenied", "used=1Gi peak=3Gi limit=4Gi denied=2"),
            pod("done", "4Gi")
                .memory("WithinLimit", "used=0 peak=2Gi")
                .set("status phase", "Succeeded"),
            pod("large", "2Gi").memory("WithinLimit", "used=4Gi peak=4Gi limit=8Gi lent=2Gi"),
        ];
        let rows = args.rows(pods.into_iter().flat_map(|pod| Usage::of(&pod.build())).collect());
        args.page(&rows, Screen::default()).draw(Screen::default())
    }

    #[test]
    fn the_table_has_a_bar_and_the_figures_of_each_container() {
        let expected = "\
POD     CONTAINER  USAGE             USED  PEAK  RESERVED  LIMIT  DENIED  STATUS
large   main       ####++++........  4Gi   4Gi   2Gi       8Gi    0       Borrowing
queued  main       -                 -     -     8Gi       8Gi    0       Queued
small   main       ####------------  1Gi   3Gi   4Gi       4Gi    2       AllocationDenied
";
        assert_eq!(drawn(&Args::default()), expected);
    }

    #[test]
    fn a_percentage_is_shown_until_it_has_a_size() {
        let limits = serde_json::json!({"gpuquota.io/memory-percent": "50"});
        let half = pod("half", "1Gi").set("spec containers 0 resources limits", limits);
        let placed = half.clone().memory("WithinLimit", "used=0 reserved=8Gi limit=8Gi");
        for (pod, expected) in [(half, " 50%       50% "), (placed, " 8Gi       8Gi ")] {
            let args = Args { no_headers: true, ..Args::default() };
            let drawn =
                args.page(&Usage::of(&pod.build()), Screen::default()).draw(Screen::default());
            assert!(drawn.contains(expected), "{drawn}");
        }
    }

    #[test]
    fn only_containers_that_are_known_to_be_idle_for_long_enough_are_listed() {
        let ago = |minutes: u64| Timestamp::now() - Duration::from_mins(minutes);
        let idle = |name, since: Timestamp| {
            pod(name, "1Gi").memory("WithinLimit", &format!("used=0 idle-since={since}"))
        };
        let pods = [
            idle("long", ago(90)),
            idle("short", ago(30)),
            idle("silent", ago(90)).enforced("AgentUnreachable"),
            pod("unknown", "1Gi").memory("WithinLimit", "used=0 activity=unknown"),
        ];
        let args =
            Args { idle: Some(Duration::from_hours(1)), no_headers: true, ..Args::default() };
        let rows = args.rows(pods.into_iter().flat_map(|pod| Usage::of(&pod.build())).collect());
        let drawn = args.page(&rows, Screen::default()).draw(Screen::default());
        assert!(
            drawn.starts_with("long ") && drawn.ends_with(" 1h30m\n") && rows.len() == 1,
            "{drawn}"
        );
    }

    #[test]
    fn sorting_puts_the_largest_first_and_the_unknown_last() {
        let args =
            Args { sort_by: Order::Peak, finished: true, no_headers: true, ..Args::default() };
        let drawn = drawn(&args);
        let names: Vec<_> = drawn.lines().filter_map(|line| line.split(' ').next()).collect();
        assert_eq!(names, ["large", "small", "done", "queued"]);
    }
}
