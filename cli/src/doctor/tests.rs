use gpuquota_crds::node::NodeStatus;
use gpuquota_size::Bytes;
use k8s_openapi::{api::core::v1::Node, jiff::SignedDuration};
use serde_json::{Value, json};

use super::{
    observe::{GpuPod, Server},
    *,
};
use crate::{
    cluster::Failure,
    fixtures::{CREATED, gpu_node, object, pod, set_ready},
};

fn workload(container: Value) -> Value {
    let pod = json!({"nodeSelector": {"gpu": "yes"}, "containers": [container]});
    json!({"spec": {"replicas": 2, "selector": {}, "template": {"spec": pod}}})
}

fn lease() -> Value {
    json!({"spec": {"holderIdentity": "one", "renewTime": "2026-01-01T00:00:00.000000Z"}})
}

fn server(container: Value, ready: i32) -> Server {
    let mut deployment = workload(container);
    deployment["status"] = json!({"readyReplicas": ready});
    Server { deployment: Ok(Some(object(deployment))), lease: Ok(Some(object(lease()))) }
}

fn operator(flag: &str, ready: i32) -> Server {
    server(json!({"name": "operator", "args": [flag]}), ready)
}

fn scheduler(tag: &str) -> Server {
    server(json!({"name": "kube-scheduler", "image": format!("host:5000/kube-scheduler:{tag}")}), 2)
}

fn gpu_pod(enforcement: &str) -> GpuPod {
    let (namespace, name, labels) =
        ("team".into(), "a".into(), [("app".into(), "a".into())].into());
    GpuPod { namespace, name, labels, enforcement: enforcement.into() }
}

fn healthy() -> Observed {
    let names = |names: &[&str]| names.iter().map(ToString::to_string).collect::<Vec<_>>();
    let node = json!({
        "metadata": {"name": "node-1", "labels": {"gpu": "yes"}},
        "status": {"allocatable": {"gpuquota.io/memory": "32Gi", "gpuquota.io/gpu": "220", "nvidia.com/gpu": "0"}},
    });
    let agent = json!({
        "metadata": {"labels": {"app.kubernetes.io/component": "agent"}},
        "spec": {"nodeName": "node-1", "containers": []},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    });
    Observed {
        namespace: "gpuquota-system".into(),
        now: CREATED.parse().unwrap(),
        version: Ok("v1.34.1-eks-113cf36".into()),
        resources: names(&admission::RESOURCES),
        webhook: Ok(Some(Default::default())),
        dry_run: Ok(pod("a", "64Mi").build()),
        policies: Ok(names(&["gpuquota-pods", "gpuquota-agent"])),
        bound_policies: Ok(names(&["gpuquota-pods", "gpuquota-agent"])),
        runtime_classes: Ok([("nvidia".into(), "nvidia".into())].into()),
        operator: operator("--replace-scheduler=default-scheduler", 2),
        scheduler: scheduler("v1.34.3"),
        agents: Ok(Some(object(workload(json!({"name": "agent"}))))),
        agent_leases: Ok([("node-1".into(), object(lease()))].into()),
        own_pods: Ok(vec![object(agent)]),
        nodes: Ok([("node-1".into(), object(node))].into()),
        gpu_nodes: Ok([("node-1".into(), gpu_node("node-1", |_| ()).status.unwrap())].into()),
        kills_stopped: Ok(false),
        pods: Ok(vec![gpu_pod("Limiter")]),
        quotas: Ok(vec![object(
            json!({"metadata": {"name": "all"}, "spec": {"total": "8Gi", "namespaceSelector": {"matchLabels": {"a": "b"}}}}),
        )]),
        namespaces: Ok([("team".into(), [("a".into(), "b".into())].into())].into()),
        resource_quotas: Ok(vec![object(json!({
            "metadata": {"namespace": "team", "name": "old"},
            "spec": {"hard": {"requests.nvidia.com/gpu": "2", "limits.nvidia.com/gpumem": "40k"}},
        }))]),
    }
}

fn node(seen: &mut Observed) -> &mut Node {
    seen.nodes.as_mut().unwrap().get_mut("node-1").unwrap()
}

fn report(seen: &mut Observed) -> &mut NodeStatus {
    seen.gpu_nodes.as_mut().unwrap().get_mut("node-1").unwrap()
}

fn advertise(seen: &mut Observed, resource: &str, amount: &str) {
    let status = node(seen).status.as_mut().unwrap();
    status.allocatable.as_mut().unwrap().insert(resource.into(), object(json!(amount)));
}

