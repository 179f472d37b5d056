use gpuquota_daemon::watch::WatchHandler;

use super::*;
use crate::{
    controllers::admission::reconcile,
    fixtures::{gated, quota},
    handlers,
    pod::GpuPod,
    subset,
};

fn team(name: &str) -> Key {
    key("team", name)
}

/// What a leader writes for one pod, if the quota is changed or not just after it has been read.
async fn writes(is_overtaken: bool) -> Vec<String> {
    let server = ApiServer::default();
    server.add_quota(&team("q"), json!({"total": "1Gi"}));
    server.add_pod(&team("a"), 1, json!({}));
    let leader = Leader::new(&server);
    leader.catch_up();
    let meanwhile = async {
        sleep(Duration::from_millis(25)).await;
        if is_overtaken {
            server.put(QUOTAS, &team("q"), &json!({}));
        }
    };
    let (outcome, ()) = tokio::join!(reconcile(&leader.term, namespace("team")), meanwhile);
    assert_eq!(outcome.is_ok(), !is_overtaken);
    server.take_requests().into_iter().filter(|request| !request.starts_with("GET")).collect()
}

#[tokio::test(start_paused = true)]
async fn a_gate_is_removed_only_after_its_claim_has_been_swapped_in() {
    let claim = r#"PATCH team/gpumemoryquotas/q/status at "1""#;
    assert_eq!(writes(false).await, [claim, r#"PATCH team/pods/a at "2""#]);
    assert_eq!(writes(true).await, [claim]);
}

/// Admits "a", and then plans for "c". Gives the lists of quotas and of pods, and whether "c" was admitted.
async fn second_admission(meanwhile: impl FnOnce(&ApiServer), c: Value) -> (usize, usize, bool) {
    let server = ApiServer::default();
    server.add_quota(&team("q"), json!({"total": "2Gi"}));
    server.add_pod(&team("a"), 1, json!({}));
    let leader = Leader::new(&server);
    leader.catch_up();
    reconcile(&leader.term, namespace("team")).await.unwrap();
    meanwhile(&server);
    // The watches show nothing but the new pod.
    server.add_pod(&team("c"), 1, c);
    let pod: PodFields = serde_json::from_value(server.get(PODS, &team("c")).unwrap()).unwrap();
    leader.term.update(&team("c"), pod);
    reconcile(&leader.term, namespace("team")).await.unwrap();
    let requests = server.take_requests();
    let lists = |kind| requests.iter().filter(|it| **it == format!("GET team/{kind}")).count();
    (lists(QUOTAS), lists(PODS), server.is_admitted(&team("c")))
}

#[tokio::test(start_paused = true)]
async fn pods_are_listed_again_only_after_another_leader_has_written_the_quota() {
    assert_eq!(second_admission(|_| {}, json!({})).await, (1, 1, true));
    let admit_unseen = |server: &ApiServer| {
        server.add_pod(&team("b"), 1, json!({"spec": {"schedulingGates": null}}));
        server.put(QUOTAS, &team("q"), &json!({}));
    };
    assert_eq!(second_admission(admit_unseen, json!({})).await, (2, 2, false));
}

#[tokio::test(start_paused = true)]
async fn quotas_are_listed_again_unless_the_webhook_has_just_seen_those_that_the_cache_has() {
    let old = json!({"metadata": {"creationTimestamp": "2000-01-01T00:00:00Z"}});
    assert_eq!(second_admission(|_| {}, old).await, (2, 1, true));
    let seen_others = json!({"metadata": {"annotations": {record::QUOTAS_SEEN: "others"}}});
    assert_eq!(second_admission(|_| {}, seen_others).await, (2, 1, true));
}

#[tokio::test]
async fn a_quota_is_not_accounted_for_once_it_holds_a_pod_that_the_watch_has_yet_to_show() {
    let (Leader { term, .. }, quotas) =
        (Leader::new(&ApiServer::default()), [std::rc::Rc::new(quota("q", json!({})))]);
    let fields = |pod: &Value| serde_json::from_value::<PodFields>(pod.clone()).unwrap();
    let old = gated_json("a", 1);
    term.update(&key("", "a"), fields(&old));
    term.accounts.check(&term.cache, &quotas[0], &[&gated("a", 1)], |_| true);
    assert!(term.accounts.cover(&quotas));

    let mut successor = old;
    successor["metadata"]["uid"] = json!("successor");
    handlers::wrote_pod(&term, fields(&successor));
    let successor = GpuPod::of(&subset::pod(&successor).unwrap()).unwrap();
    term.accounts.check(&term.cache, &quotas[0], &[&successor], |_| true);
    assert!(!term.accounts.cover(&quotas));
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_quota_stops_its_own_pods_and_no_others() {
    let server = ApiServer::default();
    server.add_quota(
        &team("a"),
        json!({"total": "8 GiB", "selector": {"matchLabels": {"a": "yes"}}}),
    );
    server.add_pod(&team("in"), 1, json!({"metadata": {"labels": {"a": "yes"}}}));
    server.add_pod(&team("out"), 1, json!({}));
    Leader::new(&server).during(pass(1)).await;
    assert!(server.is_admitted(&team("out")) && !server.is_admitted(&team("in")));
    let cause = "spec.total: \"8 GiB\" is not a size: did you mean 8Gi? [ExceedsQuota]";
    assert!(server.verdict(&team("in")).ends_with(cause));
}

#[tokio::test(start_paused = true)]
async fn a_quota_that_no_longer_applies_to_a_queued_pod_leaves_no_bound_on_its_limits() {
    let changes: [fn(&ApiServer); 3] = [
        |server| server.delete(QUOTAS, &team("q")),
        |server| server.add_quota(&team("q"), json!({"mode": "Audit"})),
        |server| server.add_quota(&team("q"), json!({"selector": {"matchLabels": {"a": "b"}}})),
    ];
    for change in changes {
        let server = ApiServer::default();
        server.add_quota(&team("q"), json!({"total": 0}));
        let record = record::at_creation(Some(gpuquota_size::Bytes::gib(1)));
        server.add_pod(&team("a"), 1, json!({"metadata": {"annotations": record}}));
        let may_grow = || {
            let pod = subset::pod(&server.get(PODS, &team("a")).unwrap()).unwrap();
            record::allows(&pod.metadata.annotations.unwrap(), gpuquota_size::Bytes::gib(8))
        };
        let test = async {
            pass(1).await;
            assert!(!server.is_admitted(&team("a")) && !may_grow());
            change(&server);
            within(1, "admission", || server.is_admitted(&team("a"))).await;
            assert!(may_grow());
        };
        Leader::new(&server).during(test).await;
    }
}

#[tokio::test(start_paused = true)]
async fn pods_under_200_quotas_are_admitted_in_seconds_while_the_budget_is_busy() {
    let server = ApiServer::default();
    (0..200)
        .for_each(|index| server.add_quota(&team(&format!("q{index}")), json!({"total": "8Gi"})));
    let leader = Leader::new(&server);
    let busy = futures::future::join_all((0..16).map(async |_| {
        loop {
            leader.term.budget.spend().await;
        }
    }));
    let test = async {
        for name in ["first", "second"] {
            pass(1).await;
            server.add_pod(&team(name), 1, json!({}));
            within(3, name, || server.is_admitted(&team(name))).await;
        }
    };
    tokio::select! { () = leader.during(test) => {} _ = busy => {} }
}
