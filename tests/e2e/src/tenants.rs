//! What a tenant who may edit pods cannot do.

use serde_json::{Value, json};

use crate::harness::{Space, cluster, kubectl, pod, text, with};

#[test]
fn a_tenant_cannot_lift_the_gate_or_forge_the_record() {
    let space = Space::new("tenant");
    space.kubectl("create role pods --verb=* --resource=pods,pods/status").succeeds();
    space.kubectl("create rolebinding pods --role=pods --user=tenant").succeeds();
    space.quota("q", json!({"total": "1Gi"}));
    let forged =
        json!({"record.gpuquota.io/quotas": "other", "record.gpuquota.io/max-limit": "1Ti"});
    for name in ["in", "queued"] {
        let manifest =
            with(pod(name, "1Gi", "exec sleep 1h"), "metadata.annotations", forged.clone());
        space.try_create(&manifest).arg("--as=tenant").succeeds();
    }
    space.wait_condition("queued", "Admitted", "False Queued");
    space.wait_condition("in", "Memory", "True");
    let gpu = cluster::gpu_node("node-1")["status"]["containers"][0]["gpus"][0].clone();
    let record = json!({
        "record.gpuquota.io/gpus": format!("main={}", text(&gpu)),
        "record.gpuquota.io/version": "1",
        "record.gpuquota.io/max-limit": "1Gi",
        "record.gpuquota.io/quotas": "q",
    });
    assert_eq!(space.get("pod/in")["metadata"]["annotations"], record);

    let patch = |target: &str, patch: Value| {
        space.kubectl(&format!("--as=tenant patch pod {target} -p")).arg(patch)
    };
    let annotate = |key: &str, value: Value| json!({"metadata": {"annotations": {key: value}}});
    patch("queued", json!({"spec": {"schedulingGates": null}}))
        .fails_with("only gpuquota removes the gate");
    patch("queued", json!({"metadata": {"labels": null}}))
        .fails_with("the label gpuquota.io/managed is fixed");
    patch("queued", annotate("gpuquota.io/exclusive", json!("true"))).fails_with("is fixed");
    patch("in", annotate("record.gpuquota.io/quotas", Value::Null))
        .fails_with("record.gpuquota.io/quotas is fixed");
    patch("in --subresource=status", annotate("record.gpuquota.io/max-limit", json!("1Ti")))
        .fails_with("is fixed");
    let admitted =
        json!({"status": {"conditions": [{"type": "gpuquota.io/Admitted", "status": "True"}]}});
    patch("queued --subresource=status", admitted)
        .fails_with("only gpuquota writes the conditions");

    patch("in", annotate("example.com/note", json!("allowed"))).succeeds();
    patch("queued", json!({"metadata": {"labels": {"team": "a"}}})).succeeds();
    assert_eq!(space.admitted(), ["in"]);
}

#[test]
fn an_agent_may_write_only_its_own_nodes_report() {
    let agent = cluster::agent_on("node-2");
    let token =
        cluster::system("create token gpuquota-agent --bound-object-kind=Pod --bound-object-name")
            .arg(text(&agent["metadata"]["name"]))
            .succeeds();
    let server =
        kubectl("config view --minify -o jsonpath={.clusters[0].cluster.server}").succeeds();
    let login = format!(
        "--kubeconfig=/dev/null --server={server} --insecure-skip-tls-verify --token={token}"
    );
    let as_agent = |node: &str| {
        let write =
            "apply --server-side --force-conflicts --subresource=status --dry-run=server -f -";
        kubectl(&format!("{login} {write}")).input(&json!({
            "apiVersion": "gpuquota.io/v1alpha1",
            "kind": "GpuNode",
            "metadata": {"name": node},
            "status": {"gpuCount": 9},
        }))
    };
    as_agent("node-1").fails_with("an agent may write only its own node's GpuNode");
    as_agent("node-2").succeeds();
}
