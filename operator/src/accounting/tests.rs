use std::{cell::Cell, num::NonZeroU32};

use gpuquota_crds::accounting::{GpuUsageJournal, JOURNAL_NAME, OTHER, RecordSpec, Sizing, Totals};
use gpuquota_daemon::watch::WatchHandler;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::{
    fixtures::api_server::{ApiServer, key},
    handlers::NamespaceFields,
    subset::NodeFields,
};

const RECORDS: &str = "clustergpuusagerecords";
const METERS: &str = "gpumeters";
const TODAY: &str = "2027-02-01";

fn leader(server: &ApiServer, seed: u64, nodes: &[&str]) -> Term {
    let random = Arc::new(parking_lot::Mutex::new(fastrand::Rng::with_seed(seed)));
    // Now and then it stalls for as long as another takes for whole rounds.
    let client = server.client(move || {
        let mut random = random.lock();
        let most = if random.u8(..20) == 0 { 9000 } else { 50 };
        sleep(Duration::from_millis(random.u64(..most)))
    });
    let mut term = Term::new(&client, "test".into(), NonZeroU32::MAX);
    term.clock = Box::new(|| format!("{TODAY}T12:00:00Z").parse().unwrap());
    for node in nodes {
        let fields: NodeFields =
            serde_json::from_value(json!({"metadata": {"name": node}})).unwrap();
        term.update(&key("", node), fields);
    }
    term
}

fn entry(namespace: &str, day: &str, workload: &str, reserved: u64) -> Value {
    json!({
        "namespace": namespace, "day": day, "workload": workload, "container": "main", "model": "T4",
        "mibSeconds": Totals { reserved, ..Totals::default() }, "sizing": Sizing::default(),
    })
}

fn publish(server: &ApiServer, node: &str, batches: impl IntoIterator<Item = (i64, Vec<Value>)>) {
    let batches =
        batches.into_iter().map(|(number, entries)| json!({"number": number, "entries": entries}));
    let spec = json!({"node": node, "published": "2027-01-31T23:00:00Z", "open": ["a"], "batches": Value::from_iter(batches)});
    server.put(METERS, &key("", node), &json!({"spec": spec}));
}

fn record(server: &ApiServer, name: &str) -> RecordSpec {
    serde_json::from_value(server.get(RECORDS, &key("", name)).unwrap()["spec"].take()).unwrap()
}

fn reserved(server: &ApiServer, name: &str) -> u64 {
    record(server, name).series.iter().map(|series| series.days.sum().reserved).sum()
}

