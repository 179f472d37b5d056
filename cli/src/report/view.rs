//! A report as a table and as CSV. Pure.

use super::rows::{Report, Row};
use crate::page::{Page, Table, Tone, clean, plain};

const GIB_HOUR: f64 = 3600.0 * (1u64 << 30) as f64;
type Figure = fn(&Row) -> u128;

const FIGURES: [(&str, Figure); 5] = [
    ("reserved", |row| row.reserved_byte_seconds),
    ("used", |row| row.used_byte_seconds),
    ("lent", |row| row.lent_byte_seconds),
    ("wasted", |row| row.wasted_byte_seconds),
    ("unmeasured", |row| row.unmeasured_byte_seconds),
];

pub(super) fn page(report: &Report, headings: bool) -> Page {
    let Report { by, rows, total, has_overlap } = report;
    let rows: Vec<_> = rows.iter().chain((headings && rows.len() > 1).then_some(total)).collect();
    let mut table = Table::new(&rows);
    for dimension in by {
        let of_total = if *dimension == by[0] { "TOTAL" } else { "" };
        table.column(&format!("{dimension:?}").to_uppercase(), |row| {
            row.names.get(dimension).map_or_else(|| Tone::Strong.on(of_total), plain)
        });
    }
    for (name, figure) in FIGURES {
        table.column(&name.to_uppercase(), |row| match figure(row) as f64 / GIB_HOUR {
            0.0 => plain(0),
            ..0.01 => plain("<0.01"),
            hours => plain(format!("{hours:.2}")),
        });
    }
    table.column("GAPS", |row| plain(row.gap_days.len()));
    let mut page = Page::default();
    page.table(table, headings);
    if !headings {
        return page;
    }
    page.gap();
    page.line(plain(format!(
        "In GiB-hours, from {} to {} inclusive, in UTC.",
        total.first_day, total.last_day
    )));
    if *has_overlap {
        page.line(plain(
            "A pod under several quotas counts in each quota's row, but only once in the total.",
        ));
    }
    if total.unmeasured_byte_seconds > 0 {
        page.line(plain("UNMEASURED was reserved or lent while its use could not be read. It is neither used nor wasted."));
    }
    if !total.gap_days.is_empty() {
        let days = total.gap_days.join(", ");
        page.line(Tone::Warning.on(format!("GAPS counts days whose totals may be too low, since a node or its agent was lost: {days}.")));
    }
    page
}

pub(super) fn csv(report: &Report, headings: bool) -> anyhow::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    if headings {
        let names = report.by.iter().map(|dimension| format!("{dimension:?}").to_lowercase());
        let figures = FIGURES.map(|(name, _)| format!("{name}_gib_hours"));
        let rest = ["first_day", "last_day", "gap_days"].map(Into::into);
        writer.write_record(names.chain(figures).chain(rest))?;
    }
    for row in &report.rows {
        let names = report.by.iter().map(|dimension| inert(&row.names[dimension]));
        let figures = FIGURES.map(|(_, figure)| format!("{:.6}", figure(row) as f64 / GIB_HOUR));
        let rest = [row.first_day.clone(), row.last_day.clone(), row.gap_days.join(" ")];
        writer.write_record(names.chain(figures).chain(rest))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// A spreadsheet may take a cell for a formula unless it begins with a letter, a digit or an
/// apostrophe. In many locales it begins a new cell at a semicolon.
fn inert(name: &str) -> String {
    let name = clean(name).replace(';', "\u{fffd}");
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '(');
    if is_plain { name } else { format!("'{name}") }
}
