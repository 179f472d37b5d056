//! What holds a program that avoids the limiter, and the switches for adopting that safely.

use gpuquota_size::Bytes;
use serde_json::{Value, json};

use crate::harness::{
    Space, assert_has, cluster, items, kubectl, pod, text, wait_for, wait_for_text, with,
};

const PRIVILEGED: &str = "spec.containers.0.securityContext";

/// Runs `script` with no limiter, as a static or musl program would run, under a limit of 1Gi.
fn evading(name: &str, script: &str) -> Value {
    let manifest = pod(name, "1Gi", &format!("umount /etc/ld.so.preload || exit 9; {script}"));
    with(manifest, PRIVILEGED, json!({"privileged": true, "runAsUser": 0}))
}

fn exit_code(space: &Space, pod: &str) -> Value {
    space.wait_phase(pod, "Failed")["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"].clone()
}

#[test]
fn on_an_older_driver_the_watchdog_kills_within_five_seconds_and_spares_the_neighbour() {
    let space = Space::new("watchdog");
    space.create(&[pod("neighbour", "4Gi", "gpuquota probe --allocate all --hold 1h")]);
    space.wait_logs("neighbour", "granted");
    // It prints how many tenths of a second it has lived with the memory.
    let timed = "gpuquota probe --allocate 3Gi --hold 1h | {
        read -r _; read -r _; tenths=0; while sleep 0.1; do tenths=$((tenths + 1)); echo $tenths; done; }";
    space.create(&[
        evading("within", "gpuquota probe --allocate 512Mi --hold 1h"),
        evading("over", timed),
    ]);

    assert_eq!(exit_code(&space, "over"), 137);
    let tenths: u32 = space.kubectl("logs over --tail=1").succeeds().trim().parse().unwrap();
    assert!((10..=50).contains(&tenths), "killed after {tenths} tenths of a second");
    assert_has(
        &space.wait_event("over", "GpuMemoryLimitExceeded"),
        "3372Mi on one GPU: its limit is 1Gi",
    );
    assert_has(&space.wait_condition("over", "Memory", "used=0"), "False OverLimit");
    space.wait_condition(
        "within",
        "Enforced",
        "False WatchdogOnly: main: uses a GPU without the limiter",
    );
    space.wait_condition(
        "neighbour",
        "Enforced",
        "True Limiter: main: limit enforced by limiter, watchdog",
    );
    assert_eq!(cluster::driver_count().concat(), [Bytes::mib(812), Bytes::mib(4084)]);

    // The neighbour was charged 312Mi for its context, and then the measured 300Mi and 6Mi more.
    wait_for(
        || {
            space.exec("neighbour", "gpuquota devices -o json").json()["gpus"][0]["freeBytes"]
                .clone()
        },
        |free| *free == Bytes::mib(6).get(),
    );
}

#[test]
fn from_r615_the_driver_refuses_a_program_that_avoids_the_limiter() {
    let driver = cluster::OtherDriver::none();
    driver.arrive("nvidia:1x16Gi --nvidia-driver 615.71 --context-overhead 300Mi");
    let space = Space::new("r615");
    let limits = || -> Vec<u64> {
        items(&cluster::driver_status("node-2")["gpus"][0]["cgroupLimits"])
            .iter()
            .filter_map(Value::as_u64)
            .collect()
    };
    let on_node_2 =
        |pod| with(pod, "spec.nodeSelector", json!({"kubernetes.io/hostname": "node-2"}));
    // Its very first allocation, before the agent can have seen its cgroup.
    space.create(&[on_node_2(evading("a", "gpuquota probe --allocate 3Gi; exec sleep 1h"))]);
    assert_has(&space.wait_logs("a", "stats:"), "CUDA_ERROR_OUT_OF_MEMORY");
    space.wait_condition("a", "Enforced", "True Driver");
    wait_for_text("total=1Gi ", || space.exec("a", "gpuquota probe").output());
    assert_eq!(limits(), [Bytes::gib(1).get(); 2]);

    space.kubectl("annotate pod a limit.gpuquota.io/main=512Mi").succeeds();
    wait_for(limits, |limits| *limits == [Bytes::mib(512).get(); 2]);

    let borrower = on_node_2(pod("b", "1Gi", "gpuquota probe --allocate 6Gi"));
    space.create(&[with(
        borrower,
        "metadata.annotations",
        json!({"limit.gpuquota.io/main": "8Gi"}),
    )]);
    assert_has(&space.wait_logs("b", "stats:"), "granted: 6Gi");
}

