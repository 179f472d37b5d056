//! What `explain` advises is followed to the letter, and must then have its effect.

use serde_json::{Value, json};

use super::{gpuquota, holding};
use crate::harness::{
    Remedy, Space, assert_has, kubectl, pod, urgent, wait_for, wait_for_text, with,
};

const WAIT: &str = "exec sleep 1h";

fn advice(space: &Space, pod: &str, expected: &str) -> String {
    wait_for_text(expected, || gpuquota(&format!("explain -n {} {pod}", space.name)).output())
}

/// What follows `start` in the first quoted part that begins so.
fn quoted<'a>(advice: &'a str, start: &str) -> &'a str {
    advice
        .split('`')
        .find_map(|part| part.strip_prefix(start))
        .unwrap_or_else(|| panic!("{advice}"))
}

fn follow_resize(advice: &str) {
    let words = quoted(advice, "kubectl gpuquota resize");
    gpuquota(&format!("resize {} --timeout 4m", words.trim())).succeeds();
}

fn limited(pod: Value, limit: &str) -> Value {
    with(pod, "metadata.annotations", json!({"limit.gpuquota.io/main": limit}))
}

#[test]
fn the_sizes_that_it_advises_are_enough() {
    let space = Space::new("advice-sizes");
    let sizes = "--allocate 1Gi --allocate 2Gi";
    space.create(&[
        holding("denied", "2Gi", sizes),
        limited(holding("capped", "4Gi", "--allocate 2Gi"), "1Gi"),
        limited(holding("borrower", "1Gi", "--allocate 2Gi"), "4Gi"),
    ]);
    let said = advice(&space, "denied", "the latest of 2Gi");
    space.create(&[holding("larger", quoted(&said, "gpuquota.io/memory: "), sizes)]);
    assert!(!space.wait_logs("larger", "stats:").contains("denied"));

    follow_resize(&advice(&space, "capped", "is under its reservation"));
    space.exec("capped", "gpuquota probe --allocate 2Gi").succeeds();

    let said = advice(&space, "borrower", "has a loan");
    space.create(&[holding("reserved", quoted(&said, "gpuquota.io/memory: "), "--allocate 2Gi")]);
    assert!(!space.wait_logs("reserved", "stats:").contains("denied"));

    gpuquota(&format!("resize -n {} borrower 1Gi --timeout 0", space.name)).succeeds();
    space.wait_condition("borrower", "Memory", "False AboveLoweredLimit");
    follow_resize(&advice(&space, "borrower", "raise the limit again"));
    space.wait_condition("borrower", "Memory", "True WithinLimit");
}

#[test]
fn each_way_out_of_a_queue_that_it_advises_works() {
    let space = Space::new("advice-queue");
    space.quota("q", json!({"total": "20Gi"}));
    let said = space.try_create(&pod("stuck", "16Gi", WAIT)).output();
    assert_has(&said, "the largest that it may use is");
    let said = advice(&space, "stuck", "ask for less on each GPU");
    assert!(!said.contains("deallocate") && !said.contains("victim"), "{said}");

    space.create(&[pod("large", "8Gi", WAIT)]);
    advice(&space, "large", "pod stuck holds some of it and has found no node");
    space.create(&[pod("small", "1Gi", WAIT)]);
    advice(&space, "small", "delete that pod, or recreate this one with a higher priority");
    space.start(&[urgent(pod("urgent", "1Gi", WAIT))]);
    space.kubectl("delete pod large").succeeds();
    space.wait_phase("small", "Running");

    space.create(&[pod("next", "8Gi", WAIT)]);
    advice(&space, "next", "have spec.total raised");
    space.quota("q", json!({"total": "64Gi"}));
    space.wait_phase("next", "Running");
}

#[test]
fn a_pod_that_fits_no_one_gpu_starts_as_advised_and_nodes_marks_what_is_not_free() {
    let space = Space::new("advice-gpus");
    space.quota("q", json!({"allowExclusive": true}));
    space.start(&[pod("a", "10Gi", WAIT), pod("b", "10Gi", WAIT)]);
    space.create(&[pod("whole", "8Gi", WAIT)]);
    advice(&space, "whole", "split the memory over several GPUs");
    let scheduled = space.get("pod/whole")["status"]["conditions"].to_string();
    assert!(!scheduled.contains("victim pod"), "{scheduled}");
    let halves = json!({"gpuquota.io/memory": "8Gi", "gpuquota.io/gpu": 2});
    space.start(&[with(pod("halves", "", WAIT), "spec.containers.0.resources.limits", halves)]);
    space.kubectl("delete pod a halves").succeeds();
    space.wait_phase("whole", "Running");

    let alone = with(
        pod("alone", "1Gi", WAIT),
        "metadata.annotations",
        json!({"gpuquota.io/exclusive": "true"}),
    );
    space.create(&[alone]);
    advice(&space, "alone", "when enough GPUs have no other pod");
    space.kubectl("delete pod whole").succeeds();
    space.wait_phase("alone", "Running");
    let is_marked = |gpu: &Value| gpu["health"] == "Exclusive" && gpu["freeBytes"] == 0;
    let gpus = || gpuquota("nodes node-1 -o json").json()["items"][0]["gpus"].take();
    wait_for(gpus, |gpus| is_marked(&gpus[0]) != is_marked(&gpus[1]));
    let _uncordoned = Remedy(|| drop(kubectl("uncordon node-1").succeeds()));
    kubectl("cordon node-1").succeeds();
    assert_eq!(gpus()[0]["health"], "NodeCordoned");
}
