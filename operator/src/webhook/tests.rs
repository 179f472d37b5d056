use axum::body::{Body, to_bytes};
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};
use tower::ServiceExt;

use super::review::{Accepted, review};
use crate::{
    config::PodSettings,
    fixtures::{api_server::ApiServer, quota},
};

fn pod(limits: Value, extra: Value) -> Value {
    let mut pod =
        json!({"spec": {"containers": [{"name": "main", "resources": {"limits": limits}}]}});
    json_patch::merge(&mut pod, &extra);
    pod
}

fn sized(memory: &str, extra: Value) -> Value {
    pod(json!({"gpuquota.io/memory": memory}), extra)
}

fn annotated(key: &str, value: &str) -> Value {
    sized("4Gi", json!({"metadata": {"annotations": {key: value}}}))
}

fn under(specs: &[Value], pod: &Value) -> Result<Accepted, String> {
    let quotas: Vec<_> = specs.iter().map(|spec| quota("q", spec.clone())).collect();
    let settings = PodSettings {
        replaced_schedulers: vec!["default-scheduler".into()],
        tolerations: vec!["nvidia.com/gpu".into()],
        runtime_class: Some("nvidia".into()),
        ..PodSettings::default()
    };
    review(pod, &quotas, &settings)
}

#[test]
fn an_accepted_pod_is_completed_once() {
    let resources = json!({"limits": {"gpuquota.io/memory": "1288490188800m"}});
    let all = json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]);
    let given = json!({
        "metadata": {"annotations": {"record.gpuquota.io/quotas": "forged"}},
        "spec": {
            "newField": 1,
            "containers": [
                {"name": "proxy", "env": all},
                {"name": "main", "env": all, "resources": resources},
            ],
        },
    });
    let accepted = under(&[json!({})], &given).unwrap();
    let resources = json!({"gpuquota.io/memory": "1229Mi", "gpuquota.io/gpu": "1"});
    let expected = json!({
        "metadata": {
            "labels": {"gpuquota.io/managed": "true"},
            "annotations": {
                "record.gpuquota.io/version": "1",
                "record.gpuquota.io/max-limit": "1229Mi",
                "record.gpuquota.io/quotas-seen": "81a9c569ea4a5ae5",
            },
        },
        "spec": {
            "newField": 1,
            "runtimeClassName": "nvidia",
            "schedulingGates": [{"name": "gpuquota.io/quota"}],
            "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
            "containers": [
                {"name": "proxy", "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]},
                {"name": "main", "env": [], "resources": {"limits": resources, "requests": resources}},
            ],
        },
    });
    assert_eq!((&accepted.pod, accepted.warnings.len()), (&expected, 2));
    let again = under(&[json!({})], &accepted.pod).unwrap();
    assert_eq!((again.pod, again.warnings.len()), (expected, 0));
}

#[test]
fn the_smallest_default_of_the_selecting_quotas_applies() {
    let quotas = [
        json!({"perContainer": {"default": "4Gi"}}),
        json!({"perContainer": {"default": "2Gi"}}),
        json!({"perContainer": {"default": "1Gi"}, "selector": {"matchLabels": {"team": "b"}}}),
    ];
    let accepted = under(&quotas, &pod(json!({"gpuquota.io/gpu": "1"}), json!({}))).unwrap();
    assert_eq!(
        accepted.pod["spec"]["containers"][0]["resources"]["limits"]["gpuquota.io/memory"],
        "2Gi"
    );
}

