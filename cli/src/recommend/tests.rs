use k8s_openapi::{api::core::v1::Event, jiff::SignedDuration};
use serde_json::json;

use super::*;
use crate::fixtures::{CREATED, PodBuilder, denial, pod};

fn running(name: &str, reserved: &str, figures: &str) -> PodBuilder {
    pod(name, reserved)
        .memory("WithinLimit", figures)
        .state(json!({"running": {"startedAt": CREATED}}))
}

/// An hour after the pods started.
fn advise(pods: Vec<PodBuilder>, events: &[Event]) -> Vec<Recommendation> {
    let now = CREATED.parse::<Timestamp>().unwrap() + SignedDuration::from_hours(1);
    let samples = pods.into_iter().flat_map(|pod| Sample::of(&pod.build(), now));
    advice::recommend(samples.collect(), events, 20)
}

#[test]
fn one_pods_figures_give_a_size() {
    use {Advice::*, Flag::*};
    for (figures, recommended, advice, flags) in [
        ("used=1Gi peak=5Gi", Some("6Gi"), Shrink, &[][..]),
        ("used=1Gi peak=13Gi", Some("16Gi"), Keep, &[]),
        ("used=1Gi peak=16Gi", Some("19712Mi"), Grow, &[]),
        ("used=14800Mi peak=14800Mi", None, Keep, &[Fills]),
        ("used=12588Mi peak=12688Mi", None, Keep, &[Fills]),
        ("used=12828Mi peak=12828Mi", None, Keep, &[Fills]),
        ("used=0 peak=0", None, Keep, &[Idle]),
        ("used=20Gi peak=20Gi limit=32Gi", Some("24Gi"), Grow, &[Borrows]),
        ("used=1Gi peak=1Gi denied=1", Some("19712Mi"), Grow, &[Starved]),
        ("used=1Gi peak=1Gi limit=2Gi denied=1", Some("16Gi"), Keep, &[Starved, Capped]),
        ("used=0 peak=20Gi killed=1", Some("24Gi"), Grow, &[Starved]),
    ] {
        let row = &advise(vec![running("a", "16Gi", figures)], &[])[0];
        let size = row.recommended_bytes.map(|size| size.to_string());
        assert_eq!(
            (size.as_deref(), row.advice, &row.flags[..]),
            (recommended, advice, flags),
            "{figures}"
        );
    }
}

#[test]
fn what_was_denied_counts_and_is_never_shrunk() {
    let denied = || running("old", "2Gi", "used=1Gi peak=1Gi denied=1").owner("Job", "j");
    let sized = advise(vec![denied()], &[denial("old", "4Gi"), denial("other", "9Gi")]);
    assert_eq!(sized[0].recommended_bytes, Some(Bytes::gib(6)));
    let newer = running("new", "16Gi", "used=1Gi peak=1Gi").owner("Job", "j");
    let newer = newer.set("metadata creationTimestamp", "2026-01-01T00:30:00Z");
    let row = &advise(vec![newer, denied()], &[])[0];
    assert_eq!((row.advice, row.frees_bytes), (Advice::Keep, Bytes::ZERO));
}

#[test]
fn finished_pods_count_towards_the_peak_and_free_nothing() {
    let finished = |name, peak: &str, phase| {
        let ended =
            json!({"exitCode": 0, "startedAt": CREATED, "finishedAt": "2026-01-01T00:01:30Z"});
        running(name, "8Gi", &format!("used=0 peak={peak}"))
            .set("status phase", phase)
            .state(json!({"terminated": ended}))
    };
    let of_set = |pod: PodBuilder| pod.owner("StatefulSet", "db");
    let pods = vec![
        of_set(running("a", "8Gi", "used=1Gi peak=1Gi")),
        of_set(running("b", "8Gi", "used=1Gi peak=2Gi")),
        of_set(finished("c", "5Gi", "Failed")),
        of_set(pod("d", "8Gi").queued("no room")),
        finished("e", "2560Mi", "Succeeded").owner("Job", "once"),
        finished("f", "2560Mi", "Failed"),
    ];
    let expected = "\
WORKLOAD        CONTAINER  PODS  OBSERVED  PEAK    RESERVED  RECOMMENDED  FREES    ADVICE
job/once        main       1     1m30s     2560Mi  8Gi       3Gi          5Gi/run  Shrink
pod/f           main       1     1m30s     2560Mi  8Gi       3Gi          5Gi/run  Shrink,Brief
statefulset/db  main       3     1h0m      5Gi     8Gi       6Gi          4Gi      Shrink

These sizes would free 4Gi of what running pods reserve.
Brief: its longest observed run is under ten minutes, so a longer run may reach a higher peak.
";
    assert_eq!(page(&advise(pods, &[]), false, false, true).draw(Default::default()), expected);
}

#[test]
fn a_record_speaks_for_deleted_pods_but_not_of_refusals_at_an_earlier_size() {
    let series = |workload: &str, day: u8, refused: Option<Bytes>| {
        let (peak, size) = (Bytes::gib(5), Bytes::gib(8));
        let sizing = json!({"peakBytes": peak, "reservedBytes": size, "limitBytes": size, "gpus": 1, "seconds": 900, "refusedBytes": refused});
        json!({"workload": workload, "container": "main", "model": "T4", "days": format!("{day}:1,1,0,0"), "sizing": sizing})
    };
    let starved = Some(Bytes::gib(5));
    let all = [
        series("job/gone", 9, None),
        series("job/starved", 9, starved),
        series("pod/a", 9, starved),
        series("job/old", 1, None),
        series("(other)", 9, None),
    ];
    let record = json!({"namespace": "team", "month": "2026-01", "round": 1, "series": all});
    let [first, last] = ["2026-01-05", "2026-01-31"].map(|day| day.parse().unwrap());
    let mut samples =
        Sample::stored(&serde_json::from_value(record).unwrap(), Period { first, last });
    samples
        .extend(Sample::of(&running("a", "16Gi", "used=1Gi peak=1Gi").build(), Timestamp::now()));
    let rows = advice::recommend(samples, &[], 20);
    let rows: Vec<_> = rows
        .iter()
        .map(|row| (&*row.workload, row.pods, row.recommended_bytes.unwrap().get() >> 30))
        .collect();
    assert_eq!(rows, [("job/gone", 0, 6), ("job/starved", 0, 12), ("pod/a", 1, 6)]);
}
