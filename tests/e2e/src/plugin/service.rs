//! The commands with which an administrator services a GPU and reports a fault.

use serde_json::{Value, json};

use super::{deployment, gpuquota, holding};
use crate::harness::{
    Space, assert_has, cluster, condition, items, kubectl, run, text, wait_for, wait_for_text, with,
};

/// Clears the node's cordons, even after a failure.
struct Cordons;

impl Drop for Cordons {
    fn drop(&mut self) {
        let clear = json!({"spec": {"cordons": null}});
        kubectl("patch gpunode node-1 --type merge -p").arg(clear).output();
    }
}

fn holders(gpu: &Value) -> usize {
    let node = cluster::gpu_node("node-1");
    items(&node["status"]["containers"]).iter().filter(|one| one["gpus"][0] == *gpu).count()
}

#[test]
fn a_drained_gpu_loses_its_pods_within_their_budget_and_takes_none_until_it_is_uncordoned() {
    let (space, _cordons) = (Space::new("drain"), Cordons);
    let on_node = |name| {
        let node = json!({"kubernetes.io/hostname": "node-1"});
        with(holding(name, "1Gi", "--allocate 256Mi"), "spec.nodeSelector", node)
    };
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "web"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}},
    });
    space.create(&[deployment("web", &on_node("")), budget]);
    space.kubectl("rollout status deployment/web --timeout=2m").succeeds();
    let containers = || cluster::gpu_node("node-1")["status"]["containers"].take();
    let gpu = wait_for(containers, |all| items(all).len() == 1)[0]["gpus"][0].take();
    let short = &text(&gpu)[..12];
    let pinned =
        |name| with(on_node(name), "metadata.annotations", json!({"gpuquota.io/gpu-ids": short}));
    space.start(&[pinned("bare")]);
    wait_for(|| holders(&gpu), |&count| count == 2);

    gpuquota("cordon node-1 0").fails_with(short);
    gpuquota(&format!("cordon node-1 {short} --reason fan")).succeeds();
    assert_has(&gpuquota("nodes node-1").succeeds(), &format!("{short}: it is cordoned (fan)"));
    gpuquota(&format!("drain node-1 {short}")).fails_with("/bare: add --force");
    let blocked = gpuquota(&format!("drain node-1 {short} --force --timeout 3s")).output();
    for part in ["evicting pod", "disruption budget", "gave up waiting for"] {
        assert_has(&blocked, part);
    }
    space.kubectl("delete pdb web").succeeds();
    assert_has(
        &gpuquota(&format!("drain node/node-1 {} --timeout 2m", text(&gpu))).succeeds(),
        "drained",
    );
    space.kubectl("wait deployment/web --for=condition=Available --timeout=2m").succeeds();
    wait_for(|| holders(&gpu), |&count| count == 0);

    space.create(&[pinned("later"), with(pinned("direct"), "spec.nodeName", json!("node-1"))]);
    space.wait_event("direct", "it is cordoned");
    wait_for_text("GpusUnavailable", || condition(&space.get("pod/later"), "PodScheduled"));
    gpuquota(&format!("uncordon node-1 {short}")).succeeds();
    space.wait_phase("later", "Running");
    space.wait_phase("direct", "Running");
    space.kubectl("delete deployment web").succeeds();
}

#[test]
fn a_bundle_has_our_state_and_logs_and_no_secret_or_environment() {
    let space = Space::new("bundle");
    let mut pod = holding("private", "1Gi", "--allocate 256Mi");
    pod["spec"]["containers"][0]["env"] = json!([{"name": "PASSWORD", "value": "hunter2"}]);
    space.kubectl("apply -f -").input(&pod).succeeds();
    space.wait_logs("private", "granted");
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("bundle.tar.gz").display().to_string();
    gpuquota(&format!("bundle {file}")).succeeds();
    gpuquota(&format!("bundle {file}")).fails_with("File exists");

    let names = run("tar", "-tzf").arg(&file).succeeds();
    for name in ["doctor.txt", "values.json", "gpunodes.jsonl", "logs/gpuquota-agent-"] {
        assert_has(&names, name);
    }
    let all = run("tar", "-xzOf").arg(&file).succeeds();
    for part in [r#""name":"private""#, "Kubernetes: v1.", r#""reason":"Scheduled""#] {
        assert_has(&all, part);
    }
    assert!(!all.contains("hunter2") && !all.contains("PRIVATE KEY"));
}
