//! From batches to what each record gains, and from that to the record. Pure.

use std::collections::{BTreeMap, BTreeSet};

use gpuquota_crds::accounting::{
    Batch, Days, KEPT_MONTHS, Month, OTHER, RecordSpec, Series, SeriesKey, Sizing, Totals,
};
use k8s_openapi::jiff::civil::Date;

/// By namespace and month.
pub(super) struct Additions {
    today: Date,
    pub by_record: BTreeMap<(String, Month), Addition>,
}

#[derive(Default)]
pub(super) struct Addition {
    usage: Vec<(SeriesKey, i8, Totals, Sizing)>,
    gaps: BTreeSet<i8>,
}

impl Additions {
    /// `today` must be the same for every leader that works on the round.
    pub(super) fn new(today: Date) -> Self {
        Self { today, by_record: BTreeMap::new() }
    }

    pub(super) fn add(&mut self, batch: Batch) {
        for entry in batch.entries {
            if let Some((addition, day)) = self.of(&entry.namespace, &entry.day) {
                addition.usage.push((entry.key, day, entry.mib_seconds, entry.sizing));
            }
        }
        batch.gaps.iter().for_each(|gap| self.add_gap(&gap.namespace, &gap.day));
    }

    pub(super) fn add_gap(&mut self, namespace: &str, day: &str) {
        self.of(namespace, day).map(|(addition, day)| addition.gaps.insert(day));
    }

    /// A day from a node whose clock is wrong becomes today. No record could have a name that is
    /// not a namespace's, and one such write would hold up every round.
    fn of(&mut self, namespace: &str, day: &str) -> Option<(&mut Addition, i8)> {
        let is_name = namespace.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-'))
            && !namespace.is_empty()
            && namespace.trim_matches('-') == namespace;
        let oldest = Month::of(self.today).before(KEPT_MONTHS);
        let is_likely = |day: &Date| Month::of(*day) >= oldest && *day <= self.today;
        let day = day.parse().ok().filter(is_likely).unwrap_or(self.today);
        is_name.then(|| {
            (self.by_record.entry((namespace.into(), Month::of(day))).or_default(), day.day())
        })
    }
}

impl Addition {
    /// Usage is added once in each round, however often this is called. Says whether the record changed.
    pub(super) fn apply(self, record: &mut RecordSpec, round: i64) -> bool {
        let has_new_gaps = !self.gaps.is_subset(&record.gaps);
        record.gaps.extend(self.gaps);
        let has_new_usage = record.round < round && !self.usage.is_empty();
        if has_new_usage {
            let mut all: BTreeMap<_, _> =
                record.series.drain(..).map(|it| (it.key, (it.days, it.sizing))).collect();
            for (key, day, totals, sizing) in self.usage {
                merge(&mut all, key, (Days([(day, totals)].into()), sizing));
            }
            while all.len() > RecordSpec::MAX_SERIES {
                merge_least(&mut all);
            }
            let series = all.into_iter().map(|(key, (days, sizing))| Series { key, days, sizing });
            (record.series, record.round) = (series.collect(), round);
        }
        has_new_gaps || has_new_usage
    }
}

type AllSeries = BTreeMap<SeriesKey, (Days, Sizing)>;

fn merge(all: &mut AllSeries, key: SeriesKey, (days, sizing): (Days, Sizing)) {
    let (sums, known) = all.entry(key).or_default();
    days.0.into_iter().for_each(|(day, totals)| *sums.0.entry(day).or_default() += totals);
    known.merge(sizing);
}

/// The smallest workload loses its name. One of the latest day has yet to grow, and `recommend` may
/// soon be asked about it, so it goes last. Models and quotas lose theirs only when no workload has one.
fn merge_least(all: &mut AllSeries) {
    let last_day = |days: &Days| days.0.last_key_value().map(|(day, _)| *day);
    let latest = all.values().map(|(days, _)| last_day(days)).max().flatten();
    let nameless =
        SeriesKey { model: OTHER.into(), quotas: vec![OTHER.into()], ..SeriesKey::default() }
            .merged();
    let least = all.iter().filter(|(key, _)| **key != nameless).min_by_key(|(key, (days, _))| {
        (key.workload == OTHER, last_day(days) == latest, days.sum().reserved)
    });
    let Some((key, figures)) =
        least.map(|(key, _)| key.clone()).and_then(|key| all.remove_entry(&key))
    else {
        return;
    };
    merge(all, if key.workload == OTHER { nameless } else { key.merged() }, figures);
}
