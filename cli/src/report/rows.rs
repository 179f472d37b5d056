//! From records to the rows that were asked for. Pure.

use std::collections::{BTreeMap, BTreeSet};

use gpuquota_crds::accounting::{RecordSpec, SeriesKey, Totals};
use k8s_openapi::jiff::civil::Date;
use serde::Serialize;

use crate::records::Period;

const NO_QUOTA: &str = "(none)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "camelCase")]
pub(super) enum Dimension {
    Namespace,
    Quota,
    Model,
    Workload,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    #[serde(flatten)]
    pub names: BTreeMap<Dimension, String>,
    pub first_day: String,
    pub last_day: String,
    // A large cluster's year passes 2^64.
    pub reserved_byte_seconds: u128,
    pub used_byte_seconds: u128,
    pub lent_byte_seconds: u128,
    pub wasted_byte_seconds: u128,
    pub unmeasured_byte_seconds: u128,
    /// The days on which some usage of its namespaces went unseen.
    pub gap_days: Vec<String>,
}

pub(super) struct Report {
    pub by: Vec<Dimension>,
    pub rows: Vec<Row>,
    pub total: Row,
    /// Some usage is in more than one row, since its pod had several quotas.
    pub has_overlap: bool,
}

#[derive(Default)]
struct Sum {
    totals: Totals,
    /// Day by day, so that one workload's excess does not hide another's waste.
    wasted: u64,
    gaps: BTreeSet<Date>,
}

pub(super) struct Tally {
    by: Vec<Dimension>,
    period: Period,
    sums: BTreeMap<Vec<String>, Sum>,
    total: Sum,
    has_overlap: bool,
}

impl Tally {
    /// Two namespaces' workloads of one name are not one workload.
    pub(super) fn new(asked: &[Dimension], period: Period) -> Self {
        let needs_namespace =
            asked.contains(&Dimension::Workload) && !asked.contains(&Dimension::Namespace);
        let mut by = Vec::from_iter(needs_namespace.then_some(Dimension::Namespace));
        for &dimension in asked {
            by.extend((!by.contains(&dimension)).then_some(dimension));
        }
        Self { by, period, sums: BTreeMap::new(), total: Sum::default(), has_overlap: false }
    }

    pub(super) fn add(&mut self, record: RecordSpec) {
        let in_period = self.period.days_of(&record);
        let is_counted: [bool; 32] =
            std::array::from_fn(|day| i8::try_from(day).ok().and_then(&in_period).is_some());
        let gaps: BTreeSet<_> = record.gaps.iter().filter_map(|&day| in_period(day)).collect();
        self.total.gaps.extend(&gaps);
        for series in &record.series {
            let mut sum = Sum { gaps: gaps.clone(), ..Sum::default() };
            let counted =
                series.days.0.iter().filter(|(day, _)| {
                    is_counted.get(usize::from(day.unsigned_abs())) == Some(&true)
                });
            for (_, &totals) in counted {
                let measured =
                    totals.reserved.saturating_add(totals.lent).saturating_sub(totals.unmeasured);
                sum.wasted = sum.wasted.saturating_add(measured.saturating_sub(totals.used));
                sum.totals += totals;
            }
            if sum.totals != Totals::default() {
                self.add_to_rows(&record.namespace, &series.key, &sum);
            }
        }
    }

    fn add_to_rows(&mut self, namespace: &str, key: &SeriesKey, sum: &Sum) {
        let mut quotas: Vec<_> = key.quotas.iter().map(String::as_str).collect();
        if quotas.is_empty() || !self.by.contains(&Dimension::Quota) {
            quotas = vec![NO_QUOTA];
        }
        self.has_overlap |= quotas.len() > 1;
        for quota in quotas {
            let name = |dimension: &Dimension| match dimension {
                Dimension::Namespace => namespace,
                Dimension::Quota => quota,
                Dimension::Model => &key.model,
                Dimension::Workload => &key.workload,
            };
            self.sums
                .entry(self.by.iter().map(name).map(Into::into).collect())
                .or_default()
                .add(sum);
        }
        self.total.add(sum);
    }

    pub(super) fn finish(self) -> Report {
        let Self { by, period, sums, total, has_overlap } = self;
        let row = |(names, Sum { totals, wasted, gaps }): (Vec<String>, Sum)| {
            let bytes = |mib: u64| u128::from(mib) << 20;
            Row {
                names: by.iter().copied().zip(names).collect(),
                first_day: period.first.to_string(),
                last_day: period.last.to_string(),
                reserved_byte_seconds: bytes(totals.reserved),
                used_byte_seconds: bytes(totals.used),
                lent_byte_seconds: bytes(totals.lent),
                wasted_byte_seconds: bytes(wasted),
                unmeasured_byte_seconds: bytes(totals.unmeasured),
                gap_days: gaps.iter().map(Date::to_string).collect(),
            }
        };
        let (rows, total) = (sums.into_iter().map(row).collect(), row((Vec::new(), total)));
        Report { by, rows, total, has_overlap }
    }
}

impl Sum {
    fn add(&mut self, other: &Self) {
        self.totals += other.totals;
        self.wasted = self.wasted.saturating_add(other.wasted);
        self.gaps.extend(&other.gaps);
    }
}
