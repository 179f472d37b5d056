//! The chart, and the certificates that it leaves to the operator.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{
    Space, assert_has, cluster, kubectl, pod, run, wait_for, wait_for_text, with,
};

const WEBHOOK: &str = "mutatingwebhookconfiguration/gpuquota-operator";

fn ca_bundle() -> String {
    kubectl("get -o jsonpath={.webhooks[0].clientConfig.caBundle}").arg(WEBHOOK).succeeds()
}

fn render(flags: &str) -> String {
    let chart = "gpuquota charts/gpuquota -n gpuquota-system -f tests/cluster/values.yaml";
    run("helm", &format!("template {chart} {flags}")).succeeds()
}

#[test]
fn helm_test_proves_that_a_limit_holds() {
    assert_has(
        &run("helm", "test gpuquota -n gpuquota-system --logs").succeeds(),
        "The limit holds.",
    );
    cluster::system("delete pod gpuquota-test").succeeds();
}

#[test]
fn a_bad_value_is_refused_by_name() {
    for (setting, expected) in [
        ("gpuAcess=cdi", "'gpuAcess' not allowed"),
        ("operator.replica=3", "'replica' not allowed"),
        ("gpuAccess=CDI", "must be one of 'auto', 'env', 'volumeMounts', 'cdi', 'direct'"),
        ("operator.hostNetwork=true", "the kubelet uses port 10250"),
        (
            "operator.hostNetwork=true,operator.webhookPort=10260,agent.hostNetwork=true",
            "set agent.healthPort",
        ),
        ("agent.updateStrategy.rollingUpdate.maxSurge=1", "remove maxSurge"),
        ("agent.stateDir=state", "/agent/stateDir"),
        ("nvidia.driverRoot=/", "set that to the driver's own directory"),
    ] {
        cluster::upgrade(&format!("--dry-run=client --set {setting}")).fails_with(expected);
    }
}

#[test]
fn the_operator_runs_restricted_and_with_no_rights_that_it_does_not_need() {
    let restricted = "label --dry-run=server namespace gpuquota-system pod-security.kubernetes.io/enforce=restricted";
    let violations = kubectl(restricted).output();
    assert!(
        violations.contains("gpuquota-agent") && !violations.contains("gpuquota-operator"),
        "{violations}"
    );
    for component in ["operator", "agent"] {
        for right in ["list secrets", "create pods", "delete pods", "patch nodes", "patch gmq"] {
            let account =
                format!("--as=system:serviceaccount:gpuquota-system:gpuquota-{component}");
            cluster::system(&format!("auth can-i {right} {account}")).fails_with("no");
        }
    }
}

#[test]
fn a_wrong_ca_heals() {
    let sound = ca_bundle();
    let wrong = json!([{"op": "replace", "path": "/webhooks/0/clientConfig/caBundle", "value": "d3Jvbmc="}]);
    kubectl("patch --type=json").arg(WEBHOOK).arg("-p").arg(wrong).succeeds();
    wait_for(ca_bundle, |bundle| *bundle == sound);
    wait_for_text("created", || cluster::try_gpu_pod().output());
}

#[test]
fn the_chart_renders_the_same_twice_and_the_running_release_has_not_drifted() {
    let rendered = render("--kube-version=1.34.3");
    assert_has(&rendered, "name: gpuquota-uninstall");
    assert_eq!(render("--kube-version=1.34.3"), rendered);
    assert!(!render("--set uninstall.hook=false").contains("gpuquota-uninstall"));

    // What the operator writes, it writes in fields that the chart leaves out.
    let manifest = format!("{}/rendered.yaml", env!("CARGO_TARGET_TMPDIR"));
    fs::write(&manifest, render("--dry-run=server --no-hooks")).unwrap();
    assert_eq!(kubectl("diff --server-side --force-conflicts -f").arg(manifest).succeeds(), "");
}

