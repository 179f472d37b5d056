//! What has happened to a pod's containers on their GPUs. Pure.

use gpuquota_crds::{
    names::{
        AGENT_UNREACHABLE, ENFORCED_CONDITION, LIMIT_ANNOTATION_PREFIX, MEMORY_CONDITION,
        MEMORY_RESOURCE,
    },
    pod_request::is_finished,
    usage_message,
};
use gpuquota_size::Bytes;
use kube::ResourceExt;

use super::case::{Case, DOCTOR, Explanation};
use crate::{
    page::count,
    resize,
    usage::{Status, Usage, container_statuses, denied_size, message, reason},
};

pub(super) fn explain(case: &Case) -> Vec<Explanation> {
    let of_containers = case.usages.iter().flat_map(|usage| {
        [
            excess(case, usage),
            killed(case, usage),
            lowered(case, usage),
            denied(case, usage),
            faulty(case, usage),
            borrowing(usage),
            exited(case, usage),
        ]
    });
    of_containers.chain([enforcement(case)]).flatten().collect()
}

fn size(case: &Case, usage: &Usage, key: &str) -> Option<Bytes> {
    usage_message::value(message(case.pod, MEMORY_CONDITION), &usage.container, key)?.parse().ok()
}

fn excess(case: &Case, usage: &Usage) -> Option<Explanation> {
    let (excess, need) = (size(case, usage, "excess")?, size(case, usage, "needs")?);
    let cause = format!(
        "Container {} holds {excess} more than it may allocate. The GPU driver takes some memory by \
         itself, such as stacks for GPU kernels, and gpuquota cannot refuse that. The container's allocations \
         are refused now, and it is killed if another container on its GPU needs that memory.",
        usage.container
    );
    let over = more_memory(case, usage, need, Explanation::new("Excess", cause));
    Some(
        over.fix(format!(
            "If the program fills whatever it is given, have it leave {excess} free."
        )),
    )
}

fn killed(case: &Case, usage: &Usage) -> Option<Explanation> {
    let Usage { container, reserved_bytes: reserved, limit_bytes: limit, .. } = usage;
    if usage.killed == 0
        && (usage.status != Status::OverLimit || size(case, usage, "excess").is_some())
    {
        return None;
    }
    let (peak, times) = (usage.need(Bytes::ZERO), count(usage.killed, "time"));
    let need = usage.round_up(peak.max(*reserved.min(limit)).saturating_add(Bytes::new(1)));
    if reason(case.pod, MEMORY_CONDITION) == Some("Reclaimed") {
        let cause = format!(
            "Container {container} was killed {times} for holding memory that another container had \
             reserved: it held up to {peak} on a reservation of {reserved}."
        );
        return Some(
            Explanation::new("Reclaimed", cause)
                .fix(format!("Recreate it with `{MEMORY_RESOURCE}: {need}`. Reserved memory is never taken back."))
                .fix("Or recreate it with a higher priority, so that other borrowers are killed before it."),
        );
    }
    let cause = match usage.killed {
        0 => format!(
            "Container {container} holds more than its limit of {limit}, and has not been killed."
        ),
        _ => format!(
            "Container {container}, or a sidecar or debug container that counts in it, was killed {times} for staying \
             above its grant (its reservation plus any loan): it reached {peak} with a limit of {limit}."
        ),
    };
    let mut over = more_memory(case, usage, need, Explanation::new("OverLimit", cause));
    if usage.killed > 0 {
        over = over.fix("A program that loads gpuquota's limiter library gets an out-of-memory error instead. Static and musl programs do not load it.");
    }
    Some(over)
}

fn lowered(case: &Case, usage: &Usage) -> Option<Explanation> {
    let Usage { pod, container, limit_bytes: limit, .. } = usage;
    let used = usage.used_bytes.filter(|_| usage.status == Status::AboveLoweredLimit)?;
    let cause = format!(
        "Container {container} holds {used}, and its limit has been lowered to {limit}. It keeps what \
         it has, and every allocation is refused until it is under the limit."
    );
    let lowered = Explanation::new("AboveLoweredLimit", cause)
        .fix("Have the program free memory, or restart it.");
    let need = usage.round_up(used);
    let resize = case.kubectl(&format!("gpuquota resize {pod} {need} -c {container}"));
    Some(match resize::in_force(case.pod, usage, need) {
        Ok(_) => lowered.fix(format!("Or raise the limit again: {resize}.")),
        Err(_) => lowered,
    })
}

fn denied(case: &Case, usage: &Usage) -> Option<Explanation> {
    let Usage { container, reserved_bytes: reserved, limit_bytes: limit, .. } = usage;
    if usage.denied == 0 {
        return None;
    }
    let denials =
        case.events.iter().rev().filter(|event| event.reason.as_deref() == Some("GpuMemoryDenied"));
    let asked =
        usage.asked.or_else(|| denials.into_iter().find_map(|event| denied_size(event, container)));
    let (peak, allocations) = (usage.need(Bytes::ZERO), count(usage.denied, "allocation"));
    let which = if usage.asked.is_some() && usage.denied > 1 { "largest" } else { "latest" };
    let sized = asked.map(|asked| format!(", the {which} of {asked}")).unwrap_or_default();
    let context = size(case, usage, "denied-context");
    let purpose = context.map(|context| {
        format!(" Each process needs a CUDA context before it can allocate, and on this GPU that takes {context}.")
    });
    let cause = format!(
        "Container {container} was refused {allocations}{sized}. Its peak is {peak}, and its limit {limit}.{}",
        purpose.unwrap_or_default()
    );
    let denial = Explanation::new("AllocationDenied", cause);
    let Some(need) = asked.map(|asked| usage.round_up(usage.need(asked))) else {
        return Some(denial.fix(format!(
            "Recreate it with more than {reserved} of {MEMORY_RESOURCE}, or have the program take less. \
             No event says how much it asked for."
        )));
    };
    if need <= *limit {
        let fix = match need > *reserved {
            true => format!(
                "Its limit has room for that now, but only on loan, which is refused when the GPU \
                 has nothing to spare. To be sure of it, recreate it with `{MEMORY_RESOURCE}: {need}`."
            ),
            false => "Its limit has room for that now: try again.".into(),
        };
        return Some(denial.fix(fix));
    }
    let denial = more_memory(case, usage, need, denial);
    Some(denial.fix("Or have the program take less, such as with a smaller batch. The driver's context for each process also counts against the limit."))
}

