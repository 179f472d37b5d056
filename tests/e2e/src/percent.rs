//! Pods that ask for a share of whichever GPU they get.

use serde_json::{Value, json};

use crate::harness::{Space, assert_has, cluster, kubectl, pod, wait_for, with};

const FILL: &str = "exec gpuquota probe --allocate all --hold 1h";

fn asking(name: &str, limits: Value, node: Option<&str>) -> Value {
    let pod = with(pod(name, "", FILL), "spec.containers.0.resources.limits", limits);
    with(pod, "spec.nodeSelector", json!(node.map(|node| json!({"kubernetes.io/hostname": node}))))
}

fn share(name: &str, percent: u64, node: Option<&str>) -> Value {
    asking(name, json!({"gpuquota.io/memory-percent": percent}), node)
}

#[test]
fn a_share_is_sized_by_its_gpu_on_a_pool_that_was_empty_and_on_mixed_sizes() {
    let driver = cluster::OtherDriver::none();
    let space = Space::new("percent");
    kubectl("label namespace").arg(&space.name).arg("gpuquota.io/compat=enabled").succeeds();
    space.quota("q", json!({"total": "17Gi"}));
    space.create(&[share("half", 50, Some("node-2"))]);
    space.wait_quota("q", json!({"reserved": "16Gi"}));

    // Half of the GPU that comes is more than the pod was charged.
    driver.arrive("nvidia:2x40Gi");
    space.wait_condition("half", "Admitted", "asked 20255Mi, above spec.total of 17Gi");
    space.wait_quota("q", json!({"reserved": "0"}));
    space.quota("q", json!({"total": "100Gi"}));
    assert_has(&space.wait_logs("half", "granted"), "total=20255Mi");

    let whole = asking("whole", json!({"nvidia.com/gpu": 1}), None);
    space.create(&[with(whole, "metadata.annotations", json!({"gpuquota.io/avoid-gpu-ids": cluster::gpu_node("node-2")["status"]["gpus"][1]["id"]}))]);
    assert_has(&space.wait_logs("whole", "granted"), "total=15934Mi");
    space.create(&[with(
        share("foreign", 10, Some("node-1")),
        "spec.schedulerName",
        json!("second-scheduler"),
    )]);
    assert_has(&space.wait_logs("foreign", "granted"), "total=1593Mi");
    space.wait_quota("q", json!({"reserved": "37782Mi"}));
}

#[test]
fn a_whole_gpu_beside_a_display_server_is_what_is_free() {
    let space = Space::new("display");
    let server = json!({
        "name": "main",
        "image": "gpuquota:dev",
        "command": ["gpuquota", "probe", "--allocate", "2Mi", "--hold", "1h"],
        "securityContext": {"privileged": true, "runAsUser": 0},
        "volumeMounts": [{"name": "driver", "mountPath": "/usr/local/nvidia"}],
    });
    let mut display = with(pod("display", "", ""), "spec.containers", json!([server]));
    display["spec"]["volumes"] =
        json!([{"name": "driver", "hostPath": {"path": "/var/lib/nvidia"}}]);
    space.create(&[with(display, "spec.tolerations", json!([{"operator": "Exists"}]))]);
    let unmanaged = || cluster::gpu_node("node-1")["status"]["gpus"][0]["unmanagedBytes"].clone();
    wait_for(unmanaged, |bytes| *bytes == 302 << 20);

    space.create(&["a", "b"].map(|name| share(name, 100, Some("node-1"))));
    let logs = ["a", "b"].map(|name| space.wait_logs(name, "granted")).concat();
    assert!(logs.contains("total=15632Mi") && logs.contains("total=15934Mi"), "{logs}");
}
