use gpuquota_crds::{names::AGENT_UNREACHABLE, node::ContainerReport};

use super::*;
use crate::fixtures::api_server::EVENTS;

const TIMEOUT: u64 = 240;
const NOTICE: u64 = TIMEOUT / 4;

fn cluster(quota: Value, pods: &[(&str, Value)]) -> ApiServer {
    let server = ApiServer::default();
    server.join_team("team", "team");
    server.add_quota(&key("team", "q"), quota);
    for (name, metadata) in pods {
        let running =
            json!({"metadata": metadata, "spec": {"schedulingGates": null, "nodeName": "n"}});
        server.add_pod(&key("team", name), 1, running);
    }
    server
}

/// Those that are `idle` have been so for far longer than the timeout.
fn report(server: &ApiServer, idle: &[&str], busy: &[&str]) {
    let container = |(pod, since): (&&str, Option<&str>)| {
        let mut report = json!(ContainerReport::default());
        json_patch::merge(
            &mut report,
            &json!({"namespace": "team", "pod": pod, "podUid": pod, "idleSince": since}),
        );
        report
    };
    let idle = idle.iter().map(|pod| (pod, Some("2020-01-01T00:00:00Z")));
    let all = idle.chain(busy.iter().map(|pod| (pod, None))).map(container);
    server.put(REPORTS, &key("", "n"), &json!({"status": {"containers": Value::from_iter(all)}}));
}

fn told(server: &ApiServer, reason: &str) -> Vec<Value> {
    let events = server.list(EVENTS, "").into_iter().filter(|event| event["reason"] == reason);
    let mut pods: Vec<_> = events.map(|mut event| event["regarding"]["name"].take()).collect();
    pods.sort_by_key(Value::to_string);
    pods
}

fn evicted(server: &ApiServer) -> Vec<Value> {
    let pods = server.list(PODS, "").into_iter();
    let going = pods.filter(|pod| pod["metadata"]["deletionTimestamp"].is_string());
    going.map(|mut pod| pod["metadata"]["name"].take()).collect()
}

#[tokio::test(start_paused = true)]
async fn only_a_pod_that_stays_idle_through_its_notice_is_evicted() {
    let gang = json!({"annotations": {"gpuquota.io/gang": "g", "gpuquota.io/gang-size": "2"}});
    let pods = [
        ("busy", json!({})),
        ("guarded", json!({"labels": {"guarded": "true"}})),
        ("idle", json!({})),
        ("member-1", gang.clone()),
        ("member-2", gang),
        ("wakes", json!({})),
    ];
    let server = cluster(json!({"idleTimeout": format!("{TIMEOUT}s")}), &pods);
    report(&server, &["guarded", "idle", "member-1", "wakes"], &["busy", "member-2"]);
    Leader::new(&server)
        .during(async {
            pass(NOTICE).await;
            assert_eq!(told(&server, "GpuIdleWarning"), ["guarded", "idle", "wakes"]);
            assert!(evicted(&server).is_empty());
            report(&server, &["guarded", "idle", "member-1"], &["busy", "member-2", "wakes"]);
            pass(TIMEOUT).await;
            assert_eq!([evicted(&server), told(&server, "GpuIdle")], [["idle"], ["idle"]]);
            report(&server, &["member-1", "member-2"], &[]);
            pass(2 * NOTICE).await;
            assert_eq!(evicted(&server), ["idle", "member-1", "member-2"]);
        })
        .await;
}

#[tokio::test(start_paused = true)]
async fn an_auditing_quota_only_warns_and_a_silent_agents_report_counts_for_nothing() {
    let silent = json!([{"type": "Ready", "status": "Unknown", "reason": AGENT_UNREACHABLE, "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"}]);
    for (mode, conditions, warnings) in [("Audit", json!([]), 1), ("Enforce", silent, 0)] {
        let server = cluster(json!({"idleTimeout": "1m", "mode": mode}), &[("idle", json!({}))]);
        report(&server, &["idle"], &[]);
        server.put(REPORTS, &key("", "n"), &json!({"status": {"conditions": conditions}}));
        Leader::new(&server).during(pass(TIMEOUT)).await;
        assert_eq!((told(&server, "GpuIdleWarning").len(), evicted(&server).len()), (warnings, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_says_when_its_timeout_cannot_apply_to_a_pod() {
    for (spec, is_unknown, expected) in [
        (json!({"idleTimeout": "1h"}), true, Some("ActivityUnknown")),
        (json!({"idleTimeout": "1h"}), false, None),
        (json!({"total": "8Gi"}), true, None),
    ] {
        let server = cluster(spec, &[("rocm", json!({}))]);
        let container = ContainerReport {
            namespace: "team".into(),
            pod: "rocm".into(),
            pod_uid: "rocm".into(),
            activity_unknown: is_unknown,
            ..ContainerReport::default()
        };
        server.put(REPORTS, &key("", "n"), &json!({"status": {"containers": [container]}}));
        Leader::new(&server).during(pass(5)).await;
        let quota = server.get(QUOTAS, &key("team", "q")).unwrap();
        assert_eq!(quota["status"]["conditions"][2]["reason"].as_str(), expected, "{quota}");
    }
}
