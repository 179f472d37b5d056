use gpuquota_ledger::{GpuUsage, Usage};
use gpuquota_size::Bytes;

use super::*;
use crate::state::{
    Allocation, GpuReading, Node, Stage,
    fixtures::{allocation, gpu, holding},
};

const SECOND: Duration = Duration::from_secs(1);

fn at(time: &str) -> Timestamp {
    format!("2027-01-{time}Z").parse().unwrap()
}

fn node(allocations: impl IntoIterator<Item = Allocation>, gpu: GpuReading) -> Node {
    let mut node = Node::default();
    node.allocations.extend(allocations.into_iter().map(|one| (one.id.clone(), one)));
    node.reading.gpus.push(gpu);
    node
}

fn four_gib(pod: &str) -> Allocation {
    allocation(pod, &["GPU-0"], 4, Stage::Reserved)
}

/// It reserves 4Gi and uses 1Gi.
fn running(pod: &str) -> Vec<Rate> {
    let mut gpu = holding(gpu(0), [(pod, Some("main"), Bytes::gib(1))]);
    gpu.holders.iter_mut().flatten().for_each(|holder| holder.measured = holder.used);
    rates(&node([four_gib(pod)], gpu))
}

fn started(time: &str) -> Meter {
    let mut meter = Meter::new("m".into());
    meter.resume("boot".into(), &HashSet::new(), at(time));
    meter
}

/// By day, in GiB-seconds.
fn sealed(meter: &mut Meter) -> Vec<(String, [u64; 4])> {
    meter.seal(0);
    let entries = meter.sealed.iter().flat_map(|batch| &batch.entries);
    entries.map(|it| (it.day[8..].into(), it.mib_seconds.map(|mib| mib >> 10).into())).collect()
}

fn gib(rates: &[Rate]) -> Vec<[u64; 4]> {
    rates.iter().map(|rate| rate.gpus[0].1.map(|mib| mib >> 10).into()).collect()
}

#[test]
fn a_ledger_changes_no_figure_that_is_billed() {
    let (mut ledger, mut own) = (Usage::default(), GpuUsage::default());
    (own.identity, own.used) = ("GPU-0".into(), Bytes::gib(3));
    (ledger.gpus, ledger.peak) = (vec![own], Bytes::new(u64::MAX));
    let mut one = Allocation { ledger: Some(ledger.into()), ..four_gib("a") };
    one.grants.values_mut().for_each(|grant| grant.held = Bytes::gib(6));
    let mut gpu = holding(gpu(0), [("a", Some("main"), Bytes::gib(3)), ("a", None, Bytes::gib(3))]);
    gpu.holders.iter_mut().flatten().for_each(|holder| holder.measured = Bytes::gib(1));
    assert_eq!(gib(&rates(&node([one.clone()], gpu.clone()))), [[4, 2, 2, 0]]);
    assert_eq!(gib(&rates(&node([one], GpuReading { holders: None, ..gpu }))), [[4, 0, 2, 6]]);
}

#[test]
fn an_exclusive_gpu_is_billed_whole_and_once_and_a_waiting_container_not_at_all() {
    let first = Allocation { exclusive: true, ..four_gib("a") };
    let mut second = first.clone();
    second.id.container = "other".into();
    let waiting = allocation("b", &["GPU-0"], 4, Stage::Waiting);
    let gpu = GpuReading { usable: Bytes::gib(80), ..gpu(0) };
    assert_eq!(gib(&rates(&node([first, second, waiting], gpu))), [[76, 0, 0, 0], [4, 0, 0, 0]]);
}

#[test]
fn midnight_divides_a_reading_and_a_long_pause_is_unmeasured() {
    let mut meter = started("01T23:59:58");
    assert!(meter.count(running("a"), 3 * SECOND, at("02T00:00:01")));
    assert!(!meter.count(running("a"), 15 * SECOND, at("02T00:00:16")));
    assert!(meter.count(Vec::new(), SECOND, at("02T00:00:17")));
    assert_eq!(sealed(&mut meter), [("01".into(), [8, 2, 0, 0]), ("02".into(), [64, 6, 0, 40])]);
}

