//! What is out of date in a pod's status. Pure.

use gpuquota_crds::{
    cause::{Cause, Tag},
    condition::NewCondition,
    names::{ADMITTED_CONDITION, AGENT_UNREACHABLE, ENFORCED_CONDITION, MEMORY_CONDITION},
    node::{ContainerReport, Enforcement, Excess, Stop, StopCause},
    usage_message,
};
use gpuquota_quota::{Pod, Stage, Verdict, Wait};
use gpuquota_size::Bytes;
use k8s_openapi::{
    api::core::v1::PodCondition, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp,
};
use kube::runtime::events::{Event, EventType};

use crate::{pod::GpuPod, queue::Priority};

/// The API server refuses a longer note.
const MAX_NOTE: usize = 1024;
const WAITING: &str = "WaitingForGpuMemory";
const MEMORY_REASONS: [&str; 6] =
    [WAITING, "OverLimit", "Reclaimed", "AboveLoweredLimit", "AllocationDenied", "WithinLimit"];

pub(crate) struct Update {
    pub conditions: Vec<NewCondition>,
    pub events: Vec<Event>,
    pub priority: Priority,
    /// False when the pod enters the queue or leaves it, which happens once.
    pub budgeted: bool,
}

/// `None` where the status needs no write.
pub(crate) fn update(
    pod: &GpuPod,
    verdict: Option<&Verdict>,
    reports: &[ContainerReport],
    agent_is_silent: bool,
) -> Option<Update> {
    let mut update = Update {
        conditions: Vec::new(),
        events: Vec::new(),
        priority: Priority::Routine,
        budgeted: true,
    };
    if let Some(verdict) = verdict {
        update.admission(pod, verdict);
    }
    if agent_is_silent {
        update.silence(pod);
    } else {
        if !reports.is_empty() {
            update.memory(pod, reports);
        }
        update.enforcement(pod, reports);
    }
    if reports.is_empty() && matches!(pod.standing.stage, Stage::Ended | Stage::Succeeded) {
        update.unreported_end(pod);
    }
    if !update.events.is_empty() {
        update.priority = Priority::Urgent;
    }
    (!update.conditions.is_empty()).then_some(update)
}

pub(crate) fn dated(condition: NewCondition, pod: &GpuPod, now: Timestamp) -> PodCondition {
    let unchanged = pod.condition(condition.kind).filter(|old| old.status == condition.status());
    let since = unchanged.and_then(|old| old.last_transition_time.clone());
    PodCondition {
        type_: condition.kind.into(),
        status: condition.status().into(),
        reason: Some(condition.reason.into()),
        message: Some(condition.message),
        observed_generation: pod.generation,
        last_transition_time: since.or(Some(Time(now))),
        last_probe_time: None,
    }
}

/// The `Admitted` condition. A queued pod's message ends with its cause.
fn admitted_condition(verdict: &Verdict) -> NewCondition {
    let (admitted, reason, message) = match verdict {
        Verdict::Admitted { has_quota: true, message, .. } => {
            (true, "WithinQuota", message.clone())
        }
        Verdict::Admitted { message, .. } => (true, "NoQuota", message.clone()),
        Verdict::Queued { cause, message } => {
            let tag = match cause {
                Wait::OtherGate => None,
                Wait::ExceedsQuota => Some(Cause::ExceedsQuota.tag()),
                Wait::QuotaFull => Some(Cause::QuotaFull.tag()),
                Wait::CohortFull => Some(Cause::CohortFull.tag()),
                Wait::GangIncomplete => Some(Cause::GangIncomplete.tag()),
                Wait::AwaitsGpus => Some(Cause::AwaitsGpus.tag()),
                Wait::BehindPod(name) => {
                    Some(Tag { cause: Cause::BehindPod, subject: name.as_deref() })
                }
            };
            (false, "Queued", tag.map_or_else(|| message.clone(), |tag| format!("{message} {tag}")))
        }
    };
    NewCondition::new(ADMITTED_CONDITION, admitted, reason, message)
}