#[test]
fn a_pod_that_could_never_run_is_refused_with_the_cause() {
    let mut covered = sized("4Gi", json!({}));
    covered["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "v", "mountPath": "/tmp/../etc//ld.so.preload"}]);
    let mut logged = sized("4Gi", json!({}));
    logged["spec"]["containers"][0]["terminationMessagePath"] = json!("/etc/gpuquota/limits");
    let mut layered = sized("4Gi", json!({}));
    layered["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "v", "mountPath": "/etc/vulkan/implicit_layer.d/gpuquota.json"}]);
    let half = pod(json!({"gpuquota.io/memory-percent": "50"}), json!({}));
    let mut limited_half = half.clone();
    limited_half["metadata"]["annotations"]["limit.gpuquota.io/main"] = json!("8Gi");
    let borrowing = json!({"perPod": {"maxLimit": "6Gi"}});
    for (spec, pod, cause) in [
        (json!({"total": 0}), sized("4Gi", json!({})), "above spec.total of 0"),
        (
            json!({"perPod": {"max": "2Gi"}}),
            sized("4Gi", json!({})),
            "above spec.perPod.max of 2Gi",
        ),
        (json!({}), sized("4Gi", json!({"spec": {"nodeName": "n"}})), "spec.nodeName: "),
        (json!({}), annotated("limit.gpuquota.io/main", "8Gi"), "needs spec.perPod.maxLimit"),
        (borrowing.clone(), annotated("limit.gpuquota.io/main", "8Gi"), "maxLimit of 6Gi"),
        (borrowing.clone(), annotated("limit.gpuquota.io/main", "8000"), "add Mi or Gi"),
        (borrowing.clone(), annotated("limit.gpuquota.io/main", "5GB"), "did you mean 5Gi?"),
        (borrowing, annotated("limit.gpuquota.io/mian", "5Gi"), "names no container"),
        (json!({}), annotated("gpuquota.io/exclusive", "true"), "spec.allowExclusive is false"),
        (
            json!({"models": [{"name": "H100", "total": "2Gi"}]}),
            annotated("gpuquota.io/model", "h100 pcie"),
            "above its total of 2Gi for the model h100",
        ),
        (json!({"total": 0}), half.clone(), "above spec.total of 0"),
        (json!({}), limited_half, "can have no other limit"),
        (json!({}), annotated("gpuquota.io/gang-size", "0"), "gang-size]: write the number"),
        (json!({}), covered, "volumeMounts: gpuquota keeps its limiter"),
        (json!({}), layered, "gpuquota keeps its limiter at \"/etc/vulkan/"),
        (json!({}), logged, "terminationMessagePath: "),
    ] {
        let refusal = under(&[spec], &pod).err().unwrap();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn with_no_quota_a_pod_may_name_its_node_but_not_be_exclusive() {
    let bound = under(&[], &sized("4Gi", json!({"spec": {"nodeName": "n"}}))).unwrap();
    assert!(bound.pod["spec"]["schedulingGates"].is_null());
    let exclusive = annotated("gpuquota.io/exclusive", "true");
    assert!(under(&[], &exclusive).err().unwrap().contains("needs a GpuMemoryQuota"));
    assert!(under(&[json!({"allowExclusive": true})], &exclusive).is_ok());
}

#[test]
fn an_audit_quota_warns_and_refuses_nothing() {
    let pod = sized("4Gi", json!({"spec": {"nodeName": "n"}}));
    let accepted = under(&[json!({"total": "1Gi", "mode": "Audit"})], &pod).unwrap();
    assert!(accepted.warnings[0].contains("would be refused by quota q"));
}

#[test]
fn only_the_listed_schedulers_are_replaced() {
    let after = |replaced: &[&str], pod: Value| {
        let replaced_schedulers = replaced.iter().map(|&name| name.into()).collect();
        let settings = PodSettings { replaced_schedulers, ..PodSettings::default() };
        review(&pod, &[], &settings).unwrap().pod["spec"]["schedulerName"].clone()
    };
    let naming = |scheduler: &str| json!({"spec": {"schedulerName": scheduler}});
    let listed = ["default-scheduler", "hub-user-scheduler"];
    for name in listed {
        assert_eq!(after(&listed, sized("4Gi", naming(name))), "gpuquota");
        assert_eq!(after(&[], sized("4Gi", naming(name))), name);
        assert_eq!(after(&listed, pod(json!({"gpuquota.io/gpu": "0"}), naming(name))), name);
    }
    assert_eq!(after(&listed, sized("4Gi", naming("volcano"))), "volcano");
}

#[tokio::test]
async fn the_patch_fits_the_whole_pod_though_only_a_part_is_read() {
    let client = ApiServer::default().client(async || {});
    let answer = async |pod: &Value| {
        let review = json!({"request": {"uid": "u", "namespace": "team", "object": pod}});
        let request = http::Request::post("/pods").body(Body::from(review.to_string())).unwrap();
        let response = super::routes(&client, &PodSettings::default()).oneshot(request).await;
        let body = to_bytes(response.unwrap().into_body(), usize::MAX).await.unwrap();
        serde_json::from_slice::<Value>(&body).unwrap()["response"].take()
    };
    for metadata in [json!({}), json!({"labels": {"a": "b"}, "annotations": {"c/d": "e"}})] {
        let mut pod = sized("4Gi", json!({"kind": "Pod", "metadata": metadata, "status": {}}));
        pod["metadata"]["managedFields"] = json!([{"manager": "kubectl"}]);
        let whole = review(&pod, &[], &PodSettings::default()).unwrap().pod;
        let patch = ByteString::deserialize(&answer(&pod).await["patch"]).unwrap().0;
        json_patch::patch(&mut pod, &serde_json::from_slice::<json_patch::Patch>(&patch).unwrap())
            .unwrap();
        assert_eq!(pod, whole);
    }
    let refusal = answer(&sized("8", json!({"metadata": {}}))).await;
    assert_eq!((&refusal["uid"], &refusal["allowed"]), (&json!("u"), &json!(false)));
    assert!(refusal["status"]["message"].as_str().unwrap().contains("did you mean 8Gi?"));
}