/// Offers a resize only where it would be allowed.
fn more_memory(
    case: &Case,
    usage: &Usage,
    need: Bytes,
    mut explanation: Explanation,
) -> Explanation {
    let Usage { pod, container, reserved_bytes: reserved, limit_bytes: limit, .. } = usage;
    if limit < reserved {
        let resize = case.kubectl(&format!("gpuquota resize {pod} {reserved} -c {container}"));
        let now =
            if is_finished(case.pod) { String::new() } else { format!(" For this pod: {resize}.") };
        explanation = explanation.fix(format!(
            "Its limit of {limit} is under its reservation of {reserved}. Remove the annotation \
             {LIMIT_ANNOTATION_PREFIX}{container} from its manifest, if it is there.{now}"
        ));
        if need <= *reserved {
            return explanation;
        }
    }
    if !is_finished(case.pod)
        && need > usage.limit_bytes
        && resize::in_force(case.pod, usage, need).is_ok()
    {
        let resize = case.kubectl(&format!("gpuquota resize {pod} {need} -c {container}"));
        explanation = explanation.fix(format!("Let it borrow, with no restart: {resize}."));
    }
    explanation
        .fix(format!("To guarantee the memory, recreate it with `{MEMORY_RESOURCE}: {need}`."))
}

fn faulty(case: &Case, usage: &Usage) -> Option<Explanation> {
    let container = &usage.container;
    usage_message::shows_fault(message(case.pod, MEMORY_CONDITION), container).then(|| {
        let note = case.note("GpuUnhealthy", &format!("container {container} "));
        let fault = note.and_then(|note| note.split_once(": ")).map_or("", |(_, fault)| fault);
        Explanation::new(
            "GpuUnhealthy",
            format!("A GPU of container {container} is faulty. {fault}").trim_end(),
        )
        .fix("Recreate the pod to move it to a healthy GPU.")
        .fix(DOCTOR)
    })
}

fn borrowing(usage: &Usage) -> Option<Explanation> {
    let Usage { container, lent_bytes: lent, reserved_bytes: reserved, .. } = usage;
    (*lent > Bytes::ZERO && usage.status != Status::Finished).then(|| {
        let cause = format!(
            "Container {container} has a loan of {lent} above its reservation of {reserved}, and is \
             killed if another container needs that memory."
        );
        let need = usage.round_up(usage.need(Bytes::ZERO).max(*reserved));
        Explanation::new("Borrowing", cause)
            .fix(format!("If that must not happen, recreate it with `{MEMORY_RESOURCE}: {need}`."))
    })
}

/// An ending that gpuquota did not cause, and that may be taken for its work.
fn exited(case: &Case, usage: &Usage) -> Option<Explanation> {
    let container = &usage.container;
    let status = container_statuses(case.pod).find(|status| status.name == *container)?;
    let ended = [&status.state, &status.last_state]
        .into_iter()
        .find_map(|state| state.as_ref()?.terminated.as_ref())?;
    if ended.reason.as_deref() == Some("OOMKilled") {
        let cause = format!("Container {container} ran out of ordinary memory, not GPU memory.");
        return Some(
            Explanation::new("OOMKilled", cause).fix("Raise its resources.limits.memory."),
        );
    }
    (ended.exit_code != 0 && usage.denied == 0 && usage.killed == 0).then(|| {
        let cause = format!(
            "Container {container} exited with {}. gpuquota did not kill it, and saw no denial.",
            ended.exit_code
        );
        let logs = case.kubectl(&format!("logs {} -c {container}", case.pod.name_any()));
        Explanation::new("Exited", cause).fix(format!("Read {logs}.")).fix(
            "If the log mentions GPU memory, ask for more: a program may check what is free and give up, \
             and gpuquota does not count allocations that the driver itself refuses.",
        )
    })
}

fn enforcement(case: &Case) -> Option<Explanation> {
    let reason = reason(case.pod, ENFORCED_CONDITION)?;
    let (cause, fix) = match reason {
        AGENT_UNREACHABLE => {
            ("Its node's agent is not reporting, so the usage shown is out of date", DOCTOR)
        }
        "WatchdogOnly" => (
            "Above its limit it is killed, instead of getting an out-of-memory error",
            "Use an image with glibc and a dynamically linked program, or keep it under its limit.",
        ),
        "GpuNotVisible" => {
            ("It has no GPU, since its node's container runtime is not set up for one", DOCTOR)
        }
        "LimiterNotLoaded" => ("Its node keeps it from loading the limiter", DOCTOR),
        "ReportOnly" => (
            "Its limit is measured and not enforced",
            "Recreate it once the node's label gpuquota.io/mode has been removed.",
        ),
        "NotManaged" => (
            "Its limit may not hold",
            "Recreate it, with an image that has glibc. If that does not help, `kubectl gpuquota doctor` finds the fault.",
        ),
        _ => return None,
    };
    let said = message(case.pod, ENFORCED_CONDITION);
    Some(Explanation::new(reason, format!("{cause} ({said}).")).fix(fix))
}
