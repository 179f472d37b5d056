//! Why a pod has not started: the quota, the scheduler, or its node. Pure.

use gpuquota_crds::{
    cause::{Cause, causes_in, without_tags},
    gpu_selector,
    names::{ADMITTED_CONDITION, MEMORY_CONDITION, MEMORY_RESOURCE, QUOTA_GATE, SCHEDULER_NAME},
    pod_request::is_finished,
    usage_message,
};
use kube::ResourceExt;

use super::case::{Case, DOCTOR, Explanation};
use crate::usage::{self, container_statuses, gates, message, reason, scheduler_message};

const SCHEDULED: &str = "PodScheduled";
const WAITING: &str = "WaitingForGpuMemory";

pub(super) fn explain(case: &Case) -> Vec<Explanation> {
    let pod = case.pod;
    let found = if is_finished(pod) {
        refused_by_kubelet(case)
    } else if let Some(gate) = gates(pod).find(|&gate| gate != QUOTA_GATE) {
        let cause =
            format!("It is behind the scheduling gate {gate}, and counts in no quota meanwhile.");
        Some(
            Explanation::new("Queued", cause)
                .fix("Ask the system that set that gate, such as Kueue, why it waits."),
        )
    } else if usage::is_queued(pod) {
        Some(queued(case))
    } else {
        usage::node(pod).map_or_else(|| Some(unscheduled(case)), |node| on_node(case, node))
    };
    found.into_iter().collect()
}

fn queued(case: &Case) -> Explanation {
    let said = message(case.pod, ADMITTED_CONDITION);
    let quotas = format!(
        "{}; an administrator sees cluster quotas with `kubectl get cgmq`",
        case.kubectl("get gmq")
    );
    if said.is_empty() {
        let cause = "The operator has not looked at it yet, which takes a second or two.";
        return Explanation::new("Queued", cause)
            .fix(format!("If that lasts, no operator replica is the leader. {DOCTOR}"));
    }
    let (causes, said) = (causes_in(said), without_tags(said));
    if causes.iter().any(|tag| tag.cause == Cause::ExceedsQuota) {
        return Explanation::new("Queued", format!("It {said}.")).fix(format!(
            "Waiting will not help: recreate it to fit, or have the quota changed ({quotas})."
        ));
    }
    if let Some(fix) = causes.iter().find_map(|tag| gang_fix(tag.cause)) {
        return Explanation::new("Queued", format!("It {said}.")).fix(fix);
    }
    if causes.iter().any(|tag| tag.cause == Cause::CohortFull) {
        return Explanation::new("Queued", format!("It waits for room in {said}.")).fix(
            "gpuquota evicts those members' pods to make room. This pod waits for them to end instead if its \
             preemptionPolicy is Never, if disruption budgets protect them, or if it would still fit no GPU.",
        );
    }
    let mut queued = Explanation::new("Queued", format!("It waits for room in {said}."));
    if let Some(first) = causes.iter().find(|tag| tag.cause == Cause::BehindPod) {
        queued = queued.fix(match first.subject {
            Some(first) => format!(
                "Pod {first} is first in the queue, and no pod may overtake it: delete that pod, or recreate this one with a higher priority."
            ),
            None => "Pods leave the queue by priority and then by age: recreate this one with a higher priority to move it up.".into(),
        });
    }
    queued
        .fix(format!(
            "It starts by itself when there is room. {} shows who holds it, and {} who could give some up.",
            case.kubectl("gpuquota top --sort-by reserved"),
            case.kubectl("gpuquota recommend"),
        ))
        .fix(format!("Or ask for less {MEMORY_RESOURCE}, or have spec.total raised ({quotas})."))
}

fn unscheduled(case: &Case) -> Explanation {
    let said = message(case.pod, SCHEDULED);
    if said.is_empty() || reason(case.pod, SCHEDULED) == Some("SchedulingGated") {
        let scheduler = case.pod.spec.as_ref().and_then(|spec| spec.scheduler_name.as_deref());
        let scheduler = scheduler.unwrap_or("default-scheduler");
        let fix = match scheduler {
            SCHEDULER_NAME if case.note("SchedulerMissing", "").is_some() => {
                "That scheduler is switched off: recreate the pod without that schedulerName."
                    .into()
            }
            SCHEDULER_NAME => format!("If that lasts, gpuquota's scheduler is down. {DOCTOR}"),
            _ => "If that lasts, check spec.schedulerName, and that this scheduler runs.".into(),
        };
        let cause = format!("It is admitted, and the scheduler {scheduler} has not tried it yet.");
        return Explanation::new("NotScheduled", cause).fix(fix);
    }
    let said = &scheduler_message(case.pod);
    let mut unschedulable = Explanation::new("Unschedulable", without_tags(said));
    let mut ours: Vec<_> =
        causes_in(said).iter().filter_map(|tag| placement_fix(tag.cause)).collect();
    ours.dedup();
    // kube-scheduler gives its own reasons only as text.
    let by_message = [
        (
            "Insufficient gpuquota.io/memory",
            "Nodes with insufficient gpuquota.io/memory are full, have no GPUs, or have an agent that is not reporting: wait, or ask for less.",
        ),
        (
            "Insufficient gpuquota.io/gpu",
            "Nodes with insufficient gpuquota.io/gpu have no agent, no healthy GPU or no free slot.",
        ),
        (
            "affinity/selector",
            "Check its nodeSelector and affinity. gpuquota also rules out nodes whose GPUs are too few or too small for it.",
        ),
        (
            "untolerated taint",
            "If the tainted nodes have GPUs, tolerate the taint, or have it added to the chart's gpuTaints.",
        ),
    ];
    let theirs = by_message.into_iter().filter(|(part, _)| said.contains(part));
    for fix in ours.into_iter().chain(theirs.map(|(_, fix)| fix)) {
        unschedulable = unschedulable.fix(fix);
    }
    let narrowing = case.pod.annotations().iter().filter(|(key, _)| {
        gpu_selector::ANNOTATIONS.contains(&key.as_str()) && !key.ends_with("placement-policy")
    });
    let narrowing: Vec<_> = narrowing.map(|(key, value)| format!("{key}={value}")).collect();
    if !narrowing.is_empty() {
        unschedulable = unschedulable
            .fix(format!("Its choice of GPUs is narrowed by {}.", narrowing.join(" and ")));
    }
    unschedulable.fix("An administrator sees what each GPU has free with `kubectl gpuquota nodes`.")
}