#[test]
fn the_uninstall_hook_removes_nothing_when_applied_as_a_plain_manifest() {
    let hook = format!("{}/hook.yaml", env!("CARGO_TARGET_TMPDIR"));
    fs::write(&hook, render("--show-only templates/uninstall.yaml")).unwrap();
    kubectl("apply -f").arg(&hook).succeeds();
    let logs = || cluster::system("logs job/gpuquota-uninstall").output();
    let logs = wait_for(logs, |logs| logs.contains("done:") || logs.contains("--no-hooks"));
    kubectl("delete -f").arg(&hook).succeeds();
    assert_has(&logs, "Nothing was removed");
    kubectl("get").arg(WEBHOOK).succeeds();
}

#[test]
fn the_standard_roles_read_quotas_and_cannot_change_them() {
    let space = Space::new("roles");
    space.quota("q", json!({"total": "1Gi"}));
    for role in ["view", "edit", "admin"] {
        space
            .kubectl(&format!("create rolebinding {role} --clusterrole={role} --user={role}"))
            .succeeds();
        let as_user = |words: &str| space.kubectl(&format!("--as={role} {words}"));
        wait_for_text("1Gi", || as_user("get gmq").output());
        as_user("get gmq/q").succeeds();
        let raise = json!({"spec": {"total": "1Ti"}});
        as_user("patch gmq/q --type=merge -p").arg(&raise).fails_with("forbidden");
        as_user("patch gmq/q --subresource=status --type=merge -p")
            .arg(raise)
            .fails_with("forbidden");
        as_user("delete gmq/q").fails_with("forbidden");
        space.try_quota("mine", json!({})).arg(format!("--as={role}")).fails_with("forbidden");
    }
}

#[test]
fn the_chart_renders_for_each_platform_and_as_each_tool_asks() {
    for (flags, expected) in [
        (
            "--kube-version=1.34",
            &["kube-scheduler:v1.34.0\"", "/readyz, port: 10259", "kind: ResourceQuota"][..],
        ),
        (
            "--kube-version=1.30.9-eks-113cf36",
            &["kube-scheduler:v1.30.9\"", "/healthz, port: 10259"],
        ),
        (
            "",
            &[
                "--gpu-access=auto",
                "--node-root=/node",
                "admissions.enforcer/disabled",
                "[privileged]",
            ],
        ),
        (
            "-f examples/values/gke.yaml",
            &["--nvidia-driver-dir=/home/kubernetes/bin/nvidia", "=direct"],
        ),
        (
            "-f examples/values/eks.yaml",
            &["hostNetwork: true", "--webhook-port=10260", "\"maxSurge\":0"],
        ),
        (
            "-f examples/values/gpu-operator.yaml",
            &["\"kubernetes.io/os\":\"linux\",\"nvidia.com/gpu.deploy.client"],
        ),
        (
            "--set enabled=true,global.other=1,global.imageRegistry=m.example:5000,global.imagePullSecrets={a}",
            &[
                "\"m.example:5000/gpuquota:",
                "\"m.example:5000/kube-scheduler:",
                "[{\"name\":\"a\"}]",
            ],
        ),
    ] {
        let rendered =
            run("helm", &format!("template gpuquota charts/gpuquota {flags}")).succeeds();
        expected.iter().for_each(|setting| assert_has(&rendered, setting));
    }
}