fn refused<T>(code: u16, message: &str) -> Result<T, Failure> {
    Err(Failure { code: Some(code), message: message.into() })
}

/// Asserts all that is not well after `change`, as "VERDICT CHECK", and a part of what is printed.
#[track_caller]
fn finds(expected: &str, part: &str, change: impl FnOnce(&mut Observed)) {
    let mut seen = healthy();
    change(&mut seen);
    let findings = diagnose(&seen);
    let text = page(&findings, false).draw(Default::default());
    let troubles = findings.iter().filter(|one| one.status != Verdict::Ok);
    let troubles: Vec<_> = troubles.map(|one| format!("{:?} {}", one.status, one.check)).collect();
    assert!(troubles.join(", ") == expected && text.contains(part), "{text}");
    assert!(findings.iter().all(|one| one.status != Verdict::Fault || one.fix.is_some()));
}

#[test]
fn an_install_is_whole_absent_or_out_of_sight() {
    finds("", "0 faults, 0 warnings.", |_| ());
    finds("Fault crds", "- gpuusagerecords", |seen| _ = seen.resources.pop());
    finds("Fault crds", "not installed", |seen| {
        (seen.resources, seen.operator.deployment) = (vec![], Ok(None))
    });
    finds("Unchecked pods, Unchecked namespaces", "you lack the right to list pods", |seen| {
        seen.pods = refused(403, "x cannot list pods")
    });
    finds("Fault pods, Fault namespaces", "etcd is down", |seen| {
        seen.pods = refused(500, "etcd is down")
    });
}

#[test]
fn servers_must_be_ready_leading_and_of_a_supported_version() {
    finds("Fault operator", "no replica is ready", |seen| seen.operator = operator("", 0));
    finds("Warning operator", "1 of 2", |seen| seen.operator = operator("", 1));
    finds("Fault operator, Fault scheduler, Fault reports", "renews its Lease", |seen| {
        seen.now += SignedDuration::from_mins(2)
    });
    finds("Fault scheduler", "no Deployment", |seen| seen.scheduler.deployment = Ok(None));
    finds("Warning scheduler", "it is off", |seen| {
        (seen.scheduler.deployment, seen.operator) = (Ok(None), operator("", 2))
    });
    for (tag, verdict) in [
        ("v1.33.0", "Warning"),
        ("v1.32.9", "Fault"),
        ("v1.35.0@sha256:ab", "Fault"),
        ("dev", "Unchecked"),
    ] {
        finds(&format!("{verdict} scheduler"), "kube-scheduler", |seen| {
            seen.scheduler = scheduler(tag)
        });
    }
}

