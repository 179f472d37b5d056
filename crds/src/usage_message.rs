//! The message of a pod's `gpuquota.io/Memory` condition: `key=value` pairs for each container.

use gpuquota_placement::short_id;
use gpuquota_size::Bytes;

use crate::node::ContainerReport;

/// Never worth a write of their own. A container keeps its GPUs, and 0.2.0 did not name them.
const INCIDENTAL: [&str; 3] = ["allocations", "deallocations", "gpus"];
const SEPARATOR: &str = "; ";

/// One container's part of the message. Measured sizes are rounded up to whole MiB.
///
/// A report has only the last denial, so the largest is carried over from the `earlier` message.
fn line(report: &ContainerReport, earlier: &str) -> String {
    let asked = value(earlier, &report.container, "asked").and_then(|size| size.parse().ok());
    let lent = report.granted_bytes.saturating_sub(report.reserved_bytes);
    let gpus: Vec<_> = report.gpus.iter().map(|id| short_id(id)).collect();
    // Shown only when there is something to show.
    let rare = [
        (lent > Bytes::ZERO).then(|| format!(" lent={lent}")),
        report
            .excess
            .map(|over| format!(" excess={} needs={}", over.bytes, over.covering_limit_bytes)),
        (report.last_denial.filter(|denial| denial.context))
            .map(|denial| format!(" denied-context={}", denial.asked_bytes)),
        report
            .last_denial
            .map(|denial| format!(" asked={}", denial.asked_bytes.max(asked.unwrap_or_default()))),
        (report.stops > 0).then(|| format!(" killed={}", report.stops)),
        report.waiting_cause.map(|cause| format!(" waiting={cause}")),
        report.gpu_fault.as_ref().map(|_| " gpu=faulty".into()),
        report.idle_since.as_ref().map(|since| format!(" idle-since={}", since.0)),
        report.activity_unknown.then(|| " activity=unknown".into()),
        (!gpus.is_empty()).then(|| format!(" gpus={}", gpus.join(","))),
    ];
    format!(
        "container={} used={} peak={} reserved={} limit={} overhead={} host={} \
         allocations={} deallocations={} denied={}{}",
        report.container,
        report.used_bytes.ceil_mib(),
        report.peak_bytes.ceil_mib(),
        report.reserved_bytes,
        report.limit_bytes,
        report.overhead_bytes.ceil_mib(),
        report.host_bytes.ceil_mib(),
        report.allocations,
        report.deallocations,
        report.denied,
        rare.into_iter().flatten().collect::<String>(),
    )
}

pub fn message(reports: &[ContainerReport], earlier: &str) -> String {
    reports.iter().map(|report| line(report, earlier)).collect::<Vec<_>>().join(SEPARATOR)
}

/// The message once its containers hold nothing. What says how they ran is kept.
pub fn emptied(message: &str) -> String {
    let pair = |(key, value)| match key {
        "used" | "overhead" | "host" => Some(format!("{key}=0")),
        "lent" | "excess" | "needs" | "idle-since" | "activity" => None,
        _ => Some(format!("{key}={value}")),
    };
    let line = |line| pairs(line).filter_map(pair).collect::<Vec<_>>().join(" ");
    let holds = |line| pairs(line).any(|(key, value)| key == "used" && value != "0");
    let lines = message.split(SEPARATOR).map(|old| if holds(old) { line(old) } else { old.into() });
    lines.collect::<Vec<_>>().join(SEPARATOR)
}

/// The value that `message` gives `key` for one container.
pub fn value<'a>(message: &'a str, container: &str, key: &str) -> Option<&'a str> {
    let find = |line: &'a str, key| pairs(line).find(|pair| pair.0 == key).map(|pair| pair.1);
    find(message.split(SEPARATOR).find(|line| find(line, "container") == Some(container))?, key)
}

/// Whether `message` has this report's figures.
pub fn shows(message: &str, report: &ContainerReport) -> bool {
    let figures = |line| pairs(line).filter(|(key, _)| !INCIDENTAL.contains(key));
    let wanted = line(report, message);
    message.split(SEPARATOR).any(|line| figures(line).eq(figures(&wanted)))
}

/// Whether `message` says that one of the container's GPUs is faulty.
pub fn shows_fault(message: &str, container: &str) -> bool {
    value(message, container, "gpu").is_some()
}

fn pairs(line: &str) -> impl Iterator<Item = (&str, &str)> {
    line.split(' ').filter_map(|pair| pair.split_once('='))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::Denial;

    fn report(container: &str) -> ContainerReport {
        ContainerReport {
            container: container.into(),
            used_bytes: Bytes::new(Bytes::mib(3200).get() - 1),
            peak_bytes: Bytes::gib(4),
            reserved_bytes: Bytes::gib(8),
            limit_bytes: Bytes::gib(8),
            overhead_bytes: Bytes::mib(400),
            allocations: 120,
            deallocations: 80,
            ..ContainerReport::default()
        }
    }

    #[test]
    fn the_line_has_the_documented_form() {
        assert_eq!(
            line(&report("main"), ""),
            "container=main used=3200Mi peak=4Gi reserved=8Gi limit=8Gi overhead=400Mi host=0 \
             allocations=120 deallocations=80 denied=0"
        );
    }

    #[test]
    fn the_largest_denial_outlasts_smaller_ones() {
        let denied = |gib| {
            let (asked_bytes, limit_bytes) = (Bytes::gib(gib), Bytes::gib(8));
            let last_denial = Some(Denial { asked_bytes, limit_bytes, context: false });
            ContainerReport { last_denial, ..report("a") }
        };
        let last =
            [1, 9, 1].into_iter().fold(String::new(), |old, gib| message(&[denied(gib)], &old));
        assert_eq!(value(&last, "a", "asked"), Some("9Gi"));
        assert!(shows(&last, &denied(1)) && !shows(&last, &denied(10)));
    }

    #[test]
    fn only_counters_may_differ_in_a_message_that_shows_a_report() {
        let message = message(&[ContainerReport { denied: 3, ..report("a") }, report("b")], "");
        assert_eq!(value(&message, "a", "denied"), Some("3"));
        assert!(shows(&message, &ContainerReport { allocations: 999, ..report("b") }));
        assert!(!shows(&message, &report("a")));
        assert!(!shows(&message, &report("c")));
    }
}
