use gpuquota_crds::{
    names::{ENFORCED_CONDITION, GPU_RESOURCE, MEMORY_CONDITION},
    node::{ContainerReport, Denial, Stop, StopCause},
};
use gpuquota_daemon::watch::WatchHandler;
use gpuquota_size::Bytes;

use super::*;
use crate::{
    fixtures::{api_server::EVENTS, newer_report},
    term::HEARTBEAT_TIMEOUT,
};

impl ApiServer {
    /// The pod "running" on the node "n", under a quota.
    fn add_running(&self) -> Key {
        let pod = key("other", "running");
        self.add_quota(&key("other", "q"), json!({"total": "8Gi"}));
        self.add_pod(&pod, 8, json!({"spec": {"schedulingGates": null, "nodeName": "n"}}));
        pod
    }

    fn report(&self, container: ContainerReport) {
        let (namespace, name) = ("other".into(), String::from("running"));
        let container = ContainerReport {
            namespace,
            pod: name.clone(),
            pod_uid: name,
            container: "main".into(),
            ..container
        };
        self.put(REPORTS, &key("", "n"), &json!({"status": {"containers": [container]}}));
    }

    fn writes_in(&self, namespace: &str) -> Vec<String> {
        let is_write = |request: &String| {
            !request.starts_with("GET") && request.contains(&format!(" {namespace}/"))
        };
        self.take_requests().into_iter().filter(is_write).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_queued_pod_is_told_its_cause() {
    let server = ApiServer::default();
    let pods = server.add_queue("team", 7);
    Leader::new(&server).during(pass(1)).await;
    let told = [0, 1, 5, 6].map(|index| server.verdict(&pods[index]));
    let expected = [
        "quota q: asked 1Gi, free 1Gi of 1Gi",
        "quota q: asked 1Gi, free 0 of 1Gi [QuotaFull]",
        "quota q: asked 1Gi, free 0 of 1Gi, behind pod p0001 [BehindPod p0001]",
        "quota q: asked 1Gi, behind more than 4 other pods [BehindPod]",
    ];
    assert_eq!(told, expected);
}

#[tokio::test(start_paused = true)]
async fn a_queue_of_3000_keeps_no_other_tenant_waiting_and_moves_with_a_few_writes() {
    let server = ApiServer::default();
    let (running, queue) = (server.add_running(), server.add_queue("team", 3000));
    let usage_arrives = async |gib| {
        server.report(ContainerReport { used_bytes: Bytes::gib(gib), ..Default::default() });
        let used = format!("{gib}Gi");
        let is_current = || {
            server.message(&running, MEMORY_CONDITION).contains(&format!("used={used}"))
                && server.get(QUOTAS, &key("other", "q")).unwrap()["status"]["used"] == *used
        };
        within(3, "the other tenant's usage", is_current).await;
    };
    let test = async {
        // While the queue forms.
        usage_arrives(1).await;
        within(60, "the queue", || queue.iter().all(|pod| !server.verdict(pod).is_empty())).await;
        pass(2).await;

        server.take_requests();
        server.delete(PODS, &queue[0]);
        pass(5).await;
        let writes = server.writes_in("team");
        assert!(server.is_admitted(&queue[1]) && writes.len() <= 12, "{}", writes.len());

        // While every pod in it has a new message to be written.
        server.add_quota(&key("team", "q"), json!({"total": 0}));
        pass(1).await;
        usage_arrives(2).await;
        assert!(queue[2..].iter().any(|pod| !server.verdict(pod).ends_with("[ExceedsQuota]")));
    };
    Leader::new(&server).during(test).await;
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_in_a_namespace_that_is_being_deleted() {
    let server = ApiServer::default();
    let queue = server.add_queue("team", 200);
    let test = async {
        pass(2).await;
        server.add_quota(&key("team", "q"), json!({"total": 0}));
        pass(1).await;
        server.put(
            NAMESPACES,
            &key("", "team"),
            &json!({"metadata": {"deletionTimestamp": "2000-01-01T00:00:00Z"}}),
        );
        pass(1).await;
        server.take_requests();
        server.delete(QUOTAS, &key("team", "q"));
        pass(10).await;
        assert_eq!(server.writes_in("team"), [""; 0]);

        // These stand for the pods of a new namespace of the same name.
        server.delete(NAMESPACES, &key("", "team"));
        within(5, "admission", || server.is_admitted(&queue[199])).await;
    };
    Leader::new(&server).during(test).await;
}

#[tokio::test(start_paused = true)]
async fn denials_and_kills_of_many_sizes_are_one_event_each_with_a_count() {
    let server = ApiServer::default();
    server.add_running();
    let test = async {
        for count in 1..=55 {
            let (size, limit_bytes) = (Bytes::mib(count * 100), Bytes::gib(8));
            server.report(ContainerReport {
                denied: count.cast_signed(),
                last_denial: Some(Denial { asked_bytes: size, limit_bytes, context: false }),
                stops: count.cast_signed(),
                last_stop: Some(Stop {
                    cause: StopCause::OverLimit,
                    used_bytes: size,
                    limit_bytes,
                }),
                ..ContainerReport::default()
            });
            pass(1).await;
        }
    };
    Leader::new(&server).during(test).await;
    let events = server.list(EVENTS, "other");
    for reason in ["GpuMemoryDenied", "GpuMemoryLimitExceeded"] {
        let of_reason = events.iter().filter(|event| event["reason"] == reason);
        assert_eq!(json!(Vec::from_iter(of_reason.map(|it| &it["series"]["count"]))), json!([55]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_newer_agents_report_reaches_the_pod_and_what_is_not_known_says_so() {
    let server = ApiServer::default();
    let pod = server.add_running();
    let mut report = newer_report("running", "a");
    report["namespace"] = json!("other");
    server.put(REPORTS, &key("", "n"), &json!({"status": {"containers": [report]}}));
    Leader::new(&server).during(pass(2)).await;
    assert!(server.message(&pod, MEMORY_CONDITION).contains("used=1Gi"));
    assert!(server.message(&pod, ENFORCED_CONDITION).contains("only a newer release knows"));
}

#[tokio::test(start_paused = true)]
async fn a_report_with_no_lease_is_overdue_unless_the_kubelet_offers_slots() {
    let (Leader { term, .. }, key) = (Leader::new(&ApiServer::default()), key("", "n"));
    term.update(&key, GpuNodeFields { status: None });
    for (slots, is_overdue) in [("220", false), ("0", true), ("220", false)] {
        let node = json!({"status": {"allocatable": {GPU_RESOURCE: slots}}});
        term.update(&key, serde_json::from_value::<NodeFields>(node).unwrap());
        assert!(term.heartbeats.missed("n").is_none());
        tokio::time::advance(HEARTBEAT_TIMEOUT * 2).await;
        assert_eq!(term.heartbeats.missed("n").is_some(), is_overdue, "{slots}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_that_cannot_do_what_it_seems_to_says_so() {
    let server = ApiServer::default();
    server.join_team("team", "team");
    let labels = |value| json!({"matchLabels": {"team": value}});
    let quotas = [
        (
            key("team", "a"),
            json!({"total": "4Gi", "perContainer": {"default": "8Gi"}}),
            "DefaultAboveTotal",
        ),
        (key("team", "b"), json!({"selector": labels("typo")}), "SelectsNoPod"),
        (key("team", "c"), json!({"total": "4Gi"}), ""),
        (key("empty", "d"), json!({"selector": labels("typo")}), ""),
        (key("", "e"), json!({"namespaceSelector": labels("typo")}), "SelectsNoNamespace"),
        (key("", "f"), json!({"namespaceSelector": labels("team")}), ""),
    ];
    quotas.iter().for_each(|(key, spec, _)| server.add_quota(key, spec.clone()));
    server.add_pod(&key("team", "pod"), 1, json!({}));
    Leader::new(&server).during(pass(5)).await;
    for (key, _, expected) in quotas {
        let quota = server
            .get(if key.namespace.is_empty() { CLUSTER_QUOTAS } else { QUOTAS }, &key)
            .unwrap();
        assert_eq!(
            quota["status"]["conditions"][2]["reason"].as_str().unwrap_or_default(),
            expected,
            "{key:?}"
        );
    }
}
