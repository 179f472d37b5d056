//! The agent's Lease, and a full state directory.

use std::{env, fs, path::Path};

use serde_json::json;

use crate::harness::{
    Space, assert_has, cluster, kubectl, pod, text, wait_for, wait_for_text, with,
};

const STATE: &str = "/var/lib/gpuquota";

#[test]
fn an_agent_renews_its_own_lease_and_may_touch_no_other() {
    let lease = || cluster::system("get lease node-2 -o json").json();
    let (first, node) = (lease(), kubectl("get node node-2 -o json").json());
    assert_eq!(first["metadata"]["ownerReferences"][0]["uid"], node["metadata"]["uid"]);

    let token = cluster::system("create token gpuquota-agent --bound-object-kind=Pod")
        .arg(format!(
            "--bound-object-name={}",
            text(&cluster::agent_on("node-2")["metadata"]["name"])
        ))
        .succeeds();
    let config = Path::new(&env::var("GPUQUOTA_CLUSTER_DIR").unwrap()).join("run/agent.kubeconfig");
    let own = kubectl("config view --minify --flatten -o json").json();
    fs::write(&config, with(own, "users.0.user", json!({"token": token})).to_string()).unwrap();
    let renew = |name: &str| {
        cluster::system("apply --server-side --force-conflicts --dry-run=server -f - --kubeconfig")
            .arg(config.display())
            .input(&json!({
                "apiVersion": "coordination.k8s.io/v1",
                "kind": "Lease",
                "metadata": {"name": name},
                "spec": {"holderIdentity": "someone"},
            }))
    };
    renew("node-2").succeeds();
    for other in ["node-1", "gpuquota-operator"] {
        renew(other).fails_with("only its own node's GpuNode and Lease");
    }
    wait_for(lease, |later| later["spec"]["renewTime"] != first["spec"]["renewTime"]);
}

/// The agent of `node-1` has a small disk of its own, until this is dropped.
struct SmallDisk;

impl SmallDisk {
    fn new() -> Self {
        cluster::on_node("node-1", &format!("mount -t tmpfs -o size=8m small {STATE}")).succeeds();
        cluster::restart_agent("node-1");
        Self
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        cluster::on_node("node-1", &format!("umount --lazy {STATE}")).succeeds();
        cluster::restart_agent("node-1");
    }
}

fn agent_metrics() -> String {
    let agent = cluster::agent_on("node-1");
    let pods = "/api/v1/namespaces/gpuquota-system/pods";
    let name = text(&agent["metadata"]["name"]);
    kubectl(&format!("get --raw {pods}/{name}:8080/proxy/metrics")).output()
}

#[test]
fn on_a_full_disk_old_pods_keep_their_limits_and_new_ones_wait_even_through_a_restart() {
    let _disk = SmallDisk::new();
    let space = Space::new("full-disk");
    space.create(&[pod("old", "2Gi", "echo started; sleep 3600")]);
    space.wait_logs("old", "started");
    let fill = format!("dd if=/dev/zero of={STATE}/filler bs=4k");
    cluster::on_node("node-1", &fill).fails_with("No space left");

    space.create(&[pod("new", "2Gi", "gpuquota probe --allocate 1Gi --allocate 1Gi; true")]);
    space.wait_event("new", "cannot write its state directory");
    cluster::restart_agent("node-1");
    wait_for_text(r#"gpuquota_agent_unsaved_containers{node="node-1"} 1"#, agent_metrics);
    space.exec("old", "gpuquota probe --allocate 2Gi").fails_with("denied");
    space.wait_condition("old", "Memory", "denied=1");

    cluster::on_node("node-1", &format!("rm {STATE}/filler")).succeeds();
    assert_has(&space.wait_logs("new", "denied"), "granted: 1Gi");
    assert_has(&agent_metrics(), r#"gpuquota_agent_unsaved_containers{node="node-1"} 0"#);
}
