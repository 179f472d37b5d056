//! What the author of a workload is told, when it is applied and when it is stuck.

use serde_json::json;

use super::{deployment, gpuquota};
use crate::harness::{Space, assert_has, cluster, pod, run, wait_for_text, with};

const IDLE: &str = "exec sleep 1h";

#[test]
fn a_templates_mistakes_are_warned_of_and_explain_says_why_it_has_no_pods() {
    let space = Space::new("templates");
    let good = deployment("web", &pod("", "1Gi", IDLE));
    let answer = |object| space.kubectl("create --dry-run=server -f -").input(&object).output();
    assert!(!answer(good.clone()).contains("Warning"));
    for (place, key, expected) in [
        ("spec.template.metadata.annotations", "gpuquota.io/vendr", "has no effect; known"),
        ("spec.template.metadata.annotations", "limits.gpuquota.io/main", "has no effect; known"),
        ("metadata.annotations", "gpuquota.io/vendor", "on the workload itself"),
    ] {
        let said = answer(with(good.clone(), place, json!({key: "amd"})));
        assert_eq!(said.matches(expected).count(), 1, "{said}");
    }
    let labels = json!({"app": "web", "gpuquota.io/vendor": "amd"});
    assert_has(
        &answer(with(good, "spec.template.metadata.labels", labels)),
        "make it an annotation",
    );

    let unitless = pod("", "8000", IDLE);
    let job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "tiny"},
        "spec": {"template": {"spec": unitless["spec"]}},
    });
    for (object, name) in [(deployment("tiny", &unitless), "deploy/tiny"), (job, "job.batch/tiny")]
    {
        assert_has(&space.try_create(&object).output(), "its pods would be refused now");
        let explain = || gpuquota(&format!("explain -n {} {name}", space.name)).output();
        assert_has(&wait_for_text("PodsRefused", explain), "under the minimum");
    }

    let _down = cluster::OperatorDown::new();
    space.try_create(&deployment("during-an-outage", &unitless)).succeeds();
}

#[test]
fn a_rollout_that_its_own_quota_blocks_is_named_and_the_advice_frees_it() {
    let space = Space::new("rollout");
    space.quota("q", json!({"total": "2Gi"}));
    space.create(&[deployment("web", &pod("", "2Gi", IDLE))]);
    let rolled = || space.kubectl("rollout status deployment/web --timeout=2m").succeeds();
    rolled();
    space.kubectl("rollout restart deployment/web").succeeds();
    let explain = |name: &str| gpuquota(&format!("explain -n {} {name}", space.name)).output();
    let said = wait_for_text("RolloutStuck", || explain("deployment/web"));
    let new = said.split_once("the new pod ").unwrap().1.split(' ').next().unwrap();
    assert_has(&explain(new), "RolloutStuck");

    run("sh", "-c")
        .arg(said.split('`').find(|part| part.starts_with("kubectl patch")).unwrap())
        .succeeds();
    rolled();
    assert!(!explain("deployment/web").contains("RolloutStuck"));
    space.kubectl("delete deployment web").succeeds();
}
