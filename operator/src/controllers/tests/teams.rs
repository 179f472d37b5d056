use super::*;

impl ApiServer {
    fn team_status(&self, name: &str, field: &str) -> Value {
        self.get(CLUSTER_QUOTAS, &key("", name)).unwrap()["status"][field].take()
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_quota_follows_its_namespaces_labels() {
    let server = ApiServer::default();
    ["a", "b"].into_iter().for_each(|team| server.add_team(team, json!({"total": "4Gi"})));
    server.join_team("moves", "a");
    let (first, second) = (key("moves", "first"), key("a", "second"));
    server.add_pod(&first, 3, json!({}));
    let reserved = || json!(["a", "b"].map(|team| server.team_status(team, "reserved")));
    let test = async {
        pass(1).await;
        server.add_pod(&second, 2, json!({}));
        pass(1).await;
        assert_eq!(
            server.verdict(&second),
            "cluster quota a: asked 2Gi, free 1Gi of 4Gi [QuotaFull]"
        );
        server.join_team("moves", "b");
        within(2, "the move", || reserved() == json!(["2Gi", "3Gi"])).await;

        server
            .add_quota(&key("", "b"), json!({"namespaceSelector": {"matchLabels": {"team": "c"}}}));
        within(2, "a new selector", || reserved() == json!(["2Gi", "0"])).await;
    };
    Leader::new(&server).during(test).await;
}

#[tokio::test(start_paused = true)]
async fn a_total_holds_while_the_watch_has_yet_to_show_a_new_namespace() {
    let server = ApiServer::default();
    server.add_team("a", json!({"total": "4Gi"}));
    let leader = Leader::new(&server);
    leader.catch_up();
    let admits = async |pod: Key, gib| {
        server.add_pod(&pod, gib, json!({}));
        while leader.hear_of_a_pod() || leader.hear_of_a_quota() {}
        let subject = namespace(&pod.namespace);
        let subject = leader.term.cache.teams.representative(subject);
        crate::controllers::admission::reconcile(&leader.term, subject).await.unwrap();
        server.is_admitted(&pod)
    };
    assert!(admits(key("a", "first"), 1).await);
    server.join_team("new", "a");
    assert!(admits(key("new", "second"), 3).await);
    assert!(!admits(key("a", "third"), 1).await);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_quota_frees_its_queue_and_a_bad_one_stops_only_its_own() {
    let server = ApiServer::default();
    server.add_team("bad", json!({"total": "-1Gi", "cohort": "c"}));
    server.add_team("good", json!({"total": "1Gi", "cohort": "c"}));
    let pods = [key("bad", "x"), key("good", "y"), key("good", "z")];
    pods.iter().for_each(|pod| server.add_pod(pod, 1, json!({})));
    let test = async {
        pass(1).await;
        assert_eq!(pods.each_ref().map(|pod| server.is_admitted(pod)), [false, true, false]);
        assert_eq!(server.team_status("bad", "conditions")[0]["reason"], "InvalidSpec");
        server.delete(CLUSTER_QUOTAS, &key("", "good"));
        within(1, "admission", || server.is_admitted(&pods[2])).await;
    };
    Leader::new(&server).during(test).await;
}

#[tokio::test(start_paused = true)]
async fn status_keeps_the_peak_and_tells_over_quota_from_a_lowered_total() {
    let server = ApiServer::default();
    server.add_team(
        "a",
        json!({"total": "4Gi", "cohort": "c", "models": [{"name": "H100", "total": "9Gi"}]}),
    );
    server.add_team("b", json!({"total": "4Gi", "cohort": "c"}));
    server.put(CLUSTER_QUOTAS, &key("", "a"), &json!({"status": {"peak": "7Gi"}}));
    server.add_pod(&key("a", "x"), 6, json!({}));
    let exceeded = || server.team_status("a", "conditions")[1]["reason"].take();
    let test = async {
        pass(2).await;
        let shown = ["reserved", "overQuota", "peak", "models", "admitting"]
            .map(|it| server.team_status("a", it));
        assert_eq!(
            json!(shown),
            json!(["6Gi", "2Gi", "7Gi", [{"name": "h100", "reserved": "6Gi"}], null])
        );
        assert_eq!(exceeded(), "OverQuota");
        server.add_quota(&key("", "a"), json!({"cohort": null, "models": null}));
        within(2, "the condition", || exceeded() == "OverTotal").await;
        assert!(server.team_status("a", "models").is_null());
    };
    Leader::new(&server).during(test).await;
}
