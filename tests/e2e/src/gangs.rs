//! Pods that start together.

use serde_json::{Value, json};

use crate::harness::{Space, cluster, condition, pod, text, urgent, wait_for, wait_for_text, with};

const IDLE: &str = "exec sleep 1h";

fn member(name: &str, memory: &str, size: usize) -> Value {
    let gang = json!({"gpuquota.io/gang": &name[..1], "gpuquota.io/gang-size": size.to_string()});
    with(pod(name, memory, IDLE), "metadata.annotations", gang)
}

fn job(name: &str) -> Value {
    let template = json!({"metadata": {"annotations": {"gpuquota.io/gang-size": "4"}}, "spec": pod("", "1Gi", IDLE)["spec"]});
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"completionMode": "Indexed", "completions": 4, "parallelism": 4, "template": template},
    })
}

/// The Job of each pod that runs, in order.
fn running(space: &Space) -> Vec<String> {
    let runs = |pod: &&Value| {
        pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
    };
    space
        .pods()
        .iter()
        .filter(runs)
        .map(|pod| text(&pod["metadata"]["labels"]["job-name"]).into())
        .collect()
}

#[test]
fn two_jobs_take_turns_in_a_quota_and_a_replacement_goes_first() {
    let space = Space::new("gang-jobs");
    space.quota("six", json!({"total": "7Gi"}));
    space.create(&[job("first"), job("second")]);
    space.wait_quota("six", json!({"reserved": "4Gi", "queued": 4}));
    let winner = wait_for(|| running(&space), |jobs| jobs.len() == 4).remove(0);

    // With one member gone, the other gang would fit.
    let one = format!("job-name={winner},batch.kubernetes.io/job-completion-index=0");
    space.kubectl("delete pod -l").arg(one).succeeds();
    assert_eq!(wait_for(|| running(&space), |jobs| jobs.len() >= 4), [winner.as_str(); 4]);
    space.kubectl("delete job").arg(&winner).succeeds();
    wait_for(|| running(&space), |jobs| jobs.len() == 4 && !jobs.contains(&winner));
    space.kubectl("delete jobs --all").succeeds();
}

#[test]
fn an_incomplete_gang_holds_nothing_and_one_that_disagrees_is_refused() {
    let space = Space::new("gang-incomplete");
    space.quota("q", json!({"total": "3Gi"}));
    space.create(&[member("a1", "1Gi", 3), member("a2", "1Gi", 3)]);
    space.wait_condition("a1", "Admitted", "waits until all 3 pods of its gang exist");
    space.start(&[pod("alone", "3Gi", IDLE)]);
    space.try_create(&member("a3", "1Gi", 2)).fails_with("gang-size]: is 2, but 3 on pod a1");
    space.try_create(&member("b1", "1Gi", 0)).fails_with("from 1 to 512");
    space.kubectl("annotate --overwrite pod a1 gpuquota.io/gang-size=2").fails_with("is fixed");
}

#[test]
fn gangs_take_gpus_in_turn_let_go_of_their_quota_meanwhile_and_are_evicted_whole() {
    let _values = cluster::Values::set("operator.gangTimeout=10s");
    let space = Space::new("gang-gpus");
    space.quota("q", json!({"total": "40Gi"}));
    space.create(&["a1", "b1", "a2", "b2"].map(|name| member(name, "10Gi", 2)));
    assert_ne!(space.chosen("a1"), space.chosen("a2"));
    wait_for_text("GPUs for its whole gang", || condition(&space.get("pod/b1"), "PodScheduled"));
    space.wait_condition("b2", "Admitted", "False Queued: waits until there are GPUs");
    space.wait_quota("q", json!({"reserved": "20Gi", "queued": 2}));

    // The extender relies on this, where it binds a pod that may just have been sent back.
    let stale = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "b1", "resourceVersion": "1"}, "target": {"name": "node-1"}});
    let path = format!("/api/v1/namespaces/{}/pods/b1/binding", space.name);
    crate::harness::kubectl("create -f - --raw")
        .arg(path)
        .input(&stale)
        .fails_with("Precondition failed");

    space.start(&[urgent(pod("urgent", "10Gi", IDLE))]);
    wait_for(|| space.names(), |names| names == "b1 b2 urgent");
    assert!(space.get("pod/b1")["spec"]["nodeName"].is_null());
    space.kubectl("delete pod urgent").succeeds();
    assert_ne!(space.chosen("b1"), space.chosen("b2"));
}

#[test]
fn members_that_spread_never_share_a_gpu_with_any_scheduler() {
    let space = Space::new("gang-spread");
    let spreading = |name: &str, size, scheduler| {
        let mut pod = with(member(name, "1Gi", size), "spec.schedulerName", json!(scheduler));
        pod["metadata"]["annotations"]["gpuquota.io/placement-policy"] = json!("spread");
        pod
    };
    space.create(&["a1", "a2", "a3"].map(|name| spreading(name, 3, "gpuquota")));
    space.create(&["b1", "b2", "b3"].map(|name| spreading(name, 3, "second-scheduler")));
    space.create(&["c1", "c2"].map(|name| spreading(name, 2, "second-scheduler")));
    space.wait_condition("b1", "Admitted", "[AwaitsGpus]");
    space.wait_phase("c1", "Running");
    space.wait_phase("c2", "Running");
    let reserved = || cluster::gpu_node("node-1")["status"]["gpus"].to_string();
    wait_for(reserved, |gpus| gpus.matches(r#""reservedBytes":1073741824"#).count() == 2);
    assert_eq!(space.pods().iter().filter(|pod| pod["spec"]["nodeName"].is_string()).count(), 2);
}
