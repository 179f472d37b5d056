//! Answers kube-scheduler's four calls.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::post,
};
use gpuquota_crds::record;
use gpuquota_daemon::{
    api::Collection,
    errors::{answer, brief},
    watch::Key,
};
use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;
use tracing::warn;

use super::{
    metrics::{Outcome, answered},
    pod::PodInfo,
    preemption,
    protocol::{Bind, Bound, Candidates, Filtered, Plans, Preemption, Score},
    ranking, reasons,
    state::Extender,
};

/// A pod of 3 MiB, and the longest names of 15,000 nodes.
const MAX_BODY: usize = 8 << 20;
const FILTER_TIMEOUT: Duration = Duration::from_secs(1);
/// These two add up to less than the `httpTimeout` that the chart gives kube-scheduler.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);
const BIND_TIMEOUT: Duration = Duration::from_secs(20);

type Shared = State<Arc<Extender>>;

pub(super) fn routes(extender: Arc<Extender>) -> Router {
    Router::new()
        .route("/filter", post(filter))
        .route("/prioritize", post(prioritize))
        .route("/preempt", post(preempt))
        .route("/bind", post(bind))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .with_state(extender)
}

async fn filter(State(extender): Shared, body: Bytes) -> Result<Response, StatusCode> {
    let start = Instant::now();
    let Candidates { pod, node_names } = read("filter", &body, start)?;
    let pod = Pod::from(pod);
    // So that a refusal can be remembered. A pod that has just been deleted never comes.
    let (key, uid) = (Key::of(&pod), pod.metadata.uid.as_deref().unwrap_or_default());
    let _ = timeout(FILTER_TIMEOUT, extender.catch_up_with(&key, uid)).await;
    let filtered = extender.filter(&pod, node_names);
    answered("filter", Outcome::of(!filtered.node_names.is_empty()), start);
    Ok(Json(filtered).into_response())
}

async fn prioritize(State(extender): Shared, body: Bytes) -> Result<Response, StatusCode> {
    let start = Instant::now();
    let Candidates { pod, node_names } = read("prioritize", &body, start)?;
    let info = PodInfo::of(&pod.into(), extender.default_policy);
    let fitting = info.map(|pod| extender.cluster.lock().fitting(&pod, &node_names));
    let scores = ranking::scores(fitting.unwrap_or_default()).into_iter();
    let scores: Vec<_> = scores.map(|(host, score)| Score { host, score }).collect();
    answered("prioritize", Outcome::Ok, start);
    Ok(Json(scores).into_response())
}

async fn preempt(State(extender): Shared, body: Bytes) -> Result<Json<Plans>, StatusCode> {
    let start = Instant::now();
    let Preemption { pod, node_name_to_meta_victims } = read("preempt", &body, start)?;
    let mut plans = Plans { node_name_to_meta_victims };
    if let Some(pod) = PodInfo::of(&pod.into(), extender.default_policy) {
        let cluster = extender.cluster.lock();
        plans.node_name_to_meta_victims.retain(|node, plan| {
            let victims = plan.pods.iter().map(|victim| victim.uid.as_str());
            !plan.pods.is_empty() && preemption::allows(&cluster, &pod, node, victims)
        });
    }
    answered("preempt", Outcome::of(!plans.node_name_to_meta_victims.is_empty()), start);
    Ok(Json(plans))
}

async fn bind(State(extender): Shared, body: Bytes) -> Result<Json<Bound>, StatusCode> {
    let start = Instant::now();
    let call = read("bind", &body, start)?;
    // A task of its own, so that a caller who hangs up leaves no reservation behind.
    let bound = tokio::spawn(async move { extender.bind(call).await }).await;
    let bound = bound.unwrap_or_else(|panic| Err((Outcome::Error, panic.to_string())));
    let (outcome, error) = bound.err().unwrap_or((Outcome::Ok, String::new()));
    answered("bind", outcome, start);
    Ok(Json(Bound { error }))
}

fn read<'a, T: Deserialize<'a>>(
    verb: &'static str,
    body: &'a [u8],
    start: Instant,
) -> Result<T, StatusCode> {
    serde_json::from_slice(body).map_err(|error| {
        warn!(verb, %error, "cannot read kube-scheduler's request");
        answered(verb, Outcome::Error, start);
        StatusCode::BAD_REQUEST
    })
}

impl Extender {
    fn filter<'a>(&self, pod: &Pod, node_names: Vec<&'a str>) -> Filtered<'a> {
        let Some(info) = PodInfo::of(pod, self.default_policy) else {
            return Filtered { node_names, ..Filtered::default() };
        };
        if let Some(text) = info.hold.map(reasons::held) {
            let failed_and_unresolvable_nodes =
                node_names.iter().map(|node| (*node, text.clone())).collect();
            return Filtered { failed_and_unresolvable_nodes, ..Filtered::default() };
        }
        let mut cluster = self.cluster.lock();
        let fitting = cluster.fitting(&info, &node_names);
        let promised =
            info.promise.as_ref().and_then(|kept| fitting.iter().find(|(_, node)| *node == kept.0));
        let shortlist =
            promised.copied().map_or_else(|| ranking::shortlist(pod, fitting), |it| vec![it]);
        cluster.offer(&info, &shortlist);
        let names = shortlist.into_iter().map(|(_, node)| node).collect();
        let mut filtered = Filtered { node_names: names, ..Filtered::default() };
        if filtered.node_names.is_empty() {
            let reasons = cluster.refuse(&info, &node_names);
            filtered.failed_and_unresolvable_nodes = node_names.into_iter().zip(reasons).collect();
        }
        filtered
    }

    async fn bind(&self, call: Bind) -> Result<(), (Outcome, String)> {
        let Bind { pod_namespace: namespace, pod_name: name, pod_uid: uid, node } = call;
        let key = Key { namespace, name };
        (timeout(CATCH_UP_TIMEOUT, self.catch_up_with(&key, &uid)).await)
            .map_err(|_| (Outcome::Refused, "the extender's watch does not show the pod".into()))?;
        let (version, choice) = {
            let mut cluster = self.cluster.lock();
            (
                cluster.version_to_bind(&key),
                cluster.reserve(&key, &node).map_err(|why| (Outcome::Refused, why))?,
            )
        };
        // The API server copies the annotations to the pod together with its node.
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": key.name, "uid": uid, "resourceVersion": version, "annotations": record::at_binding(&choice)},
            "target": {"kind": "Node", "name": node},
        });
        let pods = Collection::of::<Pod>(&self.client, Some(&key.namespace));
        let bound = pods.create_subresource("binding", &key.name, &binding);
        let failure = match timeout(BIND_TIMEOUT, bound).await {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(error)) => {
                let has_gone =
                    answer(&error).is_some_and(|it| it.is_not_found() || it.is_conflict());
                (if has_gone { Outcome::Refused } else { Outcome::Error }, brief(&error))
            }
            Err(_) => (Outcome::Error, "the API server did not answer in time".into()),
        };
        self.cluster.lock().release(&key, &uid);
        Err(failure)
    }

    /// Our watch may be behind kube-scheduler's.
    async fn catch_up_with(&self, key: &Key, uid: &str) {
        loop {
            let arrival = self.pod_arrived.notified();
            if self.cluster.lock().knows(key, uid) {
                return;
            }
            arrival.await;
        }
    }
}