fn same_reason(pod: &GpuPod, condition: &NewCondition) -> bool {
    pod.condition(condition.kind).is_some_and(|old| old.reason.as_deref() == Some(condition.reason))
}

fn message<'a>(pod: &'a GpuPod, kind: &str) -> &'a str {
    pod.condition(kind).and_then(|old| old.message.as_deref()).unwrap_or_default()
}

impl Update {
    fn admission(&mut self, pod: &GpuPod, verdict: &Verdict) {
        let condition = admitted_condition(verdict);
        let admitted = condition.holds == Some(true);
        let was = pod.condition(ADMITTED_CONDITION).map(|old| old.status == "True");
        // A verdict runs ahead of the pod while its gate is being removed, and can lag behind it.
        let applies =
            if admitted { pod.standing.stage == Stage::Admitted } else { pod.is_queued() };
        if !applies
            || was == Some(true) && admitted
            || message(pod, ADMITTED_CONDITION) == condition.message && !admitted
        {
            return;
        }
        if was != Some(admitted) {
            self.budgeted = false;
            self.event(EventType::Normal, condition.reason, "Admit", &condition.message);
            if let Verdict::Admitted { audit, .. } = verdict
                && !audit.is_empty()
            {
                self.event(EventType::Warning, "GpuQuotaAudit", "Admit", &audit.join("; "));
            }
        }
        self.conditions.push(condition);
    }

    fn memory(&mut self, pod: &GpuPod, reports: &[ContainerReport]) {
        let any = |test: fn(&ContainerReport) -> bool| reports.iter().any(test);
        let (holds, reason) = if any(|report| report.waiting.is_some()) {
            (false, WAITING)
        } else if any(|report| {
            report.used_bytes > report.granted_bytes.max(report.limit_bytes)
                || was_stopped(report, StopCause::OverLimit)
        }) {
            (false, "OverLimit")
        } else if any(|report| was_stopped(report, StopCause::Reclaimed)) {
            (false, "Reclaimed")
        } else if any(|report| report.used_bytes > report.limit_bytes) {
            (false, "AboveLoweredLimit")
        } else if any(|report| report.denied > 0) {
            (false, "AllocationDenied")
        } else {
            (true, "WithinLimit")
        };
        let old = message(pod, MEMORY_CONDITION);
        let condition = NewCondition::new(
            MEMORY_CONDITION,
            holds,
            reason,
            usage_message::message(reports, old),
        );
        let same_reason = same_reason(pod, &condition);
        if same_reason && reports.iter().all(|report| usage_message::shows(old, report)) {
            return;
        }
        for report in reports {
            self.announce(pod, report, !same_reason);
        }
        self.conditions.push(condition);
    }

    /// A pod that has ended holds nothing, even where its agent lost track of it and never said so.
    fn unreported_end(&mut self, pod: &GpuPod) {
        let Some(old) = pod.condition(MEMORY_CONDITION) else { return };
        let reason =
            MEMORY_REASONS.into_iter().find(|reason| old.reason.as_deref() == Some(reason));
        let emptied = usage_message::emptied(message(pod, MEMORY_CONDITION));
        if let Some(reason) = reason.filter(|_| emptied != message(pod, MEMORY_CONDITION)) {
            self.conditions.push(NewCondition::new(
                MEMORY_CONDITION,
                old.status == "True",
                reason,
                emptied,
            ));
        }
    }

