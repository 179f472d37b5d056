use gpuquota_crds::{
    condition::NewCondition,
    names::{AGENT_UNREACHABLE, MEMORY_RESOURCE},
    node::{ContainerReport, GpuReport, NodeStatus},
};
use gpuquota_size::Bytes;

use serde_json::json;

use super::{
    agents::Agent,
    cluster::Cluster,
    pod::{Assignment, Hold, PodInfo},
    *,
};
use crate::fixtures::NOW;

fn raw(name: &str, gib: u64) -> Pod {
    serde_json::from_value(json!({
        "metadata": {"name": name, "uid": name},
        "spec": {"containers": [{"name": "main", "resources": {"limits": {MEMORY_RESOURCE: format!("{gib}Gi")}}}]},
    }))
    .unwrap()
}

fn pod(name: &str, gib: u64) -> PodInfo {
    PodInfo::of(&raw(name, gib), Policy::Binpack).unwrap()
}

fn bound(name: &str, gib: u64, gpu: &str) -> PodInfo {
    let choice = [("main".into(), vec![gpu.into()])].into();
    PodInfo { assignment: Assignment::Bound("n".into(), choice), ..pod(name, gib) }
}

/// The GPUs "a" and "b", of 16Gi.
fn report() -> NodeStatus {
    let gpu =
        |id: &str| GpuReport { id: id.into(), usable_bytes: Bytes::gib(16), ..Default::default() };
    NodeStatus { gpus: vec![gpu("a"), gpu("b")], ..NodeStatus::default() }
}

/// One such node, "n".
fn cluster(pods: impl IntoIterator<Item = PodInfo>) -> Cluster {
    let mut cluster = Cluster::default();
    cluster.put_report("n", Some(report()));
    pods.into_iter().for_each(|pod| cluster.put_pod(pod));
    cluster
}

fn fits(cluster: &mut Cluster, pod: &PodInfo) -> bool {
    !cluster.fitting(pod, &["n"]).is_empty()
}

fn retries(cluster: &mut Cluster, most: usize) -> Vec<String> {
    cluster.take_retries(most).iter().map(|pod| pod.key.name.clone()).collect()
}

#[test]
fn a_refusal_names_the_largest_free_block_of_any_node() {
    let mut cluster = cluster([bound("x", 10, "a"), bound("y", 12, "b")]);
    let mut silent = report();
    silent.conditions.push(NewCondition::new("Ready", None, AGENT_UNREACHABLE, "").dated(
        &[],
        None,
        NOW,
    ));
    cluster.put_report("silent", Some(silent));
    assert!(cluster.fitting(&pod("new", 10), &["n", "silent", "plain"]).is_empty());
    let reasons = cluster.refuse(&pod("new", 10), &["n", "silent", "plain"]);
    assert_eq!(
        reasons,
        [
            "node(s) have no room for 10Gi on one GPU: the largest free block is 6Gi [GpusFull]",
            "node(s) have a gpuquota agent that is not reporting [AgentUnavailable]",
            "node(s) have reported no GPUs [NoGpusReported]",
        ]
    );
}

#[test]
fn a_reservation_outlasts_stale_news_of_its_pod_until_it_is_released() {
    let pods = ["x", "y", "z"].map(|name| pod(name, 10));
    let mut cluster = cluster(pods.clone());
    let gpus = [0, 1].map(|one| cluster.reserve(&pods[one].key, "n").unwrap()["main"].concat());
    assert_eq!(gpus, ["a", "b"]);
    cluster.put_pod(pods[0].clone());
    assert!(cluster.reserve(&pods[0].key, "n").unwrap_err().contains("already"));
    assert!(cluster.reserve(&pods[2].key, "n").unwrap_err().contains("just taken"));
    cluster.release(&pods[0].key, "x");
    assert_eq!(cluster.reserve(&pods[2].key, "n").unwrap()["main"], ["a"]);
}

