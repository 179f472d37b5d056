//! The resources that hold who used how much GPU memory. docs/internals/accounting.md has the protocol.
//!
//! Agents publish batches in meters. The operator counts each batch once, by its journal, into records.

mod calendar;
mod journal;
mod meter;
mod record;
mod series;

pub use self::{
    calendar::{KEPT_MONTHS, Month, day_of},
    journal::{GpuUsageJournal, JOURNAL_NAME, JournalSpec, MAX_METERS, Position},
    meter::{Batch, Entry, Gap, GpuMeter, MAX_BATCH_ENTRIES, MAX_BATCHES, MeterSpec},
    record::{
        ClusterGpuUsageRecord, GpuUsageRecord, MONTH_LABEL, NAMESPACE_LABEL, RecordSpec, Series,
    },
    series::{Days, OTHER, SeriesKey, Sizing, Totals},
};