#[tokio::test(start_paused = true)]
async fn every_batch_counts_once_under_two_leaders_that_stall_and_die() {
    const NODES: [&str; 2] = ["n1", "n2"];
    const BATCHES: i64 = 12;
    for seed in 0..40 {
        let (server, is_over) = (&ApiServer::default(), &Cell::new(false));
        let agents = async {
            for last in 1..=BATCHES {
                let journal = server.get("gpuusagejournals", &key("", JOURNAL_NAME));
                let journal =
                    journal.map(|it| serde_json::from_value::<GpuUsageJournal>(it).unwrap().spec);
                for node in NODES {
                    let first = journal.as_ref().map_or(0, |it| it.last_counted(node)) + 1;
                    let places = [("a", "2027-01-31"), ("a", TODAY), ("b", TODAY)];
                    let batch = |number: i64| {
                        places.map(|(name, day)| entry(name, day, "w", 1 << (2 * number))).into()
                    };
                    publish(server, node, (first..=last).map(|number| (number, batch(number))));
                }
                sleep(Duration::from_secs(2)).await;
            }
            is_over.set(true);
        };
        let lead = async |seed| {
            let (term, mut random) = (leader(server, seed, &NODES), fastrand::Rng::with_seed(seed));
            while !is_over.get() {
                let life = if random.bool() { 20_000 } else { random.u64(1..600) };
                let _ = timeout(Duration::from_millis(life), round::run(&term)).await;
            }
        };
        tokio::join!(agents, lead(2 * seed), lead(2 * seed + 1));
        for _ in 0..2 {
            round::run(&leader(server, 0, &NODES)).await.unwrap();
        }
        let expected = (1..=BATCHES).map(|number| 2 << (2 * number)).sum::<u64>();
        let counted = ["a.2027-01", "a.2027-02", "b.2027-02"].map(|name| reserved(server, name));
        assert_eq!(counted, [expected; 3], "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_node_is_counted_marked_and_not_counted_again_if_it_returns() {
    let server = ApiServer::default();
    let batch = || [(1, vec![entry("a", "2027-01-31", "w", 5)])];
    publish(&server, "gone", batch());
    round::run(&leader(&server, 0, &[])).await.unwrap();
    assert!(server.list(METERS, "").is_empty());
    publish(&server, "gone", batch());
    round::run(&leader(&server, 0, &["gone"])).await.unwrap();
    assert_eq!(
        (reserved(&server, "a.2027-01"), record(&server, "a.2027-01").gaps),
        (5, [31].into())
    );
    server.take_requests();
    round::run(&leader(&server, 0, &["gone"])).await.unwrap();
    assert!(server.take_requests().iter().all(|request| request.starts_with("GET")));
}

#[tokio::test(start_paused = true)]
async fn wrong_dates_count_today_and_wrong_names_and_meters_hold_nobody_up() {
    let server = ApiServer::default();
    let days = ["1970-01-01", "2999-01-01", "soon"].map(|day| entry("a", day, "w", 1));
    let names = ["", "../b", "-b"].map(|name| entry(name, TODAY, "w", 1));
    publish(&server, "n", [(1, days.into()), (2, names.into())]);
    server.put(METERS, &key("", "junk"), &json!({"spec": {"batches": 1}}));
    round::run(&leader(&server, 0, &["n"])).await.unwrap();
    assert_eq!((server.list(RECORDS, "").len(), reserved(&server, "a.2027-02")), (1, 3));
}

#[tokio::test(start_paused = true)]
async fn a_record_stays_bounded_by_merging_its_smallest_workloads() {
    let server = ApiServer::default();
    let job = |size: u64| entry("a", TODAY, &format!("job/{size}"), size);
    publish(&server, "n", [(1, (1..=300).map(job).collect())]);
    round::run(&leader(&server, 0, &["n"])).await.unwrap();
    let series = record(&server, "a.2027-02").series;
    assert_eq!((series.len(), reserved(&server, "a.2027-02")), (RecordSpec::MAX_SERIES, 45_150));
    assert_eq!((&*series[0].key.workload, series[0].days.sum().reserved), (OTHER, (1..=101).sum()));

    let of_model = |size: u64| {
        let mut entry = job(size);
        entry["model"] = json!(size.to_string());
        entry
    };
    publish(&server, "n", [(2, (1..=300).map(of_model).collect())]);
    round::run(&leader(&server, 0, &["n"])).await.unwrap();
    let count = record(&server, "a.2027-02").series.len();
    assert_eq!((count, reserved(&server, "a.2027-02")), (RecordSpec::MAX_SERIES, 90_300));
}

#[tokio::test(start_paused = true)]
async fn namespaces_that_exist_get_copies_and_thirteen_months_are_kept() {
    let server = ApiServer::default();
    let entries = [("a", TODAY), ("deleted", TODAY), ("a", "2026-01-01")];
    publish(&server, "n", [(1, entries.map(|(name, day)| entry(name, day, "w", 1)).into())]);
    let mut term = leader(&server, 0, &["n"]);
    let namespace: NamespaceFields =
        serde_json::from_value(json!({"metadata": {"creationTimestamp": "2026-02-01T09:00:00Z"}}))
            .unwrap();
    term.update(&key("", "a"), namespace);
    round::run(&term).await.unwrap();
    copies::update(&term).await.unwrap();
    let copies = server.list("gpuusagerecords", "");
    assert_eq!((copies.len(), &copies[0]["spec"]), (1, &json!(record(&server, "a.2027-02"))));
    server.take_requests();
    copies::update(&term).await.unwrap();
    assert!(server.take_requests().iter().all(|request| request.starts_with("GET")));

    let kept = || [RECORDS, "gpuusagerecords"].map(|kind| server.list(kind, "").len());
    for (now, expected) in [("2027-02-28", [3, 1]), ("2027-03-01", [2, 1]), ("2028-04-01", [0, 0])]
    {
        let now: Timestamp = format!("{now}T00:00:00Z").parse().unwrap();
        term.clock = Box::new(move || now);
        copies::update(&term).await.unwrap();
        assert_eq!(kept(), expected, "{now}");
    }
}
