//! Cluster quotas, their cohorts, and totals by GPU model.

use serde_json::json;

use crate::harness::{Space, Team, assert_has, cluster, kubectl, pod, text, wait_for, with};

const IDLE: &str = "exec sleep 1h";

#[test]
fn a_budget_spans_namespaces_follows_their_labels_and_a_catch_all_closes_the_rest() {
    let (first, second) = (Space::new("team-first"), Space::new("team-second"));
    let vision = Team::new("vision", json!({"total": "4Gi"}), &[&first, &second]);
    first.create(&[pod("in", "3Gi", IDLE)]);
    second.create(&[pod("waits", "2Gi", IDLE)]);
    second.wait_condition("waits", "Admitted", "cluster quota vision: asked 2Gi, free 1Gi of 4Gi");
    vision.wait(json!({"reserved": "3Gi", "overQuota": "0", "pods": 1, "queued": 1}));
    let table = kubectl("get cgmq vision").succeeds();
    assert_has(
        &table.split_whitespace().collect::<Vec<_>>().join(" "),
        "READY AGE HINT vision 4Gi 3Gi 0 ",
    );

    let trial = Team::new("trial", json!({"total": "1Gi", "mode": "Audit"}), &[&second]);
    second.wait_event("waits", "would have been refused by cluster quota trial");
    trial.wait(json!({"reserved": "2Gi"}));

    let no_team = json!({"matchExpressions": [{"key": "team", "operator": "DoesNotExist"}]});
    let _closed = Team::new("no-team", json!({"namespaceSelector": no_team, "total": 0}), &[]);
    first.create(&[pod("small", "1Gi", IDLE)]);
    kubectl("label namespace").arg(&first.name).arg("team-").succeeds();
    (first.try_create(&pod("late", "1Gi", IDLE)))
        .fails_with("cluster quota no-team: asked 1Gi, above spec.total of 0");
    vision.wait(json!({"reserved": "0"}));
}

#[test]
fn a_bad_spec_is_refused_with_the_field_and_the_fix() {
    let team = Team("bad");
    let models = |names: [&str; 2]| json!({"models": names.map(|name| json!({"name": name, "total": "1Gi"}))});
    for (spec, expected) in [
        (json!({"total": "-1Gi"}), "must not be negative"),
        (json!({"total": "9Ei"}), "must be at most 1Pi"),
        (json!({"total": "1Gi", "overQuotaLimit": "1Gi"}), "needs spec.cohort; name the cohort"),
        (json!({"cohort": "c"}), "needs spec.total"),
        (json!({"total": 0, "cohort": "Our team"}), "such as research"),
        (json!({"total": 0, "cohort": "c", "overQuotaLimit": "8 GiB"}), "spec.overQuotaLimit"),
        (models(["H100", "h100"]), "names a model twice"),
        (models(["H100", "A100,T4"]), "spec.models[1].name"),
        (json!({"models": [{"name": "T4", "total": -1}]}), "spec.models[0].total"),
        (json!({"preemption": "Always"}), "\"Never\", \"LowerPriority\""),
    ] {
        team.apply(spec).fails_with(expected);
    }
    let bare = json!({"apiVersion": "gpuquota.io/v1alpha1", "kind": "ClusterGpuMemoryQuota", "metadata": {"name": "bad"}, "spec": {}});
    kubectl("create -f -").input(&bare).fails_with("spec.namespaceSelector: Required value");
    team.apply(models(["H100 PCIe", "Tesla-T4"])).succeeds();
}

#[test]
fn a_team_uses_anothers_idle_total_and_gives_back_no_more_than_is_asked_for() {
    let (ours, theirs) = (Space::new("cohort-vision"), Space::new("cohort-speech"));
    let member = json!({"total": "4Gi", "cohort": "research"});
    let (vision, _speech) =
        (Team::new("vision", member.clone(), &[&ours]), Team::new("speech", member, &[&theirs]));
    ours.start(&["a", "b", "c", "d"].map(|name| pod(name, "2Gi", IDLE)));
    ours.wait_condition("d", "Admitted", "runs over quota");
    vision.wait(json!({"reserved": "8Gi", "overQuota": "4Gi"}));

    theirs.start(&[pod("unannounced-model", "2Gi", IDLE)]);
    assert_eq!(ours.names(), "a b c");
    let told = ours.wait_event("d", "cluster quota speech needs its own total back");
    assert!(!told.contains("unannounced-model"), "{told}");
    ours.create(&[pod("d", "2Gi", IDLE)]);
    ours.wait_condition("d", "Admitted", "cohort research has too little unused quota");
    theirs.kubectl("delete pod unannounced-model").succeeds();
    ours.wait_phase("d", "Running");
}

#[test]
fn a_models_total_holds_whatever_the_labels_say_and_with_another_scheduler() {
    let space = Space::new("models");
    let gpus = cluster::gpu_node("node-2")["status"]["gpus"].take();
    let (scarce, other) = (text(&gpus[0]["model"]), text(&gpus[1]["id"]));
    space.quota("q", json!({"models": [{"name": scarce.to_uppercase(), "total": "2Gi"}]}));
    let on_node_2 = |name| {
        with(
            pod(name, "2Gi", IDLE),
            "spec.nodeSelector",
            json!({"kubernetes.io/hostname": "node-2"}),
        )
    };
    let naming =
        |name| with(on_node_2(name), "metadata.annotations", json!({"gpuquota.io/model": scarce}));
    space.start(&[naming("first")]);
    space.create(&[naming("second")]);
    space.wait_condition("second", "Admitted", "asked 2Gi, free 0 of 2Gi");

    // Both would be packed beside the first.
    space.start(&[
        on_node_2("any"),
        with(on_node_2("foreign"), "spec.schedulerName", json!("second-scheduler")),
    ]);
    let on_the_other =
        || cluster::gpu_node("node-2")["status"]["containers"].to_string().matches(other).count();
    wait_for(on_the_other, |&count| count == 2);
    space.wait_quota(
        "q",
        json!({"reserved": "6Gi", "models": [{"name": scarce.to_lowercase(), "reserved": "2Gi"}]}),
    );
    space.kubectl("annotate pod any record.gpuquota.io/avoid-model-").fails_with("is fixed");
}
