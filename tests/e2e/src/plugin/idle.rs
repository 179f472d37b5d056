//! A pod that holds GPU memory and does nothing with it is shown, warned and evicted.

use std::fs;

use serde_json::json;

use super::{gpuquota, holding};
use crate::harness::{
    Remedy, Space, assert_has, cluster, condition, items, node_files::root_of, pod, run, text,
    wait_for, with,
};

#[test]
fn an_idle_pod_is_evicted_and_one_that_works_or_cannot_be_read_is_not() {
    let (_values, space) = (cluster::Values::set("agent.idleAfter=12s"), Space::new("idle"));
    let busy = root_of("node-1").join("var/lib/nvidia/busy");
    run("cc", "tests/e2e/src/plugin/busy.c -ldl -o").arg(busy.display()).succeeds();
    let _removed = Remedy(|| fs::remove_file(&busy).unwrap());
    let on_amd =
        with(holding("rocm", "2Gi", "--vendor amd --allocate 1Gi"), "spec.nodeSelector", json!({}));
    space.create(&[
        holding("idle", "2Gi", "--allocate 1Gi"),
        pod("busy", "2Gi", "exec /usr/local/nvidia/busy"),
        with(on_amd, "metadata.annotations", json!({"gpuquota.io/vendor": "amd"})),
    ]);
    space.wait_logs("busy", "working");
    space.wait_condition("rocm", "Memory", "activity=unknown");
    space.wait_condition("idle", "Memory", "idle-since=");
    let top = |words: &str| gpuquota(&format!("top -n {} {words}", space.name));
    let listed =
        wait_for(|| top("--idle 10s -o json").json(), |list| !items(&list["items"]).is_empty());
    let [row] = items(&listed["items"]) else { panic!("{listed}") };
    assert_eq!(row["pod"], "idle");
    assert_has(&space.chosen("idle"), text(&row["gpuIds"][0]));
    assert_has(&top("idle -o wide").succeeds(), text(&row["gpuIds"][0]));

    space.try_quota("q", json!({"idleTimeout": "0s"})).fails_with("must be a time above zero");
    space.quota("q", json!({"idleTimeout": "30s"}));
    space.wait_event("idle", "will be evicted by the idleTimeout of quota q");
    assert_has(&space.wait_event("idle", "evicting it by the idleTimeout"), " GpuIdle ");
    wait_for(|| space.names(), |names| names == "busy rocm");
    let memory = condition(&space.get("pod/busy"), "gpuquota.io/Memory");
    assert!(!memory.contains("idle-since") && !memory.contains("activity"), "{memory}");
}
