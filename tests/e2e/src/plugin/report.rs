//! Usage is billed through restarts and deletions, and those who may read it can.

use gpuquota_size::Bytes;
use serde_json::{Value, json};

use super::gpuquota;
use crate::harness::{
    Space, assert_has, cluster, integral::Integral, items, kubectl, pod, wait_for, wait_for_text,
    with,
};

fn row(space: &Space, workload: &str) -> Value {
    let list =
        gpuquota(&format!("report -n {} --by workload,quota,model -o json", space.name)).json();
    items(&list["items"])
        .iter()
        .find(|row| row["workload"] == workload)
        .cloned()
        .unwrap_or_default()
}

fn figure(row: &Value, name: &str) -> f64 {
    row[format!("{name}ByteSeconds")].as_f64().unwrap_or(0.0)
}

#[test]
fn a_deleted_job_is_billed_and_sized_even_with_no_operator_and_after_its_namespace() {
    let space = Space::new("report");
    space.quota("q", json!({"total": "64Gi", "allowExclusive": true}));
    space.kubectl("create rolebinding view --clusterrole=gpuquota-view --user=tenant").succeeds();
    space.kubectl("create role pods --verb=list --resource=pods").succeeds();
    space.kubectl("create rolebinding pods --role=pods --user=tenant").succeeds();
    let script =
        "until [ -e /dev/shm/go ]; do sleep 0.1; done; gpuquota probe --allocate 1Gi --hold 10s";
    let template =
        json!({"metadata": {"labels": {"app": "train"}}, "spec": pod("", "4Gi", script)["spec"]});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train"}, "spec": {"template": template}});
    let exclusive = json!({"gpuquota.io/exclusive": "true"});
    space.create(&[
        job,
        with(pod("alone", "1Gi", "exec sleep 3600"), "metadata.annotations", exclusive),
    ]);
    wait_for(
        || space.pods(),
        |all| all.iter().filter(|it| it["status"]["phase"] == "Running").count() == 2,
    );

    let (integral, down) = (Integral::start(), cluster::OperatorDown::new());
    space.exec("job/train", "touch /dev/shm/go").succeeds();
    wait_for(|| space.get("job/train"), |job| job["status"]["succeeded"] == 1);
    space.kubectl("delete job train --cascade=foreground").succeeds();
    let held = integral.finish();
    kubectl("-n gpuquota-system delete pods -l app.kubernetes.io/component=agent").succeeds();
    drop(down);

    // The agent reads the driver about once a second, and may be late on a busy machine.
    let is_close = |row: &Value| (0.7..1.3).contains(&(figure(row, "used") / held));
    let job = wait_for(|| row(&space, "job/train"), is_close);
    assert_eq!(job["quota"], format!("{}/q", space.name));
    assert!(figure(&job, "reserved") > 2.0 * held && figure(&job, "wasted") > held, "{job}");
    let alone = wait_for(|| row(&space, "pod/alone"), |row| figure(row, "unmeasured") > 0.0);
    let ten_seconds_of = |size: Bytes| 10.0 * size.get() as f64;
    assert!(figure(&alone, "reserved") > ten_seconds_of(Bytes::gib(15)), "{alone}");

    let as_tenant = |words: &str| gpuquota(&format!("--as tenant -n {} {words}", space.name));
    wait_for_text(",job/train,", || as_tenant("report --by workload -o csv").succeeds());
    let advice = as_tenant("recommend -o json").json();
    let sized = items(&advice["items"]).iter().find(|row| row["workload"] == "job/train").unwrap();
    assert_eq!(
        (&sized["pods"], &sized["recommendedBytes"]),
        (&json!(0), &json!(Bytes::mib(1792).get()))
    );
    as_tenant("report -A").fails_with("name a namespace of yours");
    gpuquota("--as tenant -n kube-system report").fails_with("cannot list");
    let before = gpuquota(&format!("report -n {} --since 9d --until 2d -o json", space.name));
    assert!(items(&before.json()["items"]).is_empty());

    let name = space.name.clone();
    drop(space);
    wait_for(|| kubectl("get namespaces").succeeds(), |all| !all.contains(&name));
    let list = gpuquota("report --by workload -o json").json();
    let kept = items(&list["items"])
        .iter()
        .find(|it| it["namespace"] == name && it["workload"] == "job/train");
    assert!(kept.is_some_and(is_close), "{list}");
    assert_has(&gpuquota("report").succeeds(), &name);
}