#[test]
fn other_schedulers_pods_count_at_once_and_the_agent_has_the_last_word() {
    let foreign =
        PodInfo { assignment: Assignment::Bound("n".into(), [].into()), ..pod("foreign", 8) };
    let mut cluster = cluster([bound("ours", 8, "a"), foreign]);
    assert!(fits(&mut cluster, &pod("new", 16)));
    let moved = ContainerReport {
        pod_uid: "foreign".into(),
        container: "main".into(),
        gpus: vec!["b".into()],
        ..ContainerReport::default()
    };
    cluster.put_report("n", Some(NodeStatus { containers: vec![moved], ..report() }));
    assert!(!fits(&mut cluster, &pod("new", 9)));
    cluster.remove_pod(&pod("foreign", 8).key);
    assert!(fits(&mut cluster, &pod("new", 16)));
}

#[test]
fn refused_pods_are_retried_once_each_when_room_appears() {
    let urgent = PodInfo { priority: 1, ..pod("urgent", 10) };
    let waiting = [pod("plain", 10), urgent, pod("huge", 17)];
    let mut cluster = cluster([bound("x", 10, "a"), bound("y", 10, "b")]);
    for pod in &waiting {
        cluster.put_pod(pod.clone());
        cluster.refuse(pod, &["n"]);
    }
    assert!(retries(&mut cluster, 1).is_empty());
    cluster.remove_pod(&pod("x", 10).key);
    assert_eq!(retries(&mut cluster, 1), ["urgent"]);
    assert_eq!(retries(&mut cluster, 1), ["plain"]);
    assert!(retries(&mut cluster, 1).is_empty());
    cluster.retry_later(&waiting[0]);
    assert_eq!(retries(&mut cluster, 1), ["plain"]);
}

#[test]
fn room_that_a_pod_has_preempted_is_kept_from_lesser_ones() {
    let nominee = PodInfo {
        assignment: Assignment::Nominated("n".into()),
        priority: 5,
        ..pod("nominee", 12)
    };
    let victim = PodInfo { deleting: true, ..bound("victim", 10, "a") };
    let mut cluster = cluster([victim, bound("y", 14, "b"), nominee]);
    assert!(!fits(&mut cluster, &pod("lesser", 6)));
    assert!(fits(&mut cluster, &PodInfo { priority: 6, ..pod("greater", 6) }));
}

#[test]
fn kube_scheduler_evicts_only_pods_with_no_gpu_and_only_where_the_pod_has_one() {
    let cluster = cluster([bound("x", 10, "a"), bound("y", 10, "b")]);
    let allows = |gib, uids: &[&str]| {
        preemption::allows(&cluster, &pod("new", gib), "n", uids.iter().copied())
    };
    assert!(allows(6, &["cpu"]) && !allows(6, &["cpu", "x"]) && !allows(8, &["cpu"]));
}

#[test]
fn the_best_node_scores_highest_and_only_a_pod_with_preferences_sees_every_node() {
    let mut cluster = cluster([bound("x", 10, "a")]);
    let names: Vec<_> = (0..150).map(|index| format!("empty-{index}")).collect();
    names.iter().for_each(|name| cluster.put_report(name, Some(report())));
    let names: Vec<_> = names.iter().map(String::as_str).chain(["n"]).collect();
    let fitting = cluster.fitting(&pod("new", 4), &names);

    let scores = ranking::scores(fitting.clone());
    assert_eq!(scores[0], ("n", 10));
    assert!(scores[1..].iter().all(|(_, score)| *score == 9));
    let mut plain = raw("new", 4);
    let shortlist = ranking::shortlist(&plain, fitting.clone());
    assert_eq!((shortlist.len(), shortlist[0].1), (16, "n"));
    plain.spec.as_mut().unwrap().topology_spread_constraints = Some(vec![Default::default()]);
    assert_eq!(ranking::shortlist(&plain, fitting).len(), 151);
}

