use gpuquota_crds::accounting::RecordSpec;
use serde_json::json;

use super::{
    rows::{Dimension::*, Report},
    *,
};

/// One GiB-hour in MiB-seconds.
const UNIT: u64 = 1024 * 3600;

/// A workload, its quotas, and each day's figures in GiB-hours.
type Series<'a> = (&'a str, &'a [&'a str], &'a [(i8, [u64; 4])]);

fn record(namespace: &str, gaps: &[i8], series: &[Series]) -> RecordSpec {
    let series = series.iter().map(|(workload, quotas, days)| {
        let day = |(day, figures): &(i8, [u64; 4])| {
            format!("{day}:{}", figures.map(|hours| (hours * UNIT).to_string()).join(","))
        };
        json!({
            "workload": workload, "container": "main", "model": "T4", "quotas": quotas,
            "days": days.iter().map(day).collect::<Vec<_>>().join(" "),
            "sizing": {"peakBytes": 0, "reservedBytes": 0, "limitBytes": 0, "gpus": 1, "seconds": 0},
        })
    });
    let series: Vec<_> = series.collect();
    let spec = json!({"namespace": namespace, "month": "2027-01", "round": 1, "gaps": gaps, "series": series});
    serde_json::from_value(spec).unwrap()
}

fn report(by: &[Dimension], records: Vec<RecordSpec>) -> Report {
    let [first, last] = ["2027-01-02", "2027-01-03"].map(|day| day.parse().unwrap());
    let mut tally = Tally::new(by, Period { first, last });
    records.into_iter().for_each(|record| tally.add(record));
    tally.finish()
}

fn two_teams() -> Vec<RecordSpec> {
    let web = [(1, [99, 9, 0, 0]), (2, [10, 4, 2, 0]), (3, [10, 1, 0, 5])];
    vec![
        record(
            "a",
            &[1, 3],
            &[("deployment/web", &["vision", "a/all"], &web), ("job/old", &[], &web[..1])],
        ),
        record("b", &[], &[("deployment/web", &[], &[(3, [2, 3, 0, 0])])]),
    ]
}

#[test]
fn usage_is_in_each_of_its_quotas_and_in_the_total_once() {
    let drawn = view::page(&report(&[Quota], two_teams()), true).draw(Default::default());
    let expected = "\
QUOTA   RESERVED  USED  LENT  WASTED  UNMEASURED  GAPS
(none)  2.00      3.00  0     0       0           0
a/all   20.00     5.00  2.00  12.00   5.00        1
vision  20.00     5.00  2.00  12.00   5.00        1
TOTAL   22.00     8.00  2.00  12.00   5.00        1

In GiB-hours, from 2027-01-02 to 2027-01-03 inclusive, in UTC.
A pod under several quotas";
    assert!(drawn.starts_with(expected) && drawn.ends_with(": 2027-01-03.\n"), "{drawn}");
}

/// Scripts read these names.
#[test]
fn documents_have_these_fields_and_figures_of_any_size() {
    let rows = report(&[Workload, Model, Workload], two_teams()).rows;
    let hour = UNIT << 20;
    let expected = json!({
        "namespace": "a", "model": "T4", "workload": "deployment/web", "firstDay": "2027-01-02",
        "lastDay": "2027-01-03", "reservedByteSeconds": 20 * hour, "usedByteSeconds": 5 * hour,
        "lentByteSeconds": 2 * hour, "wastedByteSeconds": 12 * hour,
        "unmeasuredByteSeconds": 5 * hour, "gapDays": ["2027-01-03"],
    });
    assert_eq!((rows.len(), json!(rows[0])), (2, expected));
    let huge = report(&[Model], vec![record("a", &[], &[("w", &[], &[(2, [1 << 30, 0, 0, 0])])])]);
    for format in [output::Format::Json, output::Format::Yaml] {
        let text = Output { format: Some(format) }.render("R", &huge.rows, |_| unreachable!());
        assert!(text.unwrap().contains(&(u128::from(hour) << 30).to_string()));
    }
}

#[test]
fn no_name_becomes_a_formula() {
    for (name, cell) in [
        ("job/a", "job/a"),
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        ("@A1", "'@A1"),
        ("\t=1", "' =1"),
        ("\r=1", "'\u{fffd}=1"),
        ("＝1", "'＝1"),
        ("a;=1", "a\u{fffd}=1"),
        ("a\",=1", "\"a\"\",=1\""),
    ] {
        let report =
            report(&[Workload], vec![record("a", &[], &[(name, &[], &[(2, [2, 1, 0, 0])])])]);
        let figures = "2.000000,1.000000,0.000000,1.000000,0.000000,2027-01-02,2027-01-03,";
        assert_eq!(view::csv(&report, false).unwrap(), format!("a,{cell},{figures}\n"));
    }
}