#[test]
fn a_debug_container_is_charged_to_its_pod_and_unmanaged_processes_are_only_reported() {
    let space = Space::new("strangers");
    let sees_gpus = json!({"privileged": true, "runAsUser": 0});
    let driver = json!([{"name": "driver", "hostPath": {"path": "/var/lib/nvidia"}}]);
    let unlimited = json!({
        "name": "debug",
        "image": "gpuquota:dev",
        "command": ["gpuquota", "probe", "--allocate", "12Gi", "--hold", "1h"],
        "securityContext": sees_gpus,
        "volumeMounts": [{"name": "driver", "mountPath": "/usr/local/nvidia"}],
    });
    let with_driver = |name| {
        with(
            pod(name, "4Gi", "gpuquota probe --allocate 1Gi --hold 1h"),
            "spec.volumes",
            driver.clone(),
        )
    };
    space.create(&[with_driver("a")]);
    space.wait_logs("a", "granted");
    let debug = json!({"spec": {"ephemeralContainers": [unlimited]}});
    space.kubectl("patch pod a --subresource=ephemeralcontainers -p").arg(debug).succeeds();
    assert_has(
        &space.wait_event("a", "GpuMemoryLimitExceeded"),
        "13912Mi on one GPU: its limit is 4Gi",
    );
    wait_for(|| cluster::driver_count().concat(), |held| *held == [Bytes::mib(1324)]);
    space.kubectl("delete pod a").succeeds();

    let stranger = with(with_driver("stranger"), "spec.containers", json!([unlimited]));
    space.create(&[with(stranger, "spec.tolerations", json!([{"operator": "Exists"}]))]);
    let unmanaged = || cluster::gpu_node("node-1")["status"]["gpus"][0]["unmanagedBytes"].clone();
    wait_for(unmanaged, |bytes| *bytes == Bytes::mib(12_588).get());
    space.create(&[pod("b", "4Gi", "gpuquota probe --allocate 3Gi --hold 1h")]);
    space.wait_condition("b", "Memory", "used=3372Mi");
    assert_eq!(cluster::driver_count(), [[Bytes::mib(12_588)], [Bytes::mib(3372)]]);
}

