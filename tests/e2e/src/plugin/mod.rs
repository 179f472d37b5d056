//! `kubectl gpuquota`, as `make dist` builds it.

mod advice;
mod doctor;
mod idle;
mod report;
mod service;
mod tenant;
mod workloads;

use std::env;

use gpuquota_size::Bytes;
use serde_json::{Value, json};

use crate::harness::{Run, Space, assert_has, cluster, items, pod, run, wait_for, with};

const DIST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../dist/bin");

fn gpuquota(words: &str) -> Run {
    cluster::control(&format!("exec dist/bin/gpuquota {words}"))
}

/// kubectl, with the plugin on its PATH.
fn kubectl_with_plugin(words: &str) -> Run {
    let env = run("env", "").arg(format!("PATH={DIST}:{}", env::var("PATH").unwrap()));
    words.split(' ').fold(env.arg("kubectl"), Run::arg)
}

fn holding(name: &str, memory: &str, allocations: &str) -> Value {
    pod(name, memory, &format!("exec gpuquota probe {allocations} --hold 1h"))
}

fn deployment(name: &str, pod: &Value) -> Value {
    let mut spec = pod["spec"].clone();
    spec["restartPolicy"] = json!("Always");
    let labels = json!({"app": name});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
    })
}

#[test]
fn nodes_shows_what_the_driver_counts_and_kubectl_completes_names() {
    let space = Space::new("plugin");
    let borrower = holding("borrower", "2Gi", "--allocate 4Gi");
    space.create(&[with(
        borrower,
        "metadata.annotations",
        json!({"limit.gpuquota.io/main": "8Gi"}),
    )]);
    space.wait_logs("borrower", "granted: 4Gi");
    let counted: Bytes = cluster::driver_count().concat().into_iter().sum();
    let busy = |list: Value| {
        let gpus = items(&list["items"][0]["gpus"]);
        gpus.iter().find(|gpu| gpu["usedBytes"] == counted.get()).cloned()
    };
    let gpu =
        wait_for(|| busy(gpuquota("nodes node/node-1 -o json").json()), Option::is_some).unwrap();
    let bytes = |field: &str| gpu[format!("{field}Bytes")].as_u64().unwrap();
    assert_eq!(bytes("reserved"), Bytes::gib(2).get());
    assert!(bytes("reserved") + bytes("lent") >= counted.get(), "{gpu}");
    assert_eq!(bytes("reserved") + bytes("lent") + bytes("free"), bytes("usable"));
    assert_eq!(gpu["layers"], json!(["Limiter", "Watchdog"]));

    let second = kubectl_with_plugin("gpuquota nodes -l kubernetes.io/hostname=node-2").succeeds();
    assert!(
        second.contains("amd") && second.contains("intel") && !second.contains("node-1"),
        "{second}"
    );
    assert_has(&gpuquota("top -A -o yaml").succeeds(), &format!("namespace: {}", space.name));

    let on_terminal = |setting: &str| {
        let python = cluster::control(&format!("exec env TERM=xterm {setting} python3 -c"));
        python.arg("import pty; pty.spawn(['dist/bin/gpuquota', 'nodes'])").succeeds()
    };
    assert_has(&on_terminal("NO_COLOR="), "\x1b[32m");
    for plain in [on_terminal("NO_COLOR=1"), gpuquota("nodes").succeeds()] {
        assert!(plain.contains("Healthy") && !plain.contains('\x1b'), "{plain:?}");
    }

    let complete =
        |words: &str| kubectl_with_plugin(&format!("__complete gpuquota {words}")).succeeds();
    assert_eq!(complete(&format!("explain -n {} pod/b", space.name)), "pod/borrower\n:4\n");
    assert_eq!(complete(&format!("-n {} resize borrower 4Gi -c ", space.name)), "main\n:4\n");
    assert_has(&complete("rec"), "recommend\t");
}
