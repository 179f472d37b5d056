//! Copies what the last release has stored. `make release-fixtures` puts the copy in the repository.

use std::{fs, path::Path};

use serde_json::{Value, json};

use super::{
    builds::{Build, release_folder},
    tenant::{Tenant, on_gpu, reports},
};
use crate::harness::{
    Run, Space, cluster, container, items, kubectl,
    node_files::{root_of, with_state_directory_full},
    pod, run, text, wait_for, with,
};

const NODES: [&str; 2] = ["node-1", "node-2"];
const RECORDS: &str = "clustergpuusagerecords";
/// Release 0.2.0 has none of these.
const TEAM_KINDS: [&str; 5] =
    ["clustergpumemoryquotas", "gpumeters", "gpuusagejournals", RECORDS, "gpuusagerecords"];
/// In place of the present, so that a command gives the same answer on any later day.
const FAR_FUTURE: &str = "9000-01-01";

/// Adds, for the while, pods that fill the fields which are mostly empty. `gpu` is one of `node-1`'s.
pub(super) fn record(space: &Space, gpu: &str) {
    let folder = release_folder().join("fixtures");
    run("rm", "-rf").arg(folder.display()).succeeds();
    fs::create_dir(&folder).unwrap();

    kubectl("create priorityclass urgent --value=100").succeeds();
    let has_teams = kubectl("get crds --output=name").succeeds().contains(RECORDS);
    if has_teams {
        space.create(&[cluster_quota(space)]);
        wait_for(|| space.get("gpuusagerecords"), |list| !items(&list["items"]).is_empty());
    }
    let lowered = Tenant::borrower("lowered".into()).on("nvidia", gpu).manifest;
    space.create(&[with(lowered, "metadata.labels", Value::Null), job_that_is_killed(gpu)]);
    space.wait_logs("lowered", "granted: ");
    space.kubectl("annotate --overwrite pod lowered limit.gpuquota.io/main=1Gi").succeeds();
    space.wait_condition("lowered", "Memory", " limit=1Gi ");
    wait_for(reports, |reports| reports.iter().any(|one| one["stops"] == 1));
    with_state_directory_full("node-1", || {
        space.create(&[on_gpu(pod("unmade", "1Gi", "exec sleep 1d"), gpu)]);
        space.wait_event("unmade", "cannot write its state");
        space.wait_condition("unmade", "Memory", "False WaitingForGpuMemory");
        // The files and the objects are to tell of one moment.
        wait_for(
            || {
                let before = figures(space, has_teams);
                copy_all(space, &folder, has_teams);
                before == figures(space, has_teams)
            },
            |&stood_still| stood_still,
        );
    });
    space.kubectl("delete job killed --cascade=foreground").succeeds();
    space.kubectl("delete pod lowered unmade").succeeds();
    kubectl("delete priorityclass urgent").succeeds();
    if has_teams {
        kubectl("delete clustergpumemoryquota team").succeeds();
    }
}

/// It has room for every pod.
fn cluster_quota(space: &Space) -> Value {
    json!({
        "apiVersion": "gpuquota.io/v1alpha1",
        "kind": "ClusterGpuMemoryQuota",
        "metadata": {"name": "team"},
        "spec": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": space.name}},
            "total": "100Gi",
            "cohort": "all",
            "overQuotaLimit": "10Gi",
            "perPod": {"maxLimit": "100Gi"},
            "preemption": "LowerPriority",
            "idleTimeout": "8h",
        },
    })
}

/// The watchdog kills one container, and the other keeps the pod running.
fn job_that_is_killed(gpu: &str) -> Value {
    let script = "umount /etc/ld.so.preload && exec gpuquota probe --allocate 3Gi --hold 1d";
    let mut pod = on_gpu(pod("killed", "512Mi", script), gpu);
    let spec = &mut pod["spec"];
    spec["containers"][0]["securityContext"] = json!({"privileged": true, "runAsUser": 0});
    spec["containers"].as_array_mut().unwrap().push(container("idle", "512Mi", "exec sleep 1d"));
    spec["priorityClassName"] = json!("urgent");
    let template =
        json!({"metadata": {"annotations": pod["metadata"]["annotations"]}, "spec": pod["spec"]});
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "killed"},
        "spec": {"template": template},
    })
}

fn figures(space: &Space, has_teams: bool) -> (Vec<Value>, Vec<Value>, Option<Value>) {
    let conditions = space.pods().iter().map(|pod| pod["status"]["conditions"].clone()).collect();
    (reports(), conditions, has_teams.then(|| space.get(RECORDS)["items"].take()))
}

fn copy_all(space: &Space, folder: &Path, has_teams: bool) {
    let write = |name: &str, document: Value| {
        let text = serde_json::to_string_pretty(&document).unwrap() + "\n";
        let repository = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap();
        let path = format!("{}/", repository.display());
        assert!(!text.contains(&path), "{name} names a folder of this machine");
        fs::write(folder.join(format!("{name}.json")), text).unwrap();
    };
    let list = |get: Run| get.arg("--output=json").json()["items"].take();
    let only = |mut list: Value, keep: fn(&Value) -> bool| {
        list.as_array_mut().unwrap().retain(keep);
        list
    };
    write("gpumemoryquotas", list(space.kubectl("get gmq")));
    write("gpunodes", list(kubectl("get gpunodes")));
    write("pods", list(space.kubectl("get pods")));
    for kind in TEAM_KINDS.into_iter().filter(|_| has_teams) {
        write(kind, list(space.kubectl("get").arg(kind)));
    }
    let is_a_warning_or_ours =
        |event: &Value| event["type"] == "Warning" || text(&event["reason"]).starts_with("Gpu");
    write("events", only(list(space.kubectl("get events")), is_a_warning_or_ours));
    write("leases", list(cluster::system("get leases")));
    let is_keyring = |secret: &Value| secret["data"]["keyring.json"].is_string();
    write("secrets", only(list(cluster::system("get secrets")), is_keyring));

    let killed = space.get("pods -l job-name=killed");
    let killed = text(&items(&killed["items"])[0]["metadata"]["name"]);
    let explain =
        ["reserved-nvidia", "first-amd", "waiter", killed].map(|pod| format!("explain {pod}"));
    let others = match has_teams {
        true => vec![
            "queue".into(),
            format!("recommend --since {FAR_FUTURE}"),
            format!("report --since 2020-01-01 --until {FAR_FUTURE} --by workload,quota,model"),
        ],
        false => vec!["recommend".into()],
    };
    let commands = ["top", "nodes"].map(String::from).into_iter().chain(others).chain(explain);
    let answer = |command: String| {
        let words = format!("{command} -n {} -o json", space.name);
        json!({"arguments": words, "output": Build::LastRelease.plugin(&words).json()})
    };
    write("plugin", commands.map(answer).collect());

    for node in NODES {
        // It keeps trying to make the files that the full folder refuses.
        let _still = cluster::Paused::new(cluster::agent_on(node));
        run("tar", "--create --gzip --sort=name --mtime=@0 --numeric-owner")
            .arg("--exclude=filler")
            .arg("--exclude=*.so")
            .arg(format!("--file={}", folder.join(format!("{node}.tar.gz")).display()))
            .arg(format!("--directory={}", root_of(node).join("var/lib/gpuquota").display()))
            .arg(".")
            .succeeds();
    }
}
