//! Bad input gets a message that names the field and the fix.

use serde_json::json;

use crate::harness::{Space, assert_has, condition, container, pod, wait_for, with};

#[test]
fn a_bad_quota_is_refused() {
    let space = Space::new("bad-quota");
    let selects = |expression| json!({"selector": {"matchExpressions": [expression]}});
    for (spec, field, fix) in [
        (json!({"total": "8 GiB"}), "spec.total", "such as 8Gi or 512Mi, with no space and no B"),
        (json!({"total": "8GB"}), "spec.total", "\"8GB\" must be a number and a unit"),
        (json!({"total": "1.5g"}), "spec.total", "such as 8Gi"),
        (json!({"total": "1e999999"}), "spec.total", "such as 8Gi"),
        (json!({"total": 16384}), "spec.total", "a plain number is bytes, so add Mi or Gi"),
        (json!({"total": "3000m"}), "spec.total", "add Mi or Gi"),
        (json!({"total": -1}), "spec.total", "must not be negative"),
        (json!({"perPod": {"max": "-4Gi"}}), "spec.perPod.max", "must not be negative"),
        (json!({"perPod": {"maxLimit": "9Ei"}}), "spec.perPod.maxLimit", "must be at most 1Pi"),
        (json!({"perContainer": {"default": 0}}), "spec.perContainer.default", "at least 64Mi"),
        (
            json!({"perContainer": {"default": "8Gi"}, "perPod": {"max": "4Gi"}}),
            "spec.perContainer.default",
            "lower it, or raise perPod.max",
        ),
        (
            json!({"perPod": {"max": "8Gi", "maxLimit": 4_000_000_000u64}}),
            "spec.perPod.max",
            "raise perPod.maxLimit",
        ),
        (json!({"mode": "audit"}), "spec.mode", "\"Enforce\", \"Audit\""),
        (
            selects(json!({"key": "team", "operator": "Is"})),
            "matchExpressions[0].operator",
            "\"In\"",
        ),
        (
            selects(json!({"key": "team", "operator": "In"})),
            "matchExpressions[0].values",
            "need at least one value",
        ),
        (
            json!({"selector": {"matchLabels": {"my team": "a"}}}),
            "spec.selector.matchLabels",
            "a label name",
        ),
        (
            json!({"selector": {"matchLabels": {"team": "a,b"}}}),
            "matchLabels[team]",
            "one label value",
        ),
        (json!({"selector": {"team": "a"}}), "spec.selector.team", "unknown field"),
    ] {
        let refusal = space.try_quota("q", spec).output();
        assert_has(&refusal, field);
        assert_has(&refusal, fix);
    }
    assert_eq!(space.kubectl("get gmq -o name").succeeds(), "");
    for total in [json!(0), json!("1.5Gi"), json!("16G"), json!(17_179_869_184u64)] {
        space.quota("q", json!({"total": total}));
    }
}

#[test]
fn a_bad_pod_is_refused_and_an_odd_size_is_rounded_up() {
    let space = Space::new("bad-pod");
    for (memory, fix) in [
        ("8000", "did you mean 8000Mi?"),
        ("3k", "did you mean 3000Mi?"),
        ("3000m", "3 bytes is under the minimum"),
        ("0", "ask for at least 64Mi"),
        ("-1", "is negative"),
        ("9Ei", "is too large"),
    ] {
        let refusal = space.try_create(&pod("a", memory, "true")).output();
        assert_has(&refusal, "spec.containers[0].resources.limits[gpuquota.io/memory]: ");
        assert_has(&refusal, fix);
    }
    let with_init = with(
        pod("a", "1Gi", "true"),
        "spec.initContainers",
        json!([container("once", "1Gi", "true")]),
    );
    space
        .try_create(&with_init)
        .fails_with("an init container that runs once cannot have GPU memory");

    for (typed, stored) in [("1.2Gi", "1229Mi"), ("16G", "15259Mi")] {
        let created = space
            .kubectl("create --dry-run=server -o json -f -")
            .input(&pod("a", typed, "true"))
            .json();
        assert_eq!(
            created["spec"]["containers"][0]["resources"]["limits"]["gpuquota.io/memory"],
            stored
        );
    }
}

#[test]
fn a_quota_that_the_operator_cannot_read_stops_only_its_own_pods() {
    let space = Space::new("unreadable");
    // Minus zero is the one size that the API server lets through and the operator does not.
    space.quota("broken", json!({"total": "-0Gi", "selector": {"matchLabels": {"team": "a"}}}));
    space.quota("sound", json!({"total": "4Gi"}));
    let ready =
        wait_for(|| condition(&space.get("gmq/broken"), "Ready"), |ready| !ready.is_empty());
    assert_has(&ready, "False InvalidSpec: spec.total: \"-0Gi\" is negative");

    let selected = with(pod("a", "1Gi", "true"), "metadata.labels", json!({"team": "a"}));
    space.try_create(&selected).fails_with("quota broken: it admits nothing until it is corrected");
    space.create(&[pod("b", "1Gi", "gpuquota probe --allocate all")]);
    space.wait_phase("b", "Succeeded");
}