fn recorded(name: &str, gib: u64, annotations: serde_json::Value) -> PodInfo {
    let mut pod = raw(name, gib);
    pod.metadata.annotations = serde_json::from_value(annotations).unwrap();
    PodInfo::of(&pod, Policy::Binpack).unwrap()
}

fn promise(gpu: &str) -> String {
    json!({"version": "1", "place": {"node": "n", "gpus": {"main": [gpu]}}}).to_string()
}

#[test]
fn each_promised_gpu_is_kept_for_its_pod_from_all_others() {
    let promised = |name, gib, gpu| {
        recorded(name, gib, json!({"record.gpuquota.io/nomination": promise(gpu)}))
    };
    let (small, large) = (promised("small", 8, "a"), promised("large", 12, "b"));
    let mut cluster = cluster([bound("victim", 10, "a"), small.clone(), large.clone()]);
    assert!(
        !fits(&mut cluster, &PodInfo { priority: 99, ..pod("other", 5) })
            && !fits(&mut cluster, &small)
    );
    assert_eq!(cluster.reserve(&large.key, "n").unwrap()["main"], ["b"]);
    cluster.release(&large.key, "large");
    cluster.remove_pod(&pod("victim", 10).key);
    assert!(!fits(&mut cluster, &pod("other", 9)) && fits(&mut cluster, &small));
}

#[test]
fn a_node_whose_cpu_is_promised_takes_no_other_pod_until_that_one_is_there() {
    let promised = recorded("urgent", 1, json!({"record.gpuquota.io/nomination": promise("a")}));
    let promised = PodInfo { keeps_node: true, ..promised };
    let mut cluster = cluster([promised.clone()]);
    assert!(!fits(&mut cluster, &pod("other", 1)) && fits(&mut cluster, &promised));
    cluster.reserve(&promised.key, "n").unwrap();
    assert!(fits(&mut cluster, &pod("other", 1)));
}

#[test]
fn a_requeued_pod_and_a_gang_with_no_promise_are_not_bound() {
    let founder = |nomination: Option<String>| {
        let mut annotations = json!({
            "gpuquota.io/gang": "g", "gpuquota.io/gang-size": "2", "record.gpuquota.io/provisional-since": NOW,
        });
        json_patch::merge(&mut annotations, &json!({"record.gpuquota.io/nomination": nomination}));
        recorded("new", 1, annotations)
    };
    let requeued = recorded("new", 1, json!({"record.gpuquota.io/requeued": "true"}));
    for (pod, hold) in [
        (requeued, Some(Hold::Requeued)),
        (founder(None), Some(Hold::ForGang)),
        (founder(Some(promise("a"))), None),
    ] {
        assert_eq!(
            (pod.hold, cluster([pod.clone()]).reserve(&pod.key, "n").is_ok()),
            (hold, hold.is_none())
        );
    }
}

#[test]
fn of_two_workers_that_were_offered_one_gpu_the_second_is_scheduled_again() {
    let workers = ["w1", "w2"].map(|name| {
        let mut worker = pod(name, 4);
        worker.request.job = Some("job".into());
        worker
    });
    let mut cluster = cluster(workers.iter().cloned().chain([bound("full", 16, "b")]));
    let offer = |cluster: &mut Cluster, pod| {
        let fitting = cluster.fitting(pod, &["n"]);
        cluster.offer(pod, &fitting);
    };
    workers.iter().for_each(|worker| offer(&mut cluster, worker));
    cluster.reserve(&workers[0].key, "n").unwrap();
    assert!(cluster.reserve(&workers[1].key, "n").unwrap_err().contains("same Job"));
    offer(&mut cluster, &workers[1]);
    cluster.reserve(&workers[1].key, "n").unwrap();
}