#[test]
fn an_outage_is_billed_only_to_pods_that_ran_through_it() {
    let after = |boot: &str, alive: &[&str]| {
        let mut meter = started("02T10:00:00");
        meter.count(running("a"), SECOND, at("02T10:00:01"));
        let mut meter: Meter =
            serde_json::from_str(&serde_json::to_string(&meter).unwrap()).unwrap();
        meter.resume(
            boot.into(),
            &alive.iter().map(|&uid| uid.into()).collect(),
            at("02T10:01:41"),
        );
        (sealed(&mut meter)[0].1, meter.sealed[0].gaps.len())
    };
    assert_eq!(after("boot", &["a"]), ([404, 1, 0, 400], 0));
    assert_eq!([after("boot", &[]), after("another", &["a"])], [([4, 1, 0, 0], 1); 2]);
}

#[test]
fn while_nothing_is_counted_the_meter_stays_bounded_and_loses_only_names() {
    let (mut meter, pods) = (started("02T10:00:00"), MAX_OPEN + 100);
    for pod in 0..pods {
        meter.count(running(&format!("pod-{pod}")), SECOND, at("02T10:00:01"));
        meter.seal(0);
    }
    assert_eq!((meter.sealed.len(), meter.open.len()), (MAX_BATCHES, MAX_OPEN + 1));
    meter.count(Vec::new(), SECOND, at("02T10:00:02"));
    let mut used = 0;
    while !meter.is_empty() {
        used += meter
            .sealed
            .iter()
            .flat_map(|it| &it.entries)
            .map(|it| it.mib_seconds.used)
            .sum::<u64>();
        meter.seal(meter.last_batch);
    }
    assert_eq!(used, 1024 * pods as u64);
}

#[test]
fn names_of_any_length_never_make_a_meter_too_large_to_publish() {
    let mut meter = started("02T10:00:00");
    for pod in 0..MAX_BATCHES * MAX_BATCH_ENTRIES {
        let mut rates = running("a");
        rates[0].labels = Some((format!("{pod}{}", "<".repeat(999)), vec!["q".repeat(999); 99]));
        meter.count(rates, SECOND, at("02T10:00:01"));
    }
    meter.seal(0);
    let spec = meter.spec("n", at("02T10:00:01"));
    let json = serde_json::to_string(&spec).unwrap();
    assert!(!spec.batches.is_empty() && json.len() < 1_100_000 && !json.contains('<'));
}

#[test]
fn a_version_1_file_opens_whole() {
    let key = r#"{"workload":"job/j","container":"main","model":"T4","quotas":["team/all"]}"#;
    let totals = r#"{"reserved":4,"used":3,"lent":2,"unmeasured":1}"#;
    let sizing =
        r#"{"peakBytes":1,"reservedBytes":2,"limitBytes":3,"gpus":1,"seconds":5,"refusedBytes":6}"#;
    let gap = r#"{"namespace":"team","day":"2027-01-01"}"#;
    let stored = format!(
        r#"{{"version":1,"name":"m","bootId":"b","until":7,"running":{{"u/main":{{"podUid":"u",
        "namespace":"team","workload":"job/j","quotas":[],"millis":8,"held":[[{key},{totals}]],
        "sizing":{sizing}}}}},"open":[{{"day":"2027-01-02","namespace":"team","key":{key},
        "mibMillis":{totals},"sizing":{sizing}}}],"gaps":[{gap}],"lastBatch":9,"sealed":[{{"number":9,
        "entries":[{{"namespace":"team","day":"2027-01-02","workload":"job/j","container":"main",
        "model":"T4","mibSeconds":{totals},"sizing":{sizing}}}],"gaps":[{gap}]}}]}}"#
    );
    let meter: Meter = serde_json::from_str(&stored).unwrap();
    assert_eq!(serde_json::json!(meter), stored.parse::<serde_json::Value>().unwrap());
}