/// The local cluster stores a NetworkPolicy, and has nothing that enforces one.
#[test]
fn the_usual_values_take_effect_and_the_webhook_answers_on_its_nodes_network() {
    let settings = [
        "commonLabels.team=ml,podLabels.tier=all,operator.podLabels.tier=own,podAnnotations.note=a",
        "operator.hostNetwork=true,operator.webhookPort=10260,operator.healthPort=10261",
        "agent.hostNetwork=true,agent.healthPort=10262,agent.updateStrategy.rollingUpdate.maxUnavailable=2",
        "operator.tolerations[0].operator=Exists,scheduler.podDisruptionBudget.minAvailable=1",
        "operator.podDisruptionBudget.enabled=false,networkPolicy.enabled=true",
        "scheduler.topologySpreadConstraints[0].maxSkew=2,scheduler.topologySpreadConstraints[0].topologyKey=zone",
        "scheduler.topologySpreadConstraints[0].whenUnsatisfiable=ScheduleAnyway",
    ];
    let _values = cluster::Values::set(&settings.join(","));
    wait_for_text("created", || cluster::try_gpu_pod().output());
    let get = |what: &str| cluster::system(&format!("get {what} -o json")).json();
    for (component, tier) in [("operator", "own"), ("agent", "all")] {
        let pod = get(&format!("pods -l app.kubernetes.io/component={component},team=ml"))["items"]
            [0]
        .take();
        let seen = [
            &pod["metadata"]["labels"]["tier"],
            &pod["metadata"]["annotations"]["note"],
            &pod["status"]["podIP"],
        ];
        assert_eq!(json!(seen), json!([tier, "a", pod["status"]["hostIP"]]));
    }
    let budgets = get("pdb")["items"].take();
    assert_eq!((&budgets[0]["spec"]["minAvailable"], &budgets[1]), (&json!(1), &Value::Null));
    let spread = &get("deployment/gpuquota-scheduler")["spec"]["template"]["spec"]["topologySpreadConstraints"]
        [0];
    assert_eq!(spread["labelSelector"]["matchLabels"]["app.kubernetes.io/component"], "scheduler");
    assert_eq!(get("networkpolicy/gpuquota-network")["metadata"]["labels"]["team"], "ml");
}

#[test]
fn either_recipe_keeps_tenants_from_other_plugins_gpus_and_lets_translated_pods_in() {
    let [plain, compat] = ["whole", "whole-compat"].map(Space::new);
    kubectl("label namespace").arg(&compat.name).arg("gpuquota.io/compat=enabled").succeeds();
    let try_pod = |space: &Space, limits: Value| {
        let manifest = with(pod("a", "", "true"), "spec.containers.0.resources.limits", limits);
        space.try_create(&manifest).arg("--dry-run=server").output()
    };
    let whole = || json!({"nvidia.com/gpu": 1});
    let assert_holds = |refusal: &str| {
        wait_for_text(refusal, || try_pod(&plain, whole()));
        assert_has(
            &try_pod(&plain, json!({"amd.com/gpu": 1, "gpuquota.io/memory": "1Gi"})),
            refusal,
        );
        assert_has(&try_pod(&plain, json!({"gpuquota.io/memory": "1Gi"})), "pod/a created");
        let translated =
            json!({"nvidia.com/gpu": 1, "nvidia.com/gpumem": 1000, "nvidia.com/gpucores": 30});
        wait_for_text("pod/a created", || try_pod(&compat, translated.clone()));
    };
    assert_has(&try_pod(&plain, whole()), "pod/a created");

    for space in [&plain, &compat] {
        space.kubectl("apply -f docs/whole-gpus/quota.yaml").succeeds();
    }
    assert_holds("exceeded quota: no-whole-gpus");
    plain.kubectl("delete resourcequota no-whole-gpus").succeeds();

    let _policy = WholeGpuPolicy::apply();
    let refusal = "container main asks another device plugin for a GPU";
    assert_holds(refusal);
    assert_has(&try_pod(&plain, json!({"nvidia.com/mig-1g.10gb": 1})), refusal);
    assert_has(
        &try_pod(&plain, json!({"nvidia.com/gpu": 0, "nvidia.com/hostdev": 1})),
        "pod/a created",
    );
    kubectl("label namespace").arg(&plain.name).arg("gpuquota.io/whole-gpus=allowed").succeeds();
    wait_for_text("pod/a created", || try_pod(&plain, whole()));
}

/// In force across the cluster, until it is dropped.
struct WholeGpuPolicy;

impl WholeGpuPolicy {
    fn apply() -> Self {
        kubectl("apply -f docs/whole-gpus/policy.yaml").succeeds();
        Self
    }
}

impl Drop for WholeGpuPolicy {
    fn drop(&mut self) {
        kubectl("delete -f docs/whole-gpus/policy.yaml").output();
    }
}