#[test]
fn a_node_takes_no_pods_from_the_moment_its_agent_is_deleted_until_the_next_is_ready() {
    let agent = |namespace: &str, ready: &str, deleted: Option<_>| {
        let labels =
            json!({"app.kubernetes.io/name": "gpuquota", "app.kubernetes.io/component": "agent"});
        let pod = json!({
            "metadata": {"namespace": namespace, "labels": labels, "deletionTimestamp": deleted},
            "spec": {"nodeName": "n", "containers": []},
            "status": {"conditions": [{"type": "Ready", "status": ready}]},
        });
        Agent::of(&serde_json::from_value(pod).unwrap(), "system")
    };
    assert!(agent("tenant", "False", None).is_none());
    let mut cluster = cluster([]);
    for (name, agent, takes_pods) in [
        ("old", agent("system", "True", None), true),
        ("old", agent("system", "True", Some(NOW)), false),
        ("old", None, false),
        ("new", agent("system", "False", None), false),
        ("new", agent("system", "True", None), true),
    ] {
        cluster.put_agent(&pod(name, 1).key, agent);
        assert_eq!(fits(&mut cluster, &pod("new", 1)), takes_pods);
    }
}

#[test]
fn remembered_costs_are_those_of_a_fresh_search() {
    let worker = |mut pod: PodInfo| {
        pod.request.job = Some("job".into());
        pod
    };
    let mut exclusive = pod("exclusive", 4);
    exclusive.request.selector.exclusive = true;
    let urgent = PodInfo { priority: 9, ..pod("urgent", 4) };
    let sizes = (1..=2 * shapes::MAX_SHAPES as u64).map(|size| pod("sized", size));
    let alike = [pod("plain", 4), worker(pod("worker", 4)), exclusive, urgent];
    let askers: Vec<_> = alike.iter().cloned().chain(sizes).chain(alike.clone()).collect();

    let mut cluster = cluster([]);
    for arrival in [
        worker(bound("fellow", 10, "a")),
        bound("other", 2, "b"),
        PodInfo {
            assignment: Assignment::Nominated("n".into()),
            priority: 5,
            ..pod("nominee", 14)
        },
    ] {
        cluster.put_pod(arrival);
        for asker in &askers {
            let recalled = cluster.fitting(asker, &["n"]).pop().map(|(cost, _)| cost);
            assert_eq!(recalled, cluster.node("n").unwrap().cost(asker), "{:?}", asker.request);
        }
    }
}

#[test]
fn each_misfit_is_tagged_with_its_cause() {
    let mut cluster = cluster([bound("x", 1, "a"), bound("y", 1, "b")]);
    let mut withheld = report();
    withheld.gpus.iter_mut().for_each(|gpu| gpu.unavailable = Some("lost".into()));
    cluster.put_report("withheld", Some(withheld));
    let (mut exclusive, mut amd) = (pod("new", 1), pod("new", 1));
    exclusive.request.selector.exclusive = true;
    amd.request.selector.vendors = vec!["amd".into()];
    for (pod, node, tag) in [
        (exclusive, "n", " [NoEmptyGpus]"),
        (amd, "n", " [NoMatchingGpu]"),
        (pod("new", 17), "n", " [GpusTooSmall]"),
        (pod("new", 1), "withheld", " [GpusUnavailable]"),
    ] {
        let text = cluster.refuse(&pod, &[node]).remove(0);
        assert!(text.ends_with(tag), "{text}");
    }
}

#[test]
fn the_rest_of_a_newer_agents_report_is_used() {
    let mut status = json!(report());
    status["containers"] = json!([crate::fixtures::newer_report("moved", "b")]);
    let node: GpuNodeFields = serde_json::from_value(json!({"status": status})).unwrap();
    let mut cluster = cluster([bound("stays", 8, "a"), bound("moved", 8, "a")]);
    cluster.put_report("n", node.status);
    assert!(fits(&mut cluster, &pod("new", 8)) && !fits(&mut cluster, &pod("new", 9)));
}
