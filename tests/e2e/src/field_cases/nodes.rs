//! Nodes that are large, laid out otherwise, or slow to answer.

use std::{thread, time::Duration};

use gpuquota_size::Bytes;
use serde_json::{Value, json};

use crate::harness::{
    Space, assert_has, cluster, condition, kubectl, pod, text, wait_for, wait_for_text, with,
};

#[test]
fn a_container_in_a_crash_loop_has_all_of_its_memory_each_time() {
    let space = Space::new("crash-loop");
    // It dies with its memory taken, and leaves a line for each life.
    let script = "gpuquota probe --allocate 1500Mi --allocate 1Gi --hold 1h > /tmp/out &
        until grep -qs ^stats /tmp/out; do sleep 0.1; done
        echo $(grep -oE '^(granted: .*|denied)' /tmp/out) >> /dev/shm/lives
        cat /dev/shm/lives; exit 1";
    space.create(&[with(pod("a", "2Gi", script), "spec.restartPolicy", json!("Always"))]);
    space.wait_logs("a", &"granted: 1500Mi denied\n".repeat(2));
    assert_has(&space.wait_condition("a", "Memory", "used=0 peak=1812Mi"), "limit=2Gi");
}

#[test]
fn eight_gpus_of_288gi_make_small_objects() {
    let driver = cluster::OtherDriver::none();
    driver.arrive("nvidia:8x288Gi");
    let usable = Bytes::gib(288).saturating_sub(Bytes::mib(450)).saturating_mul(8);
    wait_for(|| cluster::memory_on("node-2"), |memory| memory.parse() == Ok(usable));
    let space = Space::new("large");
    let all = json!({"gpuquota.io/memory": usable.to_string(), "gpuquota.io/gpu": 8});
    let manifest = with(pod("a", "", "gpuquota probe --hold 1h"), "spec.nodeSelector", Value::Null);
    space.create(&[with(manifest, "spec.containers.0.resources.limits", all)]);
    space.wait_logs("a", "total=294462Mi ");
    space.wait_condition("a", "Memory", &format!("reserved={usable}"));

    // One device for each MiB would make megabytes of the kubelet's checkpoint, and of pod status.
    let checkpoint = "cat /var/lib/kubelet/device-plugins/kubelet_internal_checkpoint";
    for object in [
        cluster::on_node("node-2", checkpoint).succeeds(),
        kubectl("get node node-2 -o json").json().to_string(),
        cluster::gpu_node("node-2").to_string(),
        space.get("pod/a").to_string(),
    ] {
        assert!(object.len() < 32 << 10, "{} bytes: {object}", object.len());
    }
}

/// Both kubelets with another root folder, until this is dropped.
struct MovedKubelets;

impl MovedKubelets {
    const ROOT: &str = "/var/lib/k0s/kubelet";

    fn new() -> Self {
        let moved = Self;
        Self::restart(&format!("--root-dir={}", Self::ROOT));
        moved
    }

    fn restart(options: &str) {
        for node in ["node-1", "node-2"] {
            cluster::control(&format!("restart-kubelet {node} {options}")).succeeds();
        }
    }
}

impl Drop for MovedKubelets {
    fn drop(&mut self) {
        Self::restart("");
    }
}

#[test]
fn limits_hold_with_other_folders_for_the_kubelet_and_the_agent() {
    let kubelets = MovedKubelets::new();
    let values = cluster::Values::set(&format!(
        "agent.stateDir=/var/lib/elsewhere/state,agent.podResourcesDir={}/pod-resources",
        MovedKubelets::ROOT
    ));
    let space = Space::new("folders");
    space.create(&[pod("a", "2Gi", "gpuquota probe --allocate 1Gi --allocate 1Gi --hold 1h")]);
    let logs = space.wait_logs("a", "stats:");
    for expected in ["total=2Gi ", "granted: 1Gi", "CUDA_ERROR_OUT_OF_MEMORY"] {
        assert_has(&logs, expected);
    }
    space.wait_condition("a", "Memory", "used=1324Mi");
    space.wait_condition(
        "a",
        "Enforced",
        "True Limiter: main: limit enforced by limiter, watchdog",
    );
    let kept = cluster::on_node("node-1", "ls /var/lib/elsewhere/state/containers").succeeds();
    assert_has(&kept, text(&space.get("pod/a")["metadata"]["uid"]));
    drop((space, kubelets, values));
}

/// The kubelet's 30 s for a start, the operator's 40 s for a Lease, and the liveness probe's 60 s.
const PAST_EVERY_TIMEOUT: Duration = Duration::from_secs(70);

#[test]
#[ignore = "`make soak-pause` runs it"]
fn soak_pause() {
    let space = Space::new("long-pause");
    let size = |name: &str| Bytes::mib(450 + name[1..].parse::<u64>().unwrap() * 37 % 50 * 2);
    let names: Vec<_> = (0..50).map(|index| format!("p{index}")).collect();
    let script = "gpuquota probe --allocate all --allocate 1Mi --hold 1h";
    let pods: Vec<_> =
        names.iter().map(|name| pod(name, &size(name).to_string(), script)).collect();
    // The pause catches the first half as they start, and the second before their Allocate.
    space.create_at_once(&pods[..25]);
    let allocated = || cluster::on_node("node-1", "ls /var/lib/gpuquota/containers").succeeds();
    wait_for(allocated, |folders| folders.lines().count() == 25);
    let paused = cluster::Paused::new(cluster::agent_on("node-1"));
    space.create_at_once(&pods[25..]);
    thread::sleep(PAST_EVERY_TIMEOUT);
    wait_for_text("AgentUnreachable", || condition(&cluster::gpu_node("node-1"), "Ready"));
    drop(paused);

    // The kubelet now restarts the agent for its failed probes, and rejects what it admits meanwhile.
    let has_run = |name: &&String| {
        let is_decided = |pod: &Value| pod["status"]["phase"] != "Pending";
        let pod = wait_for(|| space.get(&format!("pod/{name}")), is_decided);
        pod["status"]["reason"] != "UnexpectedAdmissionError"
    };
    let running: Vec<_> = names.iter().filter(has_run).collect();
    println!("{} of 50 pods run", running.len());
    assert!(running.len() >= 25);
    for name in running {
        let logs = space.wait_logs(name, "stats:");
        assert_has(&logs, &format!("total={} ", size(name)));
        assert_has(&logs, "denied: out of GPU memory: allocating 1Mi");
    }
    cluster::restart_agent("node-1");
}