#[test]
fn the_dry_runs_answer_decides_the_webhooks_fix() {
    for (expected, message, part) in [
        (
            "Fault webhook",
            r#"failed calling webhook "pods.gpuquota.io": x509: unknown authority"#,
            "caBundle",
        ),
        (
            "Fault webhook",
            r#"failed calling webhook "pods.gpuquota.io": context deadline exceeded"#,
            "operator.webhookPort",
        ),
        (
            "Fault webhook",
            r#"webhook "pods.gpuquota.io": Post "/pods?timeout=10s": service not found"#,
            "check the Service",
        ),
        ("", r#"admission webhook "pods.gpuquota.io" denied the request"#, "answers"),
        ("Unchecked webhook", r#"failed calling webhook "other.example.com""#, "something else"),
    ] {
        finds(expected, part, |seen| seen.dry_run = refused(500, message));
    }
    finds("Fault webhook", "without calling the webhook", |seen| {
        seen.dry_run = Ok(Default::default())
    });
    finds("Fault webhook", "is missing", |seen| seen.webhook = Ok(None));
    finds("Fault policies", "- gpuquota-pods", |seen| {
        seen.bound_policies = Ok(vec!["gpuquota-agent".into()])
    });
}

#[test]
fn a_runtime_class_must_exist_and_be_served() {
    finds("Fault runtime-class", "nvida does not exist", |seen| {
        seen.operator = operator("--runtime-class=nvida", 2)
    });
    finds("Fault runtime-class", "no handler nvidia", |seen| {
        seen.operator = operator("--runtime-class=nvidia", 2);
        node(seen).status.as_mut().unwrap().runtime_handlers =
            Some(vec![object(json!({"name": "runc"}))]);
    });
}

#[test]
fn each_labelled_node_needs_an_agent_that_reports_healthy_gpus() {
    finds("Fault agents, Warning reports", "label node NODE gpu=yes", |seen| {
        node(seen).metadata.labels = None
    });
    finds("Fault agents", "has no agent", |seen| seen.own_pods = Ok(Vec::new()));
    finds("Fault agents", "node-1: it is not ready", |seen| {
        seen.own_pods.as_mut().unwrap()[0].status = None
    });
    finds("Fault reports", "is not reporting", |seen| {
        set_ready(report(seen), "AgentUnreachable", "");
        advertise(seen, "gpuquota.io/memory", "0");
    });
    finds("Fault gpus", "finds no GPU", |seen| report(seen).gpus.clear());
    finds("Fault gpus", "node-1 GPU-1", |seen| report(seen).gpus[1].healthy = false);
    finds("Warning gpus", "GPU-0: 1Gi", |seen| {
        report(seen).gpus[0].unmanaged_bytes = Bytes::gib(1)
    });
    finds("Fault node-resources", "16Gi of 32Gi", |seen| {
        advertise(seen, "gpuquota.io/memory", "16Gi")
    });
    finds("Fault node-resources", "devicePluginDir", |seen| {
        advertise(seen, "gpuquota.io/gpu", "0")
    });
}

#[test]
fn another_plugin_is_a_fault_only_on_our_gpus() {
    finds("Fault other-plugins", "nvidia.com/gpu.shared", |seen| {
        advertise(seen, "nvidia.com/gpu.shared", "8")
    });
    finds("Warning other-plugins", "example.com/gpu", |seen| {
        advertise(seen, "example.com/gpu", "1")
    });
    finds("Fault other-plugins", "GPU-0", |seen| {
        report(seen).gpus[0].unavailable = Some("another device plugin has it".into())
    });
    finds("", "none offers", |seen| {
        ["amd.com/gpu", "nvidia.com/mig-1g.5gb", "nvidia.com/gpu"]
            .iter()
            .for_each(|name| advertise(seen, name, "1"));
        report(seen).gpus[1].usable_bytes = Bytes::ZERO;
    });
}

#[test]
fn weakened_enforcement_is_named() {
    finds("Warning switches", "delete configmap", |seen| seen.kills_stopped = Ok(true));
    finds("Warning switches", "gpuquota.io/mode-", |seen| {
        node(seen)
            .metadata
            .labels
            .as_mut()
            .unwrap()
            .insert("gpuquota.io/mode".into(), "report-only".into());
    });
    finds("Fault pods", "and 2 more", |seen| seen.pods = Ok(vec![gpu_pod("NotManaged"); 7]));
    let status =
        json!({"conditions": [{"type": "Ready", "status": "False", "message": "spec.total: bad"}]});
    let metadata = json!({"namespace": "team", "name": "q"});
    let quota = json!({"metadata": metadata, "spec": {"total": "bad"}, "status": status});
    finds("Fault quotas", "team/q: spec.total: bad", |seen| seen.quotas = Ok(vec![object(quota)]));
}

#[test]
fn only_an_enforced_total_that_selects_the_pod_bounds_it() {
    let selecting = |app| json!({"total": "8Gi", "selector": {"matchLabels": {"app": app}}});
    for (expected, spec) in [
        ("", selecting("a")),
        ("Warning namespaces", selecting("b")),
        ("Warning namespaces", json!({"total": "8Gi", "mode": "Audit"})),
        ("Warning namespaces", json!({"perPod": {"max": "8Gi"}})),
    ] {
        let quota = json!({"metadata": {"namespace": "team", "name": "q"}, "spec": spec});
        finds(expected, "", |seen| seen.quotas = Ok(vec![object(quota)]));
    }
}

#[test]
fn a_webhook_that_quotas_depend_on_must_not_fail_open() {
    for (expected, name) in [("Fault webhook", "pods"), ("Fault webhook", "compat"), ("", "advice")]
    {
        let hook = json!({"name": format!("{name}.gpuquota.io"), "failurePolicy": "Ignore"});
        finds(expected, "", |seen| seen.webhook = Ok(Some(object(json!({"webhooks": [hook]})))));
    }
}

#[test]
fn a_namespace_that_nothing_bounds_is_named() {
    finds("Warning namespaces", "- team", |seen| seen.namespaces = Ok(Default::default()));
    finds("Warning namespaces", r#""spec":{"total":"32Gi"}"#, |seen| {
        let labels = seen.namespaces.as_mut().unwrap().get_mut("team").unwrap();
        labels.insert("gpuquota.io/compat".into(), "enabled".into());
    });
}
