//! One suite, run for each vendor with the same manifests but for the vendor's name.

use gpuquota_size::Bytes;
use serde_json::{Value, json};

use crate::harness::{Space, assert_has, cluster, items, pod, text, wait_for, with};

/// A pod for any node.
fn on(vendor: &str, name: &str, memory: &str, script: &str) -> Value {
    let anywhere = with(pod(name, memory, script), "spec.nodeSelector", Value::Null);
    with(anywhere, "metadata.annotations", json!({"gpuquota.io/vendor": vendor}))
}

/// What all processes hold on each GPU of the vendor that is in use, by the driver's own count.
fn held(vendor: &str) -> Vec<Bytes> {
    let nodes = ["node-1", "node-2"].map(cluster::driver_status);
    let gpus =
        nodes.iter().flat_map(|node| items(&node["gpus"])).filter(|gpu| gpu["vendor"] == vendor);
    gpus.map(|gpu| Bytes::new(gpu["used"].as_u64().unwrap()))
        .filter(|&used| used > Bytes::ZERO)
        .collect()
}

/// The size after `key` in a line of the probe or of the pod's status.
fn figure(text: &str, key: &str) -> Bytes {
    text.split(key).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

fn conforms(vendor: &str, out_of_memory: &str) {
    let space = Space::new(vendor);
    space.quota("q", json!({"total": "16Gi"}));
    let greedy = "gpuquota probe --allocate 2Gi --allocate 3Gi --allocate-host 64Mi --hold 1h";
    space.create(&[on(vendor, "greedy", "4Gi", greedy)]);

    // The limit, and the size that the program is told.
    let logs = space.wait_logs("greedy", "stats:");
    for expected in [&format!("vendor={vendor} total=4Gi "), "granted: 2Gi", out_of_memory] {
        assert_has(&logs, expected);
    }
    assert_has(&logs, "gpu_allocated=2Gi cpu_allocated=64Mi");

    // The figures in status are the driver's.
    let [used] = held(vendor)[..] else { panic!("not one GPU in use") };
    let memory = space.wait_condition("greedy", "Memory", &format!("used={} ", used.ceil_mib()));
    assert_has(&memory, "False AllocationDenied");
    assert!(memory.contains(" denied=1 asked=3Gi gpus="), "{memory}");
    assert!(
        figure(&memory, " host=") >= Bytes::mib(64) && figure(&memory, " peak=") >= used,
        "{memory}"
    );
    space.wait_condition("greedy", "Enforced", "True Limiter");
    space.wait_event("greedy", "was denied 3Gi of GPU memory: its limit is 4Gi");
    space.wait_quota(
        "q",
        json!({"reserved": "4Gi", "used": used.ceil_mib().to_string(), "denied": 1}),
    );

    // The neighbour reserves the GPU to its last byte, and gets all of it but a context.
    space.create(&[on(vendor, "rest", "11838Mi", "gpuquota probe --allocate all --hold 1h")]);
    let granted = figure(&space.wait_logs("rest", "stats:"), "granted: ");
    assert!(granted >= Bytes::mib(11_438), "{granted}");
    let [both] = held(vendor)[..] else { panic!("not on one GPU") };
    assert!(both >= used.saturating_add(granted));
    space.kubectl("delete pod rest greedy").succeeds();

    space.create(&[on(vendor, "shell", "2Gi", "exec sleep 1h")]);
    space.wait_phase("shell", "Running");
    let devices = space.exec("shell", "gpuquota devices -o json").json();
    assert_eq!(
        items(&devices["gpus"]).iter().map(|gpu| text(&gpu["vendor"])).collect::<Vec<_>>(),
        [vendor]
    );

    // Two processes race for room that only one can have; the winner is killed, and its memory
    // must come back for the next round to have a winner.
    let race = r#"for round in 1 2 3 4 5; do
        for racer in a b; do : > /dev/shm/$racer; done
        gpuquota probe --allocate 1100Mi --hold 1h > /dev/shm/a & a=$!
        gpuquota probe --allocate 1100Mi --hold 1h > /dev/shm/b & b=$!
        until [ "$(cat /dev/shm/a /dev/shm/b | grep -cE '^(granted|denied)')" = 2 ]; do sleep 0.05; done
        cat /dev/shm/a /dev/shm/b | grep -c ^granted
        kill -9 $a $b; wait
    done"#;
    assert_eq!(
        space.exec("shell", &format!("timeout 120 sh <<'END'\n{race}\nEND")).succeeds(),
        "1\n".repeat(5)
    );
    wait_for(|| held(vendor), Vec::is_empty);
    space.wait_condition("shell", "Memory", "used=0 ");

    let evade = format!(
        "umount /etc/ld.so.preload && gpuquota probe --vendor {vendor} --allocate 2Gi --hold 1h"
    );
    let root = json!({"privileged": true, "runAsUser": 0});
    space.create(&[with(
        on(vendor, "evader", "1Gi", &evade),
        "spec.containers.0.securityContext",
        root,
    )]);
    space.wait_event("evader", "GpuMemoryLimitExceeded");
    wait_for(|| held(vendor), Vec::is_empty);
}

#[test]
fn nvidia() {
    conforms("nvidia", "CUDA_ERROR_OUT_OF_MEMORY");
}

#[test]
fn amd() {
    conforms("amd", "hipErrorOutOfMemory");
}

#[test]
fn intel() {
    conforms("intel", "ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY");
}

#[test]
fn a_model_is_honoured_and_a_pod_that_no_gpu_could_hold_stays_off_the_nodes() {
    let space = Space::new("wishes");
    let gpus = cluster::gpu_node("node-2")["status"]["gpus"].clone();
    let intel = items(&gpus).iter().find(|gpu| gpu["vendor"] == "intel").unwrap();
    let model =
        json!({"gpuquota.io/model": format!("H100,{}", text(&intel["model"]).to_uppercase())});
    space.create(&[
        with(on("", "by-model", "1Gi", "gpuquota probe"), "metadata.annotations", model),
        // Each node has 31868Mi in all, and no GPU above 16Gi.
        on("", "too-large", "20Gi", "true"),
    ]);
    space.wait_logs("by-model", "vendor=intel total=1Gi ");
    space.wait_event("too-large", "could never hold 20Gi on one GPU: the largest has 2 GPU(s)");
}
