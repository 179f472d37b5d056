//! The real handlers, controllers and write budget, on an API server in memory and a paused clock.

mod admission;
mod idle;
mod leaders;
mod preemption;
mod status;
mod teams;

use std::{cell::RefCell, num::NonZeroU32, time::Duration};

use gpuquota_crds::{names::ADMITTED_CONDITION, record};
use gpuquota_daemon::watch::Key;
use k8s_openapi::{api::policy::v1::PodDisruptionBudget, jiff::Timestamp};
use kube::Client;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    cache::Subject,
    fixtures::{
        api_server::{ApiServer, CLUSTER_QUOTAS, NAMESPACES, PODS, QUOTAS, key},
        gated_json,
    },
    handlers::{ClusterQuotaFields, NamespaceFields},
    quota::{self, StoredQuota},
    subset::{GpuNodeFields, NodeFields, PodFields},
    term::Term,
};

/// The chart's default.
const WRITES_A_SECOND: NonZeroU32 = NonZeroU32::new(50).unwrap();
const REPORTS: &str = "gpunodes";
const NODES: &str = "nodes";
const BUDGETS: &str = "poddisruptionbudgets";

struct Leader {
    server: ApiServer,
    term: Term,
    /// How far each of its watches has come.
    positions: RefCell<[usize; 7]>,
}

impl Leader {
    fn with_client(server: &ApiServer, client: &Client) -> Self {
        let mut term = Term::new(client, "test".into(), WRITES_A_SECOND);
        let (wall, paused) = (Timestamp::now(), Instant::now());
        (term.clock, term.gang_timeout) =
            (Box::new(move || wall + paused.elapsed()), Duration::from_mins(2));
        term.has_scheduler = true;
        Self { server: server.clone(), term, positions: RefCell::default() }
    }

    /// Each request takes 20 ms.
    fn new(server: &ApiServer) -> Self {
        Self::with_client(server, &server.client(|| sleep(Duration::from_millis(10))))
    }

    fn hear_of_a_pod(&self) -> bool {
        self.server.deliver::<PodFields>(PODS, &mut self.positions.borrow_mut()[0], &self.term)
    }

    fn hear_of_a_quota(&self) -> bool {
        let [_, own, cluster_wide, ..] = &mut *self.positions.borrow_mut();
        self.server.deliver::<StoredQuota>(QUOTAS, own, &self.term)
            || self.server.deliver::<ClusterQuotaFields>(CLUSTER_QUOTAS, cluster_wide, &self.term)
    }

    fn catch_up(&self) {
        while self.hear_of_a_pod() || self.hear_of_a_quota() {}
        let [.., nodes, budgets, reports, namespaces] = &mut *self.positions.borrow_mut();
        while self.server.deliver::<NodeFields>(NODES, nodes, &self.term) {}
        while self.server.deliver::<PodDisruptionBudget>(BUDGETS, budgets, &self.term) {}
        while self.server.deliver::<GpuNodeFields>(REPORTS, reports, &self.term) {}
        while self.server.deliver::<NamespaceFields>(NAMESPACES, namespaces, &self.term) {}
    }

    /// Runs every controller while `test` does.
    async fn during(&self, test: impl Future<Output = ()>) {
        let watch = async {
            loop {
                self.catch_up();
                sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::select! {
            biased;
            () = watch => {}
            () = super::run(&self.term, "system") => {}
            () = test => {}
        }
    }
}

fn namespace(name: &str) -> Subject {
    Subject::Namespace(name.into())
}

async fn within(seconds: u64, what: &str, holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(Duration::from_secs(seconds), wait).await.expect(what);
}

async fn pass(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

impl ApiServer {
    fn add_quota(&self, key: &Key, spec: Value) {
        let kind = if key.namespace.is_empty() { CLUSTER_QUOTAS } else { QUOTAS };
        let generation = self.get(kind, key).and_then(|it| it["metadata"]["generation"].as_i64());
        let metadata = json!({"uid": key.name, "generation": generation.unwrap_or(0) + 1});
        self.put(kind, key, &json!({"metadata": metadata, "spec": spec}));
    }

    /// A namespace, and a cluster quota of its name that spans those with that `team` label.
    fn add_team(&self, name: &str, mut spec: Value) {
        self.join_team(name, name);
        spec["namespaceSelector"] = json!({"matchLabels": {"team": name}});
        self.add_quota(&key("", name), spec);
    }

    fn join_team(&self, namespace: &str, team: &str) {
        self.put(NAMESPACES, &key("", namespace), &json!({"metadata": {"labels": {"team": team}}}));
    }

    /// As the webhook leaves it, and new for as long as any test runs.
    fn add_pod(&self, key: &Key, gib: u64, extra: Value) {
        let read = |quota| serde_json::from_value::<StoredQuota>(quota).unwrap().without_status();
        let all =
            self.list(QUOTAS, &key.namespace).into_iter().chain(self.list(CLUSTER_QUOTAS, ""));
        let namespace = self.get(NAMESPACES, &self::key("", &key.namespace)).unwrap_or_default();
        let labels =
            serde_json::from_value(namespace["metadata"]["labels"].clone()).unwrap_or_default();
        let quotas: Vec<_> =
            all.map(read).filter(|it| it.quota.spans(&key.namespace, &labels)).collect();
        let mut pod = gated_json(&key.name, gib);
        pod["metadata"]["creationTimestamp"] = json!("2999-01-01T00:00:00Z");
        pod["metadata"]["annotations"] = json!({record::QUOTAS_SEEN: quota::fingerprint(&quotas)});
        json_patch::merge(&mut pod, &extra);
        self.put(PODS, key, &pod);
    }

    fn is_admitted(&self, pod: &Key) -> bool {
        self.get(PODS, pod).unwrap()["spec"]["schedulingGates"].is_null()
    }

    /// Empty where the pod has no such condition.
    fn message(&self, pod: &Key, kind: &str) -> String {
        let pod = self.get(PODS, pod).unwrap();
        let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
        let condition = conditions.find(|condition| condition["type"] == kind);
        condition.and_then(|it| it["message"].as_str()).unwrap_or_default().into()
    }

    /// A quota of 1Gi, and `length` pods of that size.
    fn add_queue(&self, namespace: &str, length: usize) -> Vec<Key> {
        self.add_quota(&key(namespace, "q"), json!({"total": "1Gi"}));
        let pods: Vec<_> =
            (0..length).map(|index| key(namespace, &format!("p{index:04}"))).collect();
        pods.iter().for_each(|pod| self.add_pod(pod, 1, json!({})));
        pods
    }

    fn verdict(&self, pod: &Key) -> String {
        self.message(pod, ADMITTED_CONDITION)
    }
}