#[test]
fn a_workload_that_abuses_its_ledger_harms_only_itself() {
    let space = Space::new("ledgers");
    let ledger = "/etc/gpuquota/ledger";
    let abuses = [
        ("truncates", format!(": > {ledger}")),
        ("fills", format!("head -c 20000000 /dev/zero >> {ledger}")),
        (
            "scribbles",
            format!("dd if=/dev/urandom of={ledger} bs=16 seek=2 count=9000 conv=notrunc"),
        ),
    ];
    let pods = abuses
        .each_ref()
        .map(|(name, abuse)| pod(name, "1Gi", &format!("{abuse}; echo done; exec sleep 1h")));
    space.create(&pods);
    space.create(&[pod("honest", "4Gi", "gpuquota probe --allocate 2Gi --hold 1h")]);
    for (name, _) in abuses {
        space.wait_logs(name, "done");
        // Either the limiter refuses or the watchdog kills.
        let outcome = space.exec(name, "gpuquota probe --allocate 3Gi --hold 60s > /dev/shm/out & p=$!
            until grep -q denied /dev/shm/out || ! kill -0 $p; do sleep 0.1; done; cat /dev/shm/out; kill $p").output();
        assert!(outcome.contains("denied: ") || outcome.contains("137"), "{name}: {outcome}");
    }
    // A mount cannot be swapped for a link or a FIFO.
    space
        .exec("honest", &format!("ln -sf /dev/zero {ledger} || mkfifo {ledger}"))
        .fails_with("File exists");
    wait_for_text("1118208", || space.exec("fills", &format!("wc -c {ledger}")).output());
    space.wait_condition("honest", "Memory", "True WithinLimit: container=main used=2348Mi");
    assert_eq!(cluster::agent_on("node-1")["status"]["containerStatuses"][0]["restartCount"], 0);
}

#[test]
fn containers_started_on_a_report_only_node_are_measured_and_never_denied_or_killed() {
    let space = Space::new("report-only");
    space.create(&[pod("before", "1Gi", "exec sleep 1h")]);
    space.wait_phase("before", "Running");
    kubectl("label node node-1 gpuquota.io/mode=report-only").succeeds();
    space.create(&[pod("after", "1Gi", "gpuquota probe --allocate 3Gi --hold 1h")]);
    assert_has(&space.wait_logs("after", "stats:"), "granted: 3Gi");
    space.exec("before", "gpuquota probe --allocate 3Gi").fails_with("denied");
    kubectl("label node node-1 gpuquota.io/mode-").succeeds();

    space.wait_condition("after", "Enforced", "False ReportOnly");
    space.wait_condition("after", "Memory", "False OverLimit: container=main used=3372Mi");
    // One that overstepped later has been killed by now.
    space.create(&[evading("control", "gpuquota probe --allocate 3Gi --hold 1h")]);
    assert_eq!(exit_code(&space, "control"), 137);
    assert_eq!(cluster::driver_count().concat(), [Bytes::mib(3372)]);
}

#[test]
fn kills_can_be_stopped_across_the_cluster_and_work_while_the_api_server_is_away() {
    let space = Space::new("stop-kills");
    cluster::system("create configmap gpuquota-stop-kills").succeeds();
    space.create(&[evading("a", "gpuquota probe --allocate 3Gi --hold 1h")]);
    space.wait_condition("a", "Enforced", "False NotManaged");
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert_eq!(cluster::driver_count().concat(), [Bytes::mib(3372)]);
    cluster::system("delete configmap gpuquota-stop-kills").succeeds();
    assert_eq!(exit_code(&space, "a"), 137);

    space.create(&[evading("b", "echo ready; sleep 3; gpuquota probe --allocate 3Gi --hold 1h")]);
    space.wait_logs("b", "ready");
    let away = cluster::ApiServerAway::new();
    wait_for(|| cluster::driver_count().concat(), |held| !held.is_empty());
    wait_for(|| cluster::driver_count().concat(), Vec::is_empty);
    drop(away);
    space.wait_event("b", "GpuMemoryLimitExceeded");
}

#[test]
fn a_pod_that_skipped_the_webhook_is_reported_as_not_managed() {
    let space = Space::new("skipped");
    let skip = |selector: Value| {
        let patch = json!([
            {"op": "test", "path": "/webhooks/1/name", "value": "pods.gpuquota.io"},
            {"op": "replace", "path": "/webhooks/1/namespaceSelector", "value": selector},
        ]);
        kubectl("patch mutatingwebhookconfiguration gpuquota-operator --type=json -p")
            .arg(patch)
            .succeeds();
    };
    skip(json!({"matchLabels": {"no-namespace": "has-this"}}));
    let is_mutated = || {
        space
            .try_create(&pod("dry-run", "1Gi", "true"))
            .arg("--dry-run=server")
            .arg("-ojson")
            .succeeds()
            .contains("managed")
    };
    wait_for(is_mutated, |mutated| !mutated);
    space.create(&[pod("a", "1Gi", "true")]);
    skip(json!({}));
    wait_for(is_mutated, |&mutated| mutated);
    space.wait_condition(
        "a",
        "Enforced",
        "False NotManaged: the pod was created without gpuquota's webhook",
    );
    assert_eq!(text(&space.get("pod/a")["status"]["phase"]), "Pending");
}