    /// Events for what the report has, and the pod's condition does not yet.
    ///
    /// Those of one action become one, with a count and the first one's note. So an action has no
    /// size in it, unless the note is advice that the new size replaces.
    fn announce(&mut self, pod: &GpuPod, report: &ContainerReport, is_new_reason: bool) {
        let old = message(pod, MEMORY_CONDITION);
        let container = &report.container;
        let known = |key| {
            usage_message::value(old, container, key)
                .and_then(|count| count.parse().ok())
                .unwrap_or(0)
        };
        if let Some(Stop { cause, used_bytes: used, limit_bytes: allowed }) =
            report.last_stop.filter(|_| report.stops > known("killed"))
        {
            let (reason, note) = match cause {
                StopCause::OverLimit => (
                    "GpuMemoryLimitExceeded",
                    format!(
                        "killed container {container}, or a sidecar or debug container that counts in it, for using {used} on one GPU: {}",
                        allowance(report, allowed)
                    ),
                ),
                StopCause::Reclaimed => (
                    "GpuMemoryReclaimed",
                    format!(
                        "killed container {container}, since another container needs the GPU memory that it held above its reservation: used={used} reserved={allowed}"
                    ),
                ),
                StopCause::Unknown => (
                    "GpuContainerKilled",
                    format!(
                        "killed container {container} for a cause that only a newer release knows: used={used} limit={allowed}"
                    ),
                ),
            };
            self.event(EventType::Warning, reason, &format!("Kill {container}"), &note);
        }
        if let Some(denial) = report.last_denial.filter(|_| report.denied > known("denied")) {
            let (asked, bound) = (denial.asked_bytes, allowance(report, denial.limit_bytes));
            // `kubectl describe` prints events, but not the messages of conditions.
            let (action, purpose) = match denial.context {
                true => (
                    "Make a context",
                    ", which is what a CUDA context takes on this GPU, in each process",
                ),
                false => ("Allocate", ""),
            };
            let note = format!(
                "container {container} was denied {asked} of GPU memory{purpose}: {bound} \
                     (used={} peak={} reserved={})",
                report.used_bytes, report.peak_bytes, report.reserved_bytes,
            );
            let action = format!("{action} in {container}");
            self.event(EventType::Warning, "GpuMemoryDenied", &action, &note);
        }
        let advised =
            usage_message::value(old, container, "needs").and_then(|size| size.parse().ok());
        if let Some(Excess { bytes, covering_limit_bytes: needs }) =
            report.excess.filter(|excess| Some(excess.covering_limit_bytes) > advised)
        {
            let note = format!(
                "container {container} holds {bytes} of GPU memory above the {} that it may allocate. \
                 Its allocations are refused, and it is killed if another container on its GPU needs \
                 that memory. A limit of {needs} would cover it",
                report.granted_bytes,
            );
            self.event(
                EventType::Warning,
                "GpuMemoryExcess",
                &format!("Cover {needs} in {container}"),
                &note,
            );
        }
        match (&report.gpu_fault, usage_message::shows_fault(old, container)) {
            (Some(fault), false) => {
                let note = format!("a GPU of container {container} is faulty: {fault}");
                self.event(
                    EventType::Warning,
                    "GpuUnhealthy",
                    &format!("Watch {container}"),
                    &note,
                );
            }
            (None, true) if pod.standing.stage == Stage::Admitted => {
                let note = format!("the GPUs of container {container} are healthy again");
                self.event(EventType::Normal, "GpuRecovered", &format!("Watch {container}"), &note);
            }
            _ => {}
        }
        let cause = report.waiting_cause.map(|cause| cause.to_string());
        let is_new_cause = cause.as_deref() != usage_message::value(old, container, "waiting");
        if let Some(why) = report.waiting.as_ref().filter(|_| is_new_reason || is_new_cause) {
            let note = format!("container {container} waits: {why}");
            let after = cause.map(|cause| format!(" after {cause}")).unwrap_or_default();
            self.event(EventType::Warning, WAITING, &format!("Start {container}{after}"), &note);
        }
    }

