use gpuquota_crds::{
    names::{GANG_ANNOTATION, GANG_SIZE_ANNOTATION, GPU_RESOURCE, SCHEDULER_NAME},
    node::GpuReport,
    nomination::{NOMINATION, Nomination},
};
use gpuquota_size::Bytes;

use super::*;
use crate::fixtures::api_server::EVENTS;

fn merged(mut base: Value, extra: &Value) -> Value {
    json_patch::merge(&mut base, extra);
    base
}

fn ours(priority: i32, extra: &Value) -> Value {
    merged(json!({"spec": {"schedulerName": SCHEDULER_NAME, "priority": priority}}), extra)
}

fn in_gang(name: &str) -> Value {
    json!({"metadata": {"annotations": {GANG_ANNOTATION: name, GANG_SIZE_ANNOTATION: "2"}}})
}

impl ApiServer {
    /// With the node "n", whose GPUs "0" and "1" have 16Gi.
    fn with_node() -> Self {
        let gpu = |id: &str| GpuReport {
            id: id.into(),
            usable_bytes: Bytes::gib(16),
            ..Default::default()
        };
        let (server, node) = (Self::default(), key("", "n"));
        server.put(NODES, &node, &json!({"status": {"allocatable": {GPU_RESOURCE: "220"}}}));
        server.put(REPORTS, &node, &json!({"status": {"gpus": [gpu("0"), gpu("1")]}}));
        server
    }

    fn add_on_gpu(&self, pod: &Key, gib: u64, gpu: usize, extra: &Value) {
        let running = json!({
            "metadata": {"annotations": {record::GPUS: format!("main={gpu}")}},
            "spec": {"schedulingGates": null, "nodeName": "n"},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        });
        self.add_pod(pod, gib, merged(running, extra));
    }

    fn add_unschedulable(&self, pod: &Key, gib: u64, extra: &Value) {
        let refused =
            json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
        let pending = json!({"spec": {"schedulingGates": null}, "status": {"conditions": refused}});
        self.add_pod(pod, gib, merged(pending, &ours(9, extra)));
    }

    fn evicted(&self) -> Vec<String> {
        let pods = self
            .list(PODS, "")
            .into_iter()
            .filter(|it| it["metadata"]["deletionTimestamp"].is_string());
        pods.map(|pod| pod["metadata"]["name"].as_str().unwrap().into()).collect()
    }

    fn notes(&self, namespace: &str, reason: &str) -> Vec<Value> {
        let events = self.list(EVENTS, namespace).into_iter().filter(|it| it["reason"] == reason);
        events.map(|mut event| event["note"].take()).collect()
    }

    fn annotations(&self, pod: &Key) -> std::collections::BTreeMap<String, String> {
        serde_json::from_value(self.get(PODS, pod).unwrap()["metadata"]["annotations"].take())
            .unwrap()
    }

    /// The GPU that is kept for the pod.
    fn promised(&self, pod: &Key) -> Option<String> {
        Some(Nomination::read(&self.annotations(pod))?.place?.gpus["main"].concat())
    }
}

/// A pod of 10Gi on each GPU, and an urgent one that fits neither. Gives who is evicted.
async fn evicted_for(urgent: Value, prepare: impl FnOnce(&ApiServer)) -> Vec<String> {
    let server = ApiServer::with_node();
    server.add_on_gpu(&key("batch", "old"), 10, 0, &json!({}));
    server.add_on_gpu(
        &key("batch", "young"),
        10,
        1,
        &json!({"metadata": {"labels": {"app": "y"}}}),
    );
    server.add_unschedulable(&key("prod", "urgent"), 8, &urgent);
    prepare(&server);
    Leader::new(&server).during(pass(20)).await;
    server.evicted()
}

