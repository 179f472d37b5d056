//! Adds up what each container reserves and uses over time, and seals that into numbered batches. Pure.
//!
//! The whole meter is saved as one file, so what it has counted and how far it has got always agree.

mod rates;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    time::Duration,
};

use gpuquota_crds::accounting::{
    Batch, Entry, Gap, MAX_BATCH_ENTRIES, MAX_BATCHES, MeterSpec, SeriesKey, Sizing, Totals, day_of,
};
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::{SignedDuration, Timestamp},
};
use serde::{Deserialize, Serialize};

pub(crate) use self::rates::{Rate, rates};

pub(crate) const VERSION: u32 = 1;
/// One reading stands for no longer than this. The rest of a longer pause is unmeasured.
const READING_LASTS: Duration = Duration::from_secs(5);
/// While nothing is counted, further workloads lose their names beyond this.
const MAX_OPEN: usize = 4096;
/// A longer pause means that the clock was set.
const LONGEST_PAUSE: Duration = Duration::from_hours(24 * 92);
/// etcd takes 1.5 MiB. The largest batch has half of this.
const MAX_PUBLISHED: usize = 1 << 20;
const DAY_MILLIS: i64 = 86_400_000;

/// Nodes have this file, so a change here needs a new version and a migration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Meter {
    pub version: u32,
    /// That of its `GpuMeter`. It is random, so a node that loses this file reuses no batch's number.
    pub name: String,
    boot_id: String,
    /// When it last counted, in milliseconds since 1970.
    until: i64,
    /// The containers that it counted then, by pod UID and name.
    running: BTreeMap<String, Run>,
    /// In no batch yet.
    open: Vec<Open>,
    gaps: BTreeSet<Gap>,
    last_batch: i64,
    /// Until the operator has counted them.
    sealed: Vec<Batch>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Run {
    pod_uid: String,
    namespace: String,
    /// As last known, since a pod can be deleted before its container ends.
    workload: String,
    quotas: Vec<String>,
    millis: u64,
    /// The reservation and the loan, for each of its GPUs.
    held: Vec<(SeriesKey, Totals)>,
    sizing: Sizing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Open {
    day: String,
    namespace: String,
    key: SeriesKey,
    mib_millis: Totals,
    sizing: Sizing,
}

impl Meter {
    pub(crate) fn new(name: String) -> Self {
        Self { version: VERSION, name, ..Self::default() }
    }

    /// Accounts for the time in which no agent ran. A pod that is `alive` in the same boot has had its
    /// memory throughout. Of any other, nothing tells when it ended, so it is not billed.
    pub(crate) fn resume(&mut self, boot_id: String, alive: &HashSet<String>, now: Timestamp) {
        let pause =
            Duration::from_millis((now.as_millisecond() - self.until).try_into().unwrap_or(0));
        let is_same_boot = self.boot_id == boot_id && pause <= LONGEST_PAUSE;
        for (id, run) in std::mem::take(&mut self.running) {
            if is_same_boot && alive.contains(&run.pod_uid) {
                self.add_unmeasured(&run, pause, now);
                self.running.insert(id, run);
            } else if let Ok(last_seen) = Timestamp::from_millisecond(self.until) {
                self.gaps
                    .insert(Gap { namespace: run.namespace, day: day_of(last_seen).to_string() });
            }
        }
        (self.boot_id, self.until) = (boot_id, now.as_millisecond());
    }

    /// Counts the `elapsed` time up to `now` at these rates. Says whether a container has come or gone.
    pub(crate) fn count(&mut self, rates: Vec<Rate>, elapsed: Duration, now: Timestamp) -> bool {
        let measured = elapsed.min(READING_LASTS);
        let (mut before, mut has_changed) = (std::mem::take(&mut self.running), false);
        for rate in rates {
            let id = format!("{}/{}", rate.id.pod_uid, rate.id.container);
            let known = before.remove(&id);
            has_changed |= known.is_none();
            let mut run = known.unwrap_or_default();
            self.add_unmeasured(&run, elapsed - measured, now - measured);
            run.update(&rate, measured);
            for ((key, _), (_, mib)) in run.held.iter().zip(rate.gpus) {
                self.add(&run, key, mib, measured, now);
            }
            self.running.insert(id, run);
        }
        self.until = now.as_millisecond();
        has_changed || !before.is_empty()
    }

    fn add_unmeasured(&mut self, run: &Run, length: Duration, end: Timestamp) {
        for (key, mib) in &run.held {
            self.add(
                run,
                key,
                Totals { used: 0, unmeasured: mib.reserved + mib.lent, ..*mib },
                length,
                end,
            );
        }
    }

    /// Each day gets its own part of the time.
    fn add(&mut self, run: &Run, key: &SeriesKey, mib: Totals, length: Duration, end: Timestamp) {
        let (mut left, mut end) = (i64::try_from(length.as_millis()).unwrap_or(0), end);
        while left > 0 {
            let part = left.min((end.as_millisecond() - 1).rem_euclid(DAY_MILLIS) + 1);
            (left, end) = (left - part, end - SignedDuration::from_millis(part));
            let open = self.open_for(day_of(end).to_string(), &run.namespace, key);
            open.mib_millis += mib.map(|mib| mib.saturating_mul(part.unsigned_abs()));
            open.sizing.merge(run.sizing);
        }
    }

    fn open_for(&mut self, day: String, namespace: &str, key: &SeriesKey) -> &mut Open {
        let find = |all: &[Open], key: &SeriesKey| {
            all.binary_search_by(|it| {
                (&*it.day, &*it.namespace, &it.key).cmp(&(&day, namespace, key))
            })
        };
        let is_one_too_many = self.open.len() >= MAX_OPEN && find(&self.open, key).is_err();
        let merged = is_one_too_many.then(|| key.clone().merged());
        let key = merged.as_ref().unwrap_or(key);
        let at = find(&self.open, key).unwrap_or_else(|at| {
            let (namespace, key, (mib_millis, sizing)) =
                (namespace.into(), key.clone(), Default::default());
            self.open.insert(at, Open { day: day.clone(), namespace, key, mib_millis, sizing });
            at
        });
        &mut self.open[at]
    }

    /// Whether it has nothing to count and nothing to publish.
    pub(crate) fn is_empty(&self) -> bool {
        self.is_at_rest() && self.open.is_empty() && self.gaps.is_empty() && self.sealed.is_empty()
    }

    pub(crate) fn is_at_rest(&self) -> bool {
        self.running.is_empty()
    }

    /// Drops the batches up to `counted`, and seals as much as there is room for.
    pub(crate) fn seal(&mut self, counted: i64) {
        self.sealed.retain(|batch| batch.number > counted);
        // A disk that was put back to an earlier state must not reuse numbers.
        self.last_batch = self.last_batch.max(counted);
        while self.sealed.len() < MAX_BATCHES && !(self.open.is_empty() && self.gaps.is_empty()) {
            let oldest = self.open.drain(..self.open.len().min(MAX_BATCH_ENTRIES));
            let entries = oldest.map(|Open { day, namespace, key, mib_millis, sizing }| {
                let mib_seconds = mib_millis.map(|millis| millis.saturating_add(500) / 1000);
                Entry { namespace, day, key, mib_seconds, sizing }
            });
            let entries = entries.collect();
            let gaps =
                std::iter::from_fn(|| self.gaps.pop_first()).take(MAX_BATCH_ENTRIES).collect();
            self.last_batch += 1;
            self.sealed.push(Batch { number: self.last_batch, entries, gaps });
        }
    }

    /// It may be published only once this very meter has been saved.
    pub(crate) fn spec(&self, node: &str, now: Timestamp) -> MeterSpec {
        let running = self.running.values().map(|run| &run.namespace);
        let mut size = 0;
        let fitting = self.sealed.iter().take_while(|batch| {
            size += serde_json::to_vec(batch).map_or(0, |json| json.len());
            size <= MAX_PUBLISHED
        });
        let (batches, later) = self.sealed.split_at(fitting.count());
        let waiting = later.iter().flat_map(|batch| &batch.entries).map(|it| &it.namespace);
        let unsealed = self.open.iter().map(|it| &it.namespace);
        let open: BTreeSet<_> = running.chain(unsealed).chain(waiting).collect();
        MeterSpec {
            node: node.into(),
            published: Time(now),
            open: open.into_iter().take(MeterSpec::MAX_OPEN).cloned().collect(),
            batches: batches.into(),
        }
    }
}

impl Run {
    fn update(&mut self, rate: &Rate, elapsed: Duration) {
        if let Some((workload, quotas)) = &rate.labels {
            (self.workload, self.quotas) = (workload.clone(), quotas.clone());
        } else if self.workload.is_empty() {
            self.workload = gpuquota_crds::workload::name("Pod", &rate.pod);
        }
        (self.pod_uid, self.namespace) = (rate.id.pod_uid.clone(), rate.namespace.clone());
        self.millis += u64::try_from(elapsed.as_millis()).unwrap_or(0);
        self.sizing.merge(Sizing { seconds: self.millis / 1000, ..rate.sizing });
        let held = rate.gpus.iter().map(|(model, mib)| {
            let key = SeriesKey {
                workload: self.workload.clone(),
                container: rate.id.container.clone(),
                model: model.clone(),
                quotas: self.quotas.clone(),
            };
            (key.bounded(), Totals { used: 0, unmeasured: 0, ..*mib })
        });
        self.held = held.collect();
    }
}