    fn enforcement(&mut self, pod: &GpuPod, reports: &[ContainerReport]) {
        let mut lines: Vec<_> = reports.iter().map(explain).collect();
        let mut weakest = reports.iter().map(|report| report.enforcement).min();
        if !pod.is_labelled() {
            lines.insert(0, "the pod was created without gpuquota's webhook; recreate it".into());
            weakest = Some(Enforcement::NotManaged);
        }
        let fault = reports.iter().find_map(|report| Some((report, setup_fault(report)?)));
        let (holds, reason) = match weakest {
            None => return,
            Some(Enforcement::NotManaged) => (Some(false), "NotManaged"),
            Some(Enforcement::ReportOnly) => (Some(false), "ReportOnly"),
            _ if let Some((_, (reason, _))) = fault => (Some(false), reason),
            Some(Enforcement::WatchdogOnly) => (Some(false), "WatchdogOnly"),
            Some(Enforcement::Limiter) => (Some(true), "Limiter"),
            Some(Enforcement::Kernel) => (Some(true), "Kernel"),
            Some(Enforcement::Driver) => (Some(true), "Driver"),
            Some(Enforcement::NoGpuUseYet) => (None, "NoGpuUseYet"),
            Some(Enforcement::Unknown) => (None, "UnknownLayer"),
        };
        let condition = NewCondition::new(ENFORCED_CONDITION, holds, reason, lines.join("; "));
        if !same_reason(pod, &condition) || message(pod, ENFORCED_CONDITION) != condition.message {
            if let Some((report, (reason, text))) =
                fault.filter(|(_, (_, text))| !message(pod, ENFORCED_CONDITION).contains(text))
            {
                let (action, note) = (
                    format!("Inspect {}", report.container),
                    format!("container {} {text}", report.container),
                );
                self.event(EventType::Warning, reason, &action, &note);
            }
            self.conditions.push(condition);
        }
    }

    fn silence(&mut self, pod: &GpuPod) {
        let message = "its node's agent is not reporting: the limiter and cgroup limits still hold, \
                       but usage is not updated, the watchdog is off and no GPU container can start";
        let condition = NewCondition::new(ENFORCED_CONDITION, None, AGENT_UNREACHABLE, message);
        if pod.standing.stage == Stage::Admitted && !same_reason(pod, &condition) {
            self.event(EventType::Warning, AGENT_UNREACHABLE, "Watch the agent", message);
            self.conditions.push(condition);
        }
    }

    fn event(&mut self, type_: EventType, reason: &str, action: &str, note: &str) {
        let note = Some(note[..note.floor_char_boundary(MAX_NOTE)].into());
        self.events.push(Event {
            type_,
            reason: reason.into(),
            action: action.into(),
            note,
            secondary: None,
        });
    }
}

fn was_stopped(report: &ContainerReport, cause: StopCause) -> bool {
    report.last_stop.is_some_and(|stop| stop.cause == cause)
}

/// What a container could hold on the GPU of a denial or a kill, where it had been `granted` this.
fn allowance(report: &ContainerReport, granted: Bytes) -> String {
    let gpus = report.gpus.len().max(1) as u64;
    let limit = Bytes::new(report.limit_bytes.get() / gpus);
    let each = if gpus > 1 { " on each GPU" } else { "" };
    match granted {
        Bytes::ZERO => "it has been granted nothing on that GPU".into(),
        _ if granted < limit => {
            format!("its limit is {limit}{each}, of which it had been granted {granted}")
        }
        _ => format!("its limit is {granted}{each}"),
    }
}

/// Its reason and its text.
fn setup_fault(report: &ContainerReport) -> Option<(&'static str, &'static str)> {
    match report.setup_fault? {
        Cause::GpuNotVisible => Some((
            "GpuNotVisible",
            "was given a GPU, but the container runtime did not make it visible in the container",
        )),
        // The kernel or the driver refuses what the limiter would have.
        _ if matches!(report.enforcement, Enforcement::Kernel | Enforcement::Driver) => None,
        Cause::LimiterNotLoaded => Some((
            "LimiterNotLoaded",
            "cannot load the limiter, so above its limit it is killed instead of getting an out-of-memory error",
        )),
        _ => None,
    }
}

