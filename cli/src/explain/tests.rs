use k8s_openapi::api::core::v1::Event;
use serde_json::json;

use super::*;
use crate::fixtures::{PodBuilder, denial, event, pod};

/// Asserts the reasons, in order, and gives the text after the table.
#[track_caller]
fn explained(pod: PodBuilder, events: &[Event], reasons: &[&str]) -> String {
    let pod = pod.build();
    let found = Case { pod: &pod, events, usages: Usage::of(&pod) }.explain();
    assert_eq!(found.iter().map(|one| &one.reason).collect::<Vec<_>>(), reasons);
    let manual = include_str!("../../../docs/guides/troubleshooting.md");
    assert!(reasons.iter().all(|reason| manual.contains(&format!("`{reason}`"))), "{reasons:?}");
    page(&[], &found, false, Screen::default()).draw(Screen::default())
}

#[test]
fn a_pod_that_waits_is_told_for_what() {
    let new = || pod("a", "10Gi");
    let unschedulable = |said| new().condition("PodScheduled", "Unschedulable", said);
    let on_node = || new().set("spec nodeName", "node-1");
    let cases = [
        (new().queued(""), "Queued", "is the leader"),
        (new().queued("quota q: asked 10Gi, free 2Gi of 12Gi"), "Queued", "free 2Gi of 12Gi"),
        (new().queued("quota q: asked 10Gi, behind pod big"), "Queued", "Pod big is first"),
        (new().queued("cannot fit unless the quota changes: x"), "Queued", "Waiting will not help"),
        (new().queued("in other words [BehindPod big]"), "Queued", "Pod big is first"),
        (new().queued("far back [BehindPod]"), "Queued", "by priority and then by age"),
        (unschedulable("in other words [GpusTooSmall]"), "Unschedulable", "Waiting will not help"),
        (
            new().memory("WaitingForGpuMemory", "waiting=NeverFitsNode"),
            "WaitingForGpuMemory",
            "will not help",
        ),
        (new().set("spec schedulingGates", json!([{"name": "kueue"}])), "Queued", "gate kueue"),
        (
            new().set("spec schedulerName", "gpuquota"),
            "NotScheduled",
            "gpuquota's scheduler is down",
        ),
        (
            unschedulable("the largest free block is 6Gi"),
            "Unschedulable",
            "no more than that block",
        ),
        (
            unschedulable("no").set("metadata annotations gpuquota.io/model", "H100"),
            "Unschedulable",
            "narrowed by gpuquota.io/model=H100",
        ),
        (new().memory("WaitingForGpuMemory", "used=0"), "WaitingForGpuMemory", "It is on node-1"),
        (
            on_node().state(json!({"waiting": {"reason": "ErrImagePull"}})),
            "NotStarted",
            "ErrImagePull",
        ),
        (
            on_node()
                .set("status phase", "Failed")
                .set("status reason", "UnexpectedAdmissionError"),
            "RefusedByKubelet",
            "Recreate it",
        ),
    ];
    for (pod, reason, expected) in cases {
        let text = explained(pod, &[], &[reason]);
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn a_denial_gives_a_size_and_a_resize_only_where_one_is_allowed() {
    let denied = |limit| {
        pod("a", "4Gi")
            .memory("AllocationDenied", &format!("used=3Gi peak=3Gi limit={limit} denied=2"))
    };
    let text = |pod, events: &[Event]| explained(pod, events, &["AllocationDenied"]);
    let events = [denial("a", "9Gi"), denial("a", "2000Mi")];
    let resize = "`kubectl gpuquota resize a 5Gi -c main -n team`";
    assert!(text(denied("4Gi").max_limit("8Gi"), &events).contains(resize));
    let bounded = text(denied("4Gi").max_limit("4Gi"), &events);
    assert!(
        bounded.contains("`gpuquota.io/memory: 5Gi`") && !bounded.contains("resize"),
        "{bounded}"
    );
    assert!(text(denied("8Gi"), &events).contains("only on loan"));
    assert!(text(denied("4Gi asked=3Gi"), &[]).contains("`gpuquota.io/memory: 6Gi`"));
    let capped = text(denied("3Gi asked=1Gi"), &[]);
    assert!(capped.contains("resize a 4Gi") && !capped.contains("recreate"), "{capped}");
    assert!(text(denied("4Gi"), &[]).contains("No event says"));
}

#[test]
fn each_kind_of_ending_is_told_from_the_others() {
    let ended = |reason, figures, exit| {
        let state = json!({"terminated": {"exitCode": 137, "reason": exit}});
        pod("a", "4Gi").memory(reason, figures).state(state).set("status phase", "Failed")
    };
    let over = ended("OverLimit", "used=0 peak=5000Mi killed=1", "Error").enforced("WatchdogOnly");
    let over = explained(over, &[], &["OverLimit", "WatchdogOnly"]);
    assert!(over.contains("memory: 5Gi`") && !over.contains("resize"), "{over}");
    explained(ended("Reclaimed", "used=0 peak=6Gi killed=1", "Error"), &[], &["Reclaimed"]);
    explained(ended("WithinLimit", "used=0", "OOMKilled"), &[], &["OOMKilled"]);
    explained(ended("WithinLimit", "used=0", "Error"), &[], &["Exited"]);
}

#[test]
fn a_running_pod_hears_of_risks_or_that_there_are_none() {
    let running = |figures| pod("a", "4Gi").memory("WithinLimit", figures);
    explained(running("used=1Gi").enforced("Limiter"), &[], &["WithinLimit"]);
    explained(running("used=5Gi limit=8Gi lent=1Gi"), &[], &["Borrowing"]);
    explained(running("used=1Gi").enforced("AgentUnreachable"), &[], &["AgentUnreachable"]);
    explained(
        running("used=1Gi"),
        &[event("a", "GpuQuotaAudit", "would")],
        &["WithinLimit", "GpuQuotaAudit"],
    );
    let fault = event("a", "GpuUnhealthy", "a GPU of container main is faulty: GPU-0: lost");
    assert!(
        explained(running("used=1Gi gpu=faulty"), &[fault], &["GpuUnhealthy"])
            .contains("GPU-0: lost")
    );
    let asking = |limits| {
        let pod = pod("a", "").set("spec containers 0 resources limits", limits);
        explained(pod, &[], &["NoGpuMemory"])
    };
    assert!(!asking(json!({})).contains("compat"));
    assert!(asking(json!({"nvidia.com/gpu": "1"})).contains("team gpuquota.io/compat=enabled"));
}
