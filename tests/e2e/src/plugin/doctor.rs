//! `doctor`, against real faults.

use std::{env, thread};

use serde_json::{Value, json};

use super::gpuquota;
use crate::harness::{
    Space, assert_has, cluster, items, kubectl, pod, text, wait_for, wait_for_text, with,
};

/// Waits until the check has a fault that says `expected`, and gives its fix.
fn wait_fault(check: &str, expected: &str) -> String {
    let find = || {
        let report: Value = serde_json::from_str(&gpuquota("doctor -o json").output()).unwrap();
        let faults = items(&report["items"]).iter().filter(|one| one["status"] == "Fault");
        faults.cloned().collect::<Vec<_>>()
    };
    let is_it = |one: &Value| one["check"] == check && one.to_string().contains(expected);
    let faults = wait_for(find, |faults| faults.iter().any(is_it));
    text(&faults.into_iter().find(is_it).unwrap()["fix"]).into()
}

fn wait_until_well() {
    wait_for_text("\n0 faults", || gpuquota("doctor").output());
}

/// The webhook names a Service that does not exist, until this is dropped.
struct BrokenWebhook;

impl BrokenWebhook {
    fn new() -> Self {
        Self::point_at("nowhere");
        Self
    }

    fn point_at(service: &str) {
        let hook =
            json!({"name": "pods.gpuquota.io", "clientConfig": {"service": {"name": service}}});
        let patch =
            kubectl("patch mutatingwebhookconfiguration gpuquota-operator --field-manager=helm -p");
        patch.arg(json!({"webhooks": [hook]})).succeeds();
    }
}

impl Drop for BrokenWebhook {
    fn drop(&mut self) {
        Self::point_at("gpuquota-operator");
    }
}

/// An agent is silent only after 40 s, so two other faults are made and found meanwhile.
#[test]
fn doctor_finds_a_silent_agent_a_broken_webhook_and_another_plugin() {
    wait_until_well();
    assert!(!gpuquota("doctor").succeeds().contains("unchecked"));
    let paused = cluster::Paused::new(cluster::agent_on("node-2"));
    thread::scope(|scope| {
        scope.spawn(move || {
            assert_has(&wait_fault("reports", "node-2"), "reaches the API server");
            drop(paused);
        });
        let broken = BrokenWebhook::new();
        assert_has(&wait_fault("webhook", "nowhere"), "check the Service gpuquota-operator");
        gpuquota("doctor").fails_with("no GPU pod can be created");
        drop(broken);
        finds_another_plugin();
    });
    cluster::wait_until_settled();
    wait_until_well();
}

fn finds_another_plugin() {
    let space = Space::new("doctor");
    let gpu = cluster::gpu_node("node-1")["status"]["gpus"][0]["id"].clone();
    let plugin = cluster::on_node("node-1", "").arg(env::var("OTHER_PLUGIN").unwrap());
    let mut plugin = plugin.arg(text(&gpu)).spawn();
    let mut theirs = with(
        pod("theirs", "", "exec sleep 1h"),
        "spec.tolerations",
        json!([{"operator": "Exists"}]),
    );
    theirs["spec"]["containers"][0]["resources"]["limits"] = json!({"example.com/gpu": 1});
    space.create(&[theirs]);
    assert_has(&wait_fault("other-plugins", "example.com/gpu"), "agent.excludeGpus");
    space.kubectl("delete pod theirs").succeeds();
    cluster::on_node("node-1", "rm /var/lib/kubelet/device-plugins/other.sock").succeeds();
    plugin.wait().unwrap();
}

#[test]
fn doctor_finds_a_missing_runtime_class() {
    let _restored = cluster::Values;
    cluster::upgrade("--set runtimeClassName=absent").succeeds();
    assert_has(
        &wait_fault("runtime-class", "RuntimeClass absent does not exist"),
        "runtimeClassName",
    );
    wait_for_text("RuntimeClass \"absent\" not found", || cluster::try_gpu_pod().output());
}

#[test]
fn doctor_waits_for_the_next_leader_when_the_operator_is_replaced() {
    wait_until_well();
    cluster::system("rollout restart deployment/gpuquota-operator").succeeds();
    cluster::system("rollout status deployment/gpuquota-operator").succeeds();
    assert_has(&gpuquota("doctor").output(), "\n0 faults");
    cluster::wait_until_settled();
}