fn explain(report: &ContainerReport) -> String {
    const UNHELD: &str = "uses a GPU without the limiter, as static and musl programs do";
    let layers: Vec<_> =
        report.layers.iter().map(|layer| format!("{layer:?}").to_lowercase()).collect();
    let evidence = match report.enforcement {
        _ if let Some((_, text)) = setup_fault(report) => text.into(),
        Enforcement::NoGpuUseYet => "has not used a GPU yet".into(),
        Enforcement::Unknown => "its agent reports a layer that only a newer release knows".into(),
        Enforcement::ReportOnly => "started on a node that is set to report only".into(),
        Enforcement::NotManaged => {
            format!("{UNHELD}, and the watchdog is off or cannot measure it")
        }
        Enforcement::WatchdogOnly => {
            format!("{UNHELD}, so it is killed if it stays above its grant")
        }
        _ => format!("limit enforced by {}", layers.join(", ")),
    };
    format!("{}: {evidence}", report.container)
}

#[cfg(test)]
mod tests {
    use gpuquota_crds::node::Denial;

    use super::*;
    use crate::fixtures::{NOW, admitted, gated};

    fn update(pod: &GpuPod, verdict: Option<&Verdict>, all: &[ContainerReport]) -> Option<Update> {
        super::update(pod, verdict, all, false)
    }

    fn report(used: u64) -> ContainerReport {
        ContainerReport {
            container: "main".into(),
            enforcement: Enforcement::Limiter,
            limit_bytes: Bytes::gib(4),
            used_bytes: Bytes::gib(used),
            ..ContainerReport::default()
        }
    }

    fn written(mut pod: GpuPod, verdict: Option<&Verdict>, reports: &[ContainerReport]) -> GpuPod {
        let conditions = update(&pod, verdict, reports).unwrap().conditions;
        pod.conditions =
            conditions.into_iter().map(|condition| dated(condition, &pod, NOW)).collect();
        pod
    }

    fn verdict(admitted: bool, message: &str) -> Verdict {
        let message = message.into();
        match admitted {
            true => Verdict::Admitted { has_quota: true, message, audit: Vec::new() },
            false => Verdict::Queued { cause: Wait::QuotaFull, message },
        }
    }

    #[test]
    fn counters_alone_cause_no_write_and_usage_a_routine_one() {
        let pod = written(admitted("a", 4), None, &[report(1)]);
        assert!(update(&pod, None, &[ContainerReport { allocations: 9, ..report(1) }]).is_none());
        assert_eq!(update(&pod, None, &[report(2)]).unwrap().priority, Priority::Routine);
    }

    #[test]
    fn use_above_a_limit_that_was_lowered_is_not_within_it() {
        let lowered = [ContainerReport { granted_bytes: Bytes::gib(9), ..report(9) }];
        let condition = &update(&admitted("a", 4), None, &lowered).unwrap().conditions[0];
        assert_eq!((condition.holds, condition.reason), (Some(false), "AboveLoweredLimit"));
    }

    #[test]
    fn a_pod_that_ends_with_no_last_report_holds_nothing_and_keeps_its_peak() {
        let mut pod = written(
            admitted("a", 4),
            None,
            &[ContainerReport { peak_bytes: Bytes::gib(2), ..report(1) }],
        );
        assert!(update(&pod, None, &[]).is_none());
        pod.standing.stage = Stage::Ended;
        let pod = written(pod, None, &[]);
        assert!(message(&pod, MEMORY_CONDITION).starts_with("container=main used=0 peak=2Gi "));
        assert!(update(&pod, None, &[]).is_none());
    }

    #[test]
    fn a_denial_goes_first_and_is_announced_once() {
        let last_denial =
            Some(Denial { asked_bytes: Bytes::gib(6), limit_bytes: Bytes::gib(4), context: false });
        let denied = |used| [ContainerReport { denied: 1, last_denial, ..report(used) }];
        let first = update(&admitted("a", 4), None, &denied(1)).unwrap();
        assert_eq!(
            (first.priority, first.conditions[0].reason),
            (Priority::Urgent, "AllocationDenied")
        );
        let note = "container main was denied 6Gi of GPU memory: its limit is 4Gi (used=1Gi ";
        assert!(first.events[0].note.as_ref().unwrap().starts_with(note));

        let pod = written(admitted("a", 4), None, &denied(1));
        assert!(update(&pod, None, &denied(2)).unwrap().events.is_empty());
    }

