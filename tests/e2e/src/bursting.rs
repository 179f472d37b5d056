//! Borrowing above a reservation, giving it back, and changing a limit while a container runs.

use gpuquota_size::Bytes;
use serde_json::{Value, json};

use crate::harness::{Space, assert_has, cluster, kubectl, pod, wait_for, with};

fn bursting(name: &str, memory: &str, limit: &str, script: &str) -> Value {
    with(
        pod(name, memory, script),
        "metadata.annotations",
        json!({"limit.gpuquota.io/main": limit}),
    )
}

fn wait_lent(expected: Bytes) {
    wait_for(
        || cluster::gpu_node("node-1")["status"]["gpus"][0]["lentBytes"].clone(),
        |lent| *lent == expected.get(),
    );
}

#[test]
fn twenty_notebooks_take_turns_with_most_of_a_gpu() {
    let space = Space::new("notebooks");
    space.quota("q", json!({"total": "2Gi", "perPod": {"maxLimit": "14Gi"}}));
    let names: Vec<_> = (0..20).map(|index| format!("n{index}")).collect();
    space.create(
        &names
            .iter()
            .map(|name| bursting(name, "100Mi", "14Gi", "exec sleep 1h"))
            .collect::<Vec<_>>(),
    );
    for name in &names {
        space.wait_phase(name, "Running");
    }
    // Each turn follows the last at once, before its loan would have gone back by itself.
    for name in &names {
        assert_has(&space.exec(name, "gpuquota probe --allocate 12Gi").succeeds(), "granted: 12Gi");
    }
    space.exec("n0", "gpuquota probe --allocate 14Gi").fails_with("denied");

    let mut holder = space.exec("n6", "exec gpuquota probe --allocate 12Gi --hold 1h").spawn();
    space.wait_condition("n6", "Memory", "used=12588Mi peak=12600Mi reserved=100Mi limit=14Gi");
    space.exec("n7", "gpuquota probe --allocate 12Gi").fails_with("denied");
    space.exec("n6", "kill -9 $(pidof gpuquota)").succeeds();
    holder.wait().unwrap();
    // The agent's last reading may still show the memory in use.
    space.exec("n7", "gpuquota probe --allocate 12Gi").succeeds();
    wait_lent(Bytes::ZERO);

    let paused = cluster::Paused::new(cluster::agent_on("node-1"));
    space.exec("n8", "timeout 10 gpuquota probe --allocate 4Gi").fails_with("exit code 3");
    drop(paused);
    assert!(!space.kubectl("get events").succeeds().contains("killed"));
}

#[test]
fn a_new_pod_takes_back_its_memory_from_as_few_borrowers_as_possible() {
    let space = Space::new("reclaim");
    kubectl("create priorityclass --value=100").arg(&space.name).succeeds();
    let borrower = |name| {
        let manifest = bursting(name, "512Mi", "4Gi", "gpuquota probe --allocate 3Gi --hold 1h");
        with(manifest, "metadata.labels", json!({"name": name}))
    };
    space.kubectl("create pdb guard --selector=name=guarded --min-available=1").succeeds();
    space.create(&[
        borrower("guarded"),
        borrower("plain"),
        with(borrower("urgent"), "spec.priorityClassName", json!(space.name)),
        pod("reserved", "1Gi", "gpuquota probe --allocate 512Mi --hold 1h"),
    ]);
    for name in ["guarded", "plain", "urgent", "reserved"] {
        space.wait_logs(name, "granted");
    }

    // It fits beside the reservations, and beside two of the three loans. Given a choice, it would spare all.
    let this_gpu =
        json!({"gpuquota.io/gpu-ids": cluster::driver_status("node-1")["gpus"][0]["uuid"]});
    let new = pod("new", "6Gi", "gpuquota probe --allocate 5Gi --hold 1h");
    space.create(&[with(new, "metadata.annotations", this_gpu)]);
    space.wait_logs("new", "granted: 5Gi");
    space.wait_event("plain", "GpuMemoryReclaimed");
    space.wait_condition("plain", "Memory", "False Reclaimed");
    assert_eq!(cluster::driver_count()[0], [812, 3372, 3372, 5420].map(Bytes::mib));
    kubectl("delete priorityclass").arg(&space.name).succeeds();
}

#[test]
fn a_limit_can_be_changed_while_the_container_runs() {
    let space = Space::new("resize");
    space.quota("q", json!({"perPod": {"maxLimit": "8Gi"}}));
    space.create(&[pod("a", "1Gi", "exec sleep 1h")]);
    space.wait_phase("a", "Running");
    let resize = |size: &str| {
        space.kubectl("annotate --overwrite pod a").arg(format!("limit.gpuquota.io/main={size}"))
    };
    resize("9Gi").fails_with("may add up to at most 8Gi");
    resize("8000").fails_with("must be a size from 64Mi");
    resize("8 GiB").fails_with("no space and no B");
    space.kubectl("annotate pod a limit.gpuquota.io/mian=2Gi").fails_with("names no container");
    space.exec("a", "gpuquota probe --allocate 4Gi").fails_with("denied");

    resize("8Gi").succeeds();
    let mut holder =
        space.exec("a", "sleep 2; exec gpuquota probe --allocate 4Gi --hold 1h").spawn();
    assert_has(&space.wait_condition("a", "Memory", "used=4396Mi"), "reserved=1Gi limit=8Gi");

    resize("2Gi").succeeds();
    space.exec("a", "sleep 2; gpuquota probe --allocate 1Mi").fails_with("denied");
    // Past the watchdog's grace period, and a restart of the agent.
    cluster::restart_agent("node-1");
    space.exec("a", "sleep 4").succeeds();
    assert_eq!(cluster::driver_count().concat(), [Bytes::mib(4396)]);

    space.exec("a", "kill -9 $(pidof gpuquota)").succeeds();
    holder.wait().unwrap();
    wait_lent(Bytes::ZERO);
    assert_has(&space.exec("a", "gpuquota probe --allocate 1500Mi").succeeds(), "total=1Gi ");
    space.exec("a", "gpuquota probe --allocate 2Gi").fails_with("denied");
}
