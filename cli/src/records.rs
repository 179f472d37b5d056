//! Reading the usage records of a period, with an administrator's rights or a tenant's.

use gpuquota_crds::accounting::{
    ClusterGpuUsageRecord, GpuUsageRecord, MONTH_LABEL, Month, NAMESPACE_LABEL, RecordSpec, day_of,
};
use gpuquota_daemon::{api::Collection, list::Pager};
use k8s_openapi::jiff::{SignedDuration, Timestamp, civil::Date, tz::TimeZone};
use kube::api::ListParams;
use serde::Deserialize;

use crate::cluster::{Cluster, Failure};

/// Whole days in UTC, both included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Period {
    pub first: Date,
    pub last: Date,
}

#[derive(Deserialize)]
struct Record {
    spec: RecordSpec,
}

/// A time ago such as `30d`, the start of a date in UTC, or RFC 3339.
pub(crate) fn time(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || {
        let length = humantime::parse_duration(text).ok().filter(|_| text != "0")?;
        Timestamp::now().checked_sub(SignedDuration::try_from(length).ok()?).ok()
    };
    // A date's own parser would take a time with no zone, and drop the time.
    let date = || Date::strptime("%Y-%m-%d", text).ok()?.to_zoned(TimeZone::UTC).ok();
    (text.parse().ok().or_else(|| Some(date()?.timestamp())).or_else(ago)).ok_or(
        "write a time ago such as 30d, a date such as 2027-01-31, or a time such as 2027-01-31T09:00:00Z",
    )
}

impl Period {
    /// Every day that has a moment from `since` on and before `until`.
    pub(crate) fn between(since: Timestamp, until: Timestamp) -> Option<Self> {
        let last_moment = until.checked_sub(SignedDuration::from_nanos(1)).ok()?;
        (since < until).then(|| Self { first: day_of(since), last: day_of(last_moment) })
    }

    /// Which days of this record's month are in it.
    pub(crate) fn days_of(self, record: &RecordSpec) -> impl Fn(i8) -> Option<Date> + use<> {
        let month = record.month.parse::<Month>().ok();
        move |number| month?.day(number).filter(|day| (self.first..=self.last).contains(day))
    }

    fn selector(self) -> String {
        let newest = Month::of(self.last.min(day_of(Timestamp::now())));
        let months = newest.kept().filter(|month| *month >= Month::of(self.first));
        let months: Vec<_> = months.map(|month| month.to_string()).collect();
        format!("{MONTH_LABEL} in ({})", months.join(","))
    }
}

/// Passes on each record of one namespace, or of all. Only one is held at a time.
pub(crate) async fn read(
    cluster: &Cluster,
    namespace: Option<&str>,
    period: Period,
    mut take: impl FnMut(RecordSpec),
) -> Result<(), Failure> {
    let of_namespace = namespace.map(|name| format!(",{NAMESPACE_LABEL}={name}"));
    let labels = period.selector() + &of_namespace.unwrap_or_default();
    // From the API server's cache. A list in pages would have it decode every record again.
    let params = ListParams::default().labels(&labels).match_any();
    let mut list = async |records: Collection| -> Result<(), Failure> {
        let mut pager = Pager::new(&records, params.clone());
        while let Some(Record { spec }) = cluster.ask(pager.next()).await? {
            take(spec);
        }
        Ok(())
    };
    match list(Collection::of::<ClusterGpuUsageRecord>(&cluster.client, None)).await {
        Err(failure) if failure.is_forbidden() && namespace.is_some() => {
            list(Collection::of::<GpuUsageRecord>(&cluster.client, namespace)).await
        }
        listed => listed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_has_every_day_that_it_touches() {
        let days = |since, until| {
            let period = Period::between(time(since).unwrap(), time(until).unwrap())?;
            Some(format!("{} {}", period.first, period.last))
        };
        assert_eq!(days("2026-12-01", "2027-01-01").unwrap(), "2026-12-01 2026-12-31");
        assert_eq!(
            days("2026-12-01T00:30:00+01:00", "2027-01-01T00:00:01Z").unwrap(),
            "2026-11-30 2027-01-01"
        );
        assert_eq!([days("2027-01-01", "2027-01-01"), days("1d", "30d")], [None, None]);
        for text in
            ["", "30", "-1d", "2027-02-30", "2027-01-01T09:00", "01/02/2027", "99999y", "\n"]
        {
            assert!(time(text).is_err(), "{text}");
        }
    }
}
