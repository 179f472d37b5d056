//! One round: fix which batches it counts, add them to each record, and note that they are counted.

use std::collections::{BTreeMap, HashMap};

use gpuquota_crds::accounting::{
    ClusterGpuUsageRecord, GpuMeter, GpuUsageJournal, JOURNAL_NAME, JournalSpec, MAX_METERS,
    MONTH_LABEL, Month, NAMESPACE_LABEL, Position, RecordSpec, day_of,
};
use gpuquota_daemon::{
    api::{Collection, Json, found},
    list::{PAGE_SIZE, Pager},
};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, ListParams, Preconditions},
};
use serde::Serialize;
use serde_json::{json, value::RawValue};
use tracing::warn;

use super::fold::{Addition, Additions};
use crate::term::Term;

/// A node whose agent has been silent for this long has probably lost what it had not published.
const LOST_AFTER: SignedDuration = SignedDuration::from_hours(1);
/// How long a deleted meter is remembered, in case its node comes back with the same batches.
const REMEMBERED_SECONDS: i64 = 30 * 86_400;

/// A meter without its batches.
struct MeterInfo {
    node: String,
    resource_version: Option<String>,
    created: Option<Timestamp>,
    published: Timestamp,
    open: Vec<String>,
    last_batch: i64,
}

pub(super) async fn run(term: &Term) -> kube::Result<()> {
    let journals = Collection::of::<GpuUsageJournal>(&term.client, None);
    let stored = journals.find(JOURNAL_NAME).await?;
    let mut journal =
        stored.unwrap_or_else(|| GpuUsageJournal::new(JOURNAL_NAME, JournalSpec::default()));
    let is_resumed = !journal.spec.pending.is_empty();
    if !is_resumed {
        journal.spec.round = term.now().as_second().max(journal.spec.round + 1);
    }
    let round = journal.spec.round;
    let mut additions = Additions::new(day_of(Timestamp::from_second(round).unwrap_or_default()));
    let meters = read_meters(term, &mut journal.spec, is_resumed, &mut additions).await?;
    let ended = mark_gaps(term, &meters, &mut additions);

    if !is_resumed && !journal.spec.pending.is_empty() {
        journal = swap(term, &journals, &journal).await?.read()?;
    }
    for ((namespace, month), addition) in additions.by_record {
        add_to_record(term, namespace, month, addition, round).await?;
    }
    if !journal.spec.pending.is_empty() {
        finish(&mut journal.spec, &meters);
        swap(term, &journals, &journal).await?;
    }
    let all_meters = Collection::of::<GpuMeter>(&term.client, None);
    for (name, meter) in ended {
        if meter.last_batch <= journal.spec.last_counted(name) {
            let resource_version = meter.resource_version.clone();
            let unchanged = DeleteParams::default()
                .preconditions(Preconditions { resource_version, uid: None });
            term.budget.spend().await;
            found(all_meters.delete(name, &unchanged).await)?;
        }
    }
    Ok(())
}

/// A new round takes every batch that is not counted. A resumed one takes those that it took before.
async fn read_meters(
    term: &Term,
    journal: &mut JournalSpec,
    is_resumed: bool,
    additions: &mut Additions,
) -> kube::Result<BTreeMap<String, MeterInfo>> {
    let collection = Collection::of::<GpuMeter>(&term.client, None);
    let mut pager = Pager::new(&collection, ListParams::default().limit(PAGE_SIZE));
    let mut meters = BTreeMap::new();
    while let Some(json) = pager.next::<Box<RawValue>>().await? {
        // One that cannot be read must not hold up the others.
        let Ok(meter) = serde_json::from_str::<GpuMeter>(json.get())
            .inspect_err(|error| warn!(%error, "a GpuMeter is unreadable, and is not counted"))
        else {
            continue;
        };
        let (name, created) = (meter.name_any(), meter.creation_timestamp().map(|time| time.0));
        let GpuMeter { metadata, spec } = meter;
        let last_batch = spec.batches.iter().map(|batch| batch.number).max().unwrap_or(0);
        let counted = journal.last_counted(&name);
        if !is_resumed && last_batch > counted {
            journal.pending.insert(name.clone(), last_batch);
        }
        let taken = counted + 1..=journal.pending.get(&name).copied().unwrap_or(0);
        let batches = spec.batches.into_iter().filter(|batch| taken.contains(&batch.number));
        batches.for_each(|batch| additions.add(batch));
        let (resource_version, published) = (metadata.resource_version, spec.published.0);
        let (node, open) = (spec.node, spec.open);
        meters.insert(
            name,
            MeterInfo { node, resource_version, created, published, open, last_batch },
        );
    }
    Ok(meters)
}

/// Gives the meters that have ended: their node is gone, or has a newer one.
fn mark_gaps<'a>(
    term: &Term,
    meters: &'a BTreeMap<String, MeterInfo>,
    additions: &mut Additions,
) -> Vec<(&'a String, &'a MeterInfo)> {
    let mut newest = HashMap::new();
    for meter in meters.values() {
        let created = newest.entry(&meter.node).or_insert(meter.created);
        *created = meter.created.max(*created);
    }
    let (nodes, now, mut ended) = (&term.cache.nodes, term.now(), Vec::new());
    for (name, meter) in meters {
        let has_ended =
            nodes.advertised(&meter.node).is_none() || meter.created < newest[&meter.node];
        let is_lost =
            nodes.is_silent(&meter.node) && now.duration_since(meter.published) > LOST_AFTER;
        if has_ended || is_lost {
            let day = day_of(meter.published).to_string();
            meter.open.iter().for_each(|namespace| additions.add_gap(namespace, &day));
        }
        ended.extend(has_ended.then_some((name, meter)));
    }
    ended
}

async fn add_to_record(
    term: &Term,
    namespace: String,
    month: Month,
    addition: Addition,
    round: i64,
) -> kube::Result<()> {
    let (month, records) =
        (month.to_string(), Collection::of::<ClusterGpuUsageRecord>(&term.client, None));
    let name = format!("{namespace}.{month}");
    let mut record = records.find(&name).await?.unwrap_or_else(|| {
        let labels =
            [(NAMESPACE_LABEL.into(), namespace.clone()), (MONTH_LABEL.into(), month.clone())];
        let mut new = ClusterGpuUsageRecord::new(
            &name,
            RecordSpec { namespace, month, ..RecordSpec::default() },
        );
        new.metadata.labels = Some(labels.into());
        new
    });
    if addition.apply(&mut record.spec, round) {
        swap(term, &records, &record).await?;
    }
    Ok(())
}

fn finish(journal: &mut JournalSpec, meters: &BTreeMap<String, MeterInfo>) {
    let round = journal.round;
    let positions = std::mem::take(&mut journal.pending).into_iter();
    journal.counted.extend(positions.map(|(meter, batch)| (meter, Position { batch, round })));
    let gone = journal.counted.iter().filter(|(name, _)| !meters.contains_key(*name));
    let mut gone: Vec<_> = gone.map(|(name, position)| (position.round, name.clone())).collect();
    gone.sort_unstable();
    for (last_round, name) in gone {
        if journal.counted.len() > MAX_METERS || round - last_round > REMEMBERED_SECONDS {
            journal.counted.remove(&name);
        }
    }
}

/// It fails where another has written the object, or made it, since it was read.
async fn swap<K: Resource + Serialize>(
    term: &Term,
    all: &Collection,
    object: &K,
) -> kube::Result<Json> {
    term.budget.spend().await;
    match object.resource_version() {
        Some(_) => all.replace(&object.name_any(), &json!(object)).await,
        None => all.create(&json!(object)).await,
    }
}