    #[test]
    fn a_borrowers_events_tell_its_grant_from_its_limit() {
        let (used_bytes, limit_bytes) = (Bytes::gib(6), Bytes::gib(4));
        let borrower = ContainerReport {
            gpus: vec!["a".into(), "b".into()],
            limit_bytes: Bytes::gib(24),
            denied: 1,
            last_denial: Some(Denial { asked_bytes: used_bytes, limit_bytes, context: false }),
            stops: 1,
            last_stop: Some(Stop { cause: StopCause::OverLimit, used_bytes, limit_bytes }),
            ..report(1)
        };
        let events = update(&admitted("a", 4), None, &[borrower]).unwrap().events;
        let notes: Vec<_> = events.iter().filter_map(|event| event.note.as_deref()).collect();
        let bound = "its limit is 12Gi on each GPU, of which it had been granted 4Gi";
        assert!(notes.len() == 2 && notes.iter().all(|note| note.contains(bound)), "{notes:?}");
        assert_eq!(allowance(&report(1), Bytes::ZERO), "it has been granted nothing on that GPU");
    }

    #[test]
    fn excess_is_announced_when_it_appears_and_when_it_outgrows_the_advice() {
        let over = |mib, needs| {
            let excess =
                Some(Excess { bytes: Bytes::mib(mib), covering_limit_bytes: Bytes::gib(needs) });
            [ContainerReport { excess, granted_bytes: Bytes::gib(4), ..report(5) }]
        };
        let first = update(&admitted("a", 4), None, &over(1000, 5)).unwrap();
        assert!(first.conditions[0].message.ends_with(" excess=1000Mi needs=5Gi"));
        let note = first.events[0].note.as_ref().unwrap();
        assert!(
            note.contains("1000Mi of GPU memory above the 4Gi") && note.contains("limit of 5Gi")
        );

        let pod = written(admitted("a", 4), None, &over(1000, 5));
        let events = |reports: [_; 1]| update(&pod, None, &reports).unwrap().events.len();
        assert_eq!([events(over(1010, 5)), events(over(2000, 6))], [0, 1]);
    }

    #[test]
    fn a_container_that_waits_for_something_else_gets_an_event_of_its_own() {
        let waits = |cause: Cause, used| {
            let waiting = Some(format!("for {cause}"));
            [ContainerReport { waiting, waiting_cause: Some(cause), ..report(used) }]
        };
        let busy = |used| waits(Cause::GpuMemoryBusy, used);
        let first = update(&admitted("a", 4), None, &busy(0)).unwrap().events;
        let pod = written(admitted("a", 4), None, &busy(0));
        assert!(update(&pod, None, &busy(1)).unwrap().events.is_empty());
        let second = update(&pod, None, &waits(Cause::Cordoned, 0)).unwrap().events;
        assert_eq!(second[0].note.as_deref(), Some("container main waits: for Cordoned"));
        assert_ne!(first[0].action, second[0].action);
    }

    #[test]
    fn one_container_without_the_limiter_makes_the_pod_unenforced() {
        let loose = ContainerReport { enforcement: Enforcement::NotManaged, ..report(5) };
        let conditions = update(&admitted("a", 8), None, &[report(1), loose]).unwrap().conditions;
        let reasons: Vec<_> =
            conditions.iter().map(|condition| (condition.holds, condition.reason)).collect();
        assert_eq!(reasons, [(Some(false), "OverLimit"), (Some(false), "NotManaged")]);
    }

    #[test]
    fn a_verdict_is_written_only_when_the_gate_agrees_with_it() {
        assert!(update(&gated("a", 1), Some(&verdict(true, "in")), &[]).is_none());
        assert!(update(&admitted("a", 1), Some(&verdict(false, "full")), &[]).is_none());

        let queued = written(gated("a", 1), Some(&verdict(false, "full")), &[]);
        assert!(update(&queued, Some(&verdict(false, "full")), &[]).is_none());
        let reworded = update(&queued, Some(&verdict(false, "less full")), &[]).unwrap();
        assert!(reworded.budgeted && reworded.events.is_empty());
    }
}