#[tokio::test(start_paused = true)]
async fn nobody_is_evicted_for_a_pod_that_may_not_preempt_or_could_not_use_the_node() {
    assert_eq!(evicted_for(json!({}), |_| {}).await, ["young"]);
    let avoiding = json!([{"labelSelector": {}, "namespaces": ["batch"], "topologyKey": "zone"}]);
    let zone = |server: &ApiServer| {
        let terms =
            json!([{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]}]);
        server.put(NODES, &key("", "n"), &json!({"metadata": {"labels": {"zone": "a"}}}));
        server.put(
            "persistentvolumeclaims",
            &key("prod", "data"),
            &json!({"spec": {"volumeName": "v"}}),
        );
        server.put(
            "persistentvolumes",
            &key("", "v"),
            &json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}}),
        );
    };
    for spec in [
        json!({"preemptionPolicy": "Never"}),
        json!({"priority": 0}),
        json!({"schedulerName": "another"}),
        json!({"nodeSelector": {"zone": "b"}}),
        json!({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}),
        json!({"volumes": [{"persistentVolumeClaim": {"claimName": "../x"}}]}),
        json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": avoiding}}}),
    ] {
        assert_eq!(evicted_for(json!({"spec": spec}), zone).await, [""; 0], "{spec}");
    }
    let taint = json!({"spec": {"taints": [{"key": "k", "effect": "NoSchedule"}]}});
    let tainted = |server: &ApiServer| drop(server.put(NODES, &key("", "n"), &taint));
    assert_eq!(evicted_for(json!({}), tainted).await, [""; 0]);
    assert_eq!(
        evicted_for(json!({"spec": {"tolerations": [{"operator": "Exists"}]}}), tainted).await,
        ["young"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_victim_that_a_budget_or_a_webhook_guards_is_passed_over() {
    let budget = json!({"spec": {"selector": {"matchLabels": {"app": "y"}}}});
    let with_budget = |server: &ApiServer| drop(server.put(BUDGETS, &key("batch", "b"), &budget));
    assert_eq!(evicted_for(json!({}), with_budget).await, ["old"]);
    let guard = json!({"metadata": {"labels": {"guarded": "yes"}}});
    let with_webhook = |server: &ApiServer| drop(server.put(PODS, &key("batch", "young"), &guard));
    assert_eq!(evicted_for(json!({}), with_webhook).await, ["old"]);
}

#[tokio::test(start_paused = true)]
async fn two_urgent_pods_get_a_gpu_each_and_a_gang_goes_whole() {
    let second =
        |server: &ApiServer| server.add_unschedulable(&key("prod", "large"), 12, &json!({}));
    assert_eq!(evicted_for(json!({}), second).await, ["old", "young"]);
    let gang = |server: &ApiServer| {
        for name in ["old", "young"] {
            server.put(PODS, &key("batch", name), &in_gang("g"));
        }
    };
    assert_eq!(evicted_for(json!({}), gang).await, ["old", "young"]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_with_an_endless_grace_period_is_not_waited_for() {
    let never = json!({"metadata": {"deletionTimestamp": "2999-01-01T00:00:00Z"}});
    let lingering = |server: &ApiServer| drop(server.put(PODS, &key("batch", "young"), &never));
    assert_eq!(evicted_for(json!({}), lingering).await, ["old", "young"]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_was_just_deleted_with_a_long_grace_period_is_waited_for() {
    let gone_by = Timestamp::now() + Duration::from_hours(2);
    let deleted =
        json!({"metadata": {"deletionTimestamp": gone_by, "deletionGracePeriodSeconds": 7200}});
    let leaving = |server: &ApiServer| drop(server.put(PODS, &key("batch", "young"), &deleted));
    assert_eq!(evicted_for(json!({}), leaving).await, ["young"]);
}

#[tokio::test(start_paused = true)]
async fn a_victim_with_a_long_grace_period_has_an_hour_before_another_is_evicted() {
    for (minutes, expected) in [(55, vec!["young"]), (70, vec!["old", "young"])] {
        let server = ApiServer::with_node();
        let slow = json!({"spec": {"terminationGracePeriodSeconds": 86_400}});
        server.add_on_gpu(&key("batch", "old"), 10, 0, &slow);
        server.add_on_gpu(&key("batch", "young"), 10, 1, &slow);
        server.add_unschedulable(&key("prod", "urgent"), 8, &json!({}));
        Leader::new(&server).during(pass(minutes * 60)).await;
        assert_eq!(server.evicted(), expected, "after {minutes} minutes");
    }
}

#[tokio::test(start_paused = true)]
async fn wherever_a_leader_fails_a_gang_gets_its_gpus_from_the_same_victims() {
    for millis in (200..800).step_by(20) {
        let server = ApiServer::with_node();
        server.add_on_gpu(&key("batch", "victim"), 10, 0, &json!({}));
        server.add_on_gpu(&key("batch", "spared"), 4, 1, &json!({}));
        let pods = ["a1", "a2"].map(|name| key("prod", name));
        pods.iter().for_each(|pod| server.add_pod(pod, 12, ours(9, &in_gang("a"))));
        Leader::new(&server).during(sleep(Duration::from_millis(millis))).await;
        Leader::new(&server).during(pass(2)).await;
        let mut gpus = pods.map(|pod| server.promised(&pod).unwrap_or_default());
        gpus.sort();
        assert_eq!(json!([server.evicted(), gpus]), json!([["victim"], ["0", "1"]]), "{millis}");
    }
}

/// The team "a" holds all of its cohort's 8Gi, and "b" asks for its own half.
fn reclaiming() -> (ApiServer, Key) {
    let (server, owner) = (ApiServer::with_node(), key("b", "secret-name"));
    ["a", "b"]
        .into_iter()
        .for_each(|team| server.add_team(team, json!({"total": "4Gi", "cohort": "c"})));
    for name in ["p1", "p2", "p3", "p4"] {
        server.add_on_gpu(&key("a", name), 2, 0, &json!({}));
    }
    server.add_pod(&owner, 4, ours(-1, &json!({})));
    (server, owner)
}

#[tokio::test(start_paused = true)]
async fn wherever_a_leader_fails_the_next_evicts_the_same_pods_and_tells_each_once() {
    for millis in (200..700).step_by(10) {
        let (server, owner) = reclaiming();
        Leader::new(&server).during(sleep(Duration::from_millis(millis))).await;
        // Had it no record to follow, the next leader would now choose these.
        let is_recorded = server.annotations(&owner).contains_key(NOMINATION);
        for name in ["p1", "p2"].into_iter().filter(|_| is_recorded) {
            server.put(PODS, &key("a", name), &json!({"spec": {"priority": -5}}));
        }
        let test = async {
            pass(2).await;
            assert_eq!(server.evicted(), ["p3", "p4"], "{millis}");
            server.add_pod(&key("a", "replacement"), 2, ours(9, &json!({})));
            for name in ["p3", "p4"] {
                server.delete(PODS, &key("a", name));
                pass(1).await;
            }
            assert!(server.is_admitted(&owner) && !server.is_admitted(&key("a", "replacement")));
        };
        Leader::new(&server).during(test).await;
        let note = "evicting it for a pod of another namespace: it runs over quota, and cluster quota b needs its own total back";
        assert_eq!(server.notes("a", "GpuQuotaPreempted"), [note; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_does_not_use_its_place_loses_it_and_waits_longer_each_time() {
    let (server, urgent) = (ApiServer::with_node(), key("prod", "urgent"));
    let fill = |name| {
        [0, 1].map(|gpu| {
            server.add_on_gpu(&key("batch", &format!("{name}{gpu}")), 10, gpu, &json!({}))
        })
    };
    fill("a");
    server.add_unschedulable(&urgent, 8, &json!({}));
    let test = async {
        for (name, pause) in [("b", 60), ("c", 120)] {
            within(15, "a place", || server.promised(&urgent).is_some()).await;
            within(70, "its end", || server.promised(&urgent).is_none()).await;
            server.delete(PODS, &key("batch", &server.evicted()[0]));
            fill(name);
            pass(pause - 5).await;
            assert_eq!(server.promised(&urgent), None);
        }
    };
    Leader::new(&server).during(test).await;
}

#[tokio::test(start_paused = true)]
async fn of_two_gangs_one_gets_all_its_gpus_and_the_other_lets_go_of_its_quota_until_it_can() {
    let server = ApiServer::with_node();
    server.add_quota(&key("team", "q"), json!({"total": "40Gi"}));
    let pods = ["a1", "a2", "b1", "b2"].map(|name| key("team", name));
    pods.iter().for_each(|pod| server.add_pod(pod, 10, ours(0, &in_gang(&pod.name[..1]))));
    let promised = || pods.each_ref().map(|pod| server.promised(pod).unwrap_or_default());
    let reserved = || server.get(QUOTAS, &key("team", "q")).unwrap()["status"]["reserved"].take();
    let test = async {
        pass(2).await;
        assert_eq!((promised(), reserved()), (["0", "1", "", ""].map(String::from), json!("40Gi")));
        for (gpu, pod) in pods[..2].iter().enumerate() {
            let choice = json!({record::GPUS: format!("main={gpu}")});
            server.put(
                PODS,
                pod,
                &json!({"metadata": {"annotations": choice}, "spec": {"nodeName": "n"}}),
            );
        }
        pass(130).await;
        assert_eq!(reserved(), "20Gi");
        assert!(
            server
                .verdict(&pods[2])
                .ends_with("until there are GPUs for its whole gang [AwaitsGpus]")
        );

        pods[..2].iter().for_each(|pod| server.delete(PODS, pod));
        within(2, "admission", || {
            pods[2..].iter().all(|it| !record::is_requeued(&server.annotations(it)))
        })
        .await;
        assert_ne!(server.promised(&pods[2]), server.promised(&pods[3]));
        assert_eq!(server.evicted(), [""; 0]);

        server.put(PODS, &pods[2], &json!({"spec": {"nodeName": "n"}}));
        within(250, "the timeout", || server.evicted() == ["b1", "b2"]).await;
        assert_eq!(server.notes("team", "GpuGangTimeout").len(), 2);
    };
    Leader::new(&server).during(test).await;
}
