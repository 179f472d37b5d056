//! When a pod that leaves its GPUs unused is warned, and when it is evicted. Pure.

use std::time::Duration;

use gpuquota_crds::node::ContainerReport;
use gpuquota_quota::Quota;
use k8s_openapi::jiff::Timestamp;

const LONGEST_NOTICE: Duration = Duration::from_hours(1);

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    Wait,
    /// It will be evicted after this much longer.
    Warn(Duration),
    Evict,
}

/// `None` unless every container is known to be idle.
pub(crate) fn idle_since(reports: &[ContainerReport]) -> Option<Timestamp> {
    let times = reports.iter().map(|report| report.idle_since.as_ref().map(|time| time.0));
    times.collect::<Option<Vec<_>>>()?.into_iter().max()
}

/// The shortest timeout holds. A quota in `Audit` mode is heard only where no other has one.
pub(crate) fn strictest<'a>(
    quotas: impl Iterator<Item = &'a Quota>,
) -> Option<(&'a Quota, Duration)> {
    let timeouts = quotas.filter_map(|quota| Some((quota, quota.idle_timeout?)));
    timeouts.min_by_key(|(quota, timeout)| (quota.audit, *timeout))
}

/// A warning always has its full notice, even under a new quota or a new leader.
pub(crate) fn step(idle: Duration, timeout: Duration, since_warning: Option<Duration>) -> Step {
    let notice = (timeout / 4).min(LONGEST_NOTICE);
    match since_warning {
        None if idle >= timeout - notice => Step::Warn(notice),
        Some(waited) if waited >= notice && idle >= timeout => Step::Evict,
        _ => Step::Wait,
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    #[test]
    fn a_warning_comes_first_however_long_the_pod_has_been_idle() {
        let hours = Duration::from_hours;
        for (idle, warned, expected) in [
            (6, None, Step::Wait),
            (7, None, Step::Warn(hours(1))),
            (99, None, Step::Warn(hours(1))),
            (99, Some(0), Step::Wait),
            (7, Some(5), Step::Wait),
            (8, Some(1), Step::Evict),
        ] {
            assert_eq!(
                step(hours(idle), hours(8), warned.map(hours)),
                expected,
                "{idle} {warned:?}"
            );
        }
    }

    #[test]
    fn a_pod_is_idle_since_its_last_container_became_so() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let report = |second: Option<i64>| ContainerReport {
            idle_since: second.map(at).map(Time),
            ..ContainerReport::default()
        };
        assert_eq!(idle_since(&[Some(5), Some(9)].map(report)), Some(at(9)));
        assert_eq!([idle_since(&[Some(5), None].map(report)), idle_since(&[])], [None, None]);
    }
}