fn gang_fix(cause: Cause) -> Option<&'static str> {
    match cause {
        Cause::GangIncomplete => Some(
            "A gang starts once gpuquota.io/gang-size pods exist that agree on that size. A Job needs \
             at least that parallelism.",
        ),
        Cause::AwaitsGpus => placement_fix(cause),
        _ => None,
    }
}

fn placement_fix(cause: Cause) -> Option<&'static str> {
    Some(match cause {
        Cause::AwaitsGpus => {
            "It starts by itself when there are GPUs for it, and for all of its gang at once."
        }
        Cause::GpusFull => {
            "It starts by itself when one GPU has room. Or ask for no more than that block, or split \
             the memory over several GPUs with gpuquota.io/gpu."
        }
        Cause::GpusTooSmall => {
            "Waiting will not help on nodes that could never hold it: ask for less on each GPU or \
             for fewer GPUs, or add a node that it fits."
        }
        Cause::NoEmptyGpus => "It starts by itself when enough GPUs have no other pod.",
        Cause::GpusUnavailable => {
            "It starts by itself when a GPU that is faulty, cordoned or excluded is back in service."
        }
        Cause::AgentUnavailable => DOCTOR,
        _ => return None,
    })
}

fn on_node(case: &Case, node: &str) -> Option<Explanation> {
    if reason(case.pod, MEMORY_CONDITION) == Some(WAITING) {
        let said = case.note(WAITING, "").unwrap_or("its GPU has no room, or is unhealthy");
        let figures = message(case.pod, MEMORY_CONDITION);
        let named = case
            .usages
            .iter()
            .find_map(|one| usage_message::value(figures, &one.container, "waiting"));
        let cause = named.map(Cause::named).or_else(|| Some(causes_in(said).first()?.cause));
        let outlook = if cause == Some(Cause::NeverFitsNode) {
            "Waiting will not help: ask for less on each GPU, or select other nodes."
        } else if cause == Some(Cause::StateDirectoryUnwritable) {
            "It starts by itself once an administrator has made room in the agent's state directory."
        } else {
            "It starts by itself when its GPU is healthy and the memory is free."
        };
        return Some(
            Explanation::new(WAITING, format!("It is on {node}, where {}.", without_tags(said)))
                .fix(outlook)
                .fix("It stays on that node: recreate it to have it placed again."),
        );
    }
    let (container, waiting) = container_statuses(case.pod)
        .find_map(|status| Some((&status.name, status.state.as_ref()?.waiting.as_ref()?)))?;
    // The cause of a crash is in the figures, or in how it exited.
    let state = waiting.reason.as_deref().filter(|&state| state != "CrashLoopBackOff")?;
    let said = waiting.message.as_deref().or_else(|| case.note("FailedCreatePodSandBox", ""));
    let said = said.map(|said| format!(": {said}")).unwrap_or_default();
    let fix = match state {
        "PreStartHookError" | "CreateContainerConfigError" if said.contains("device") => {
            format!("The kubelet tries again. If that lasts, the node's agent is down. {DOCTOR}")
        }
        _ if said.contains("no runtime for") => {
            format!("The node lacks its runtime class. {DOCTOR}")
        }
        _ => format!(
            "Its events have the rest: {}.",
            case.kubectl(&format!("describe pod {}", case.pod.name_any()))
        ),
    };
    Some(
        Explanation::new(
            "NotStarted",
            format!("Container {container} on {node} is in {state}{said}."),
        )
        .fix(fix),
    )
}

fn refused_by_kubelet(case: &Case) -> Option<Explanation> {
    let status = case.pod.status.as_ref()?;
    let reason = status.reason.as_deref()?;
    (reason == "UnexpectedAdmissionError" || reason.starts_with("OutOfgpuquota.io/")).then(|| {
        let said = status.message.as_deref().unwrap_or(reason);
        Explanation::new("RefusedByKubelet", said)
            .fix("Recreate it; a controller does so by itself. It happens after a reboot, before the agent is back.")
            .fix(format!("If it keeps happening: {DOCTOR}"))
    })
}
