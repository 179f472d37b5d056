//! The mutating webhook for new GPU pods, with a path for each of its entries in the chart.

mod changes;
mod cluster_quotas;
mod gang;
mod misplaced;
mod protocol;
mod review;
#[cfg(test)]
mod tests;

use std::{io, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    http::StatusCode,
    routing::post,
};
use axum_server::tls_rustls::RustlsConfig;
use gpuquota_crds::{gpu_selector::Policy, names::EXCLUSIVE_ANNOTATION, placement, pod_request};
use gpuquota_daemon::{
    api::Collection,
    errors::{answer, brief},
    list::Pager,
};
use kube::{Client, Resource, api::ListParams};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{net::TcpListener, time::timeout};

use self::{
    cluster_quotas::ClusterQuotas,
    protocol::{Allowed, Review},
    review::Accepted,
};
use crate::{
    compat::{self, InventoryCache, Reading, namespace_rules},
    config::PodSettings,
    metrics::WEBHOOK_REQUESTS,
    quota::{self, StoredQuota},
    subset,
};

/// The API server takes no object above 3 MiB.
const MAX_BODY: usize = 4 << 20;
const MISFIT_TIMEOUT: Duration = Duration::from_secs(1);

struct Webhook {
    client: Client,
    settings: PodSettings,
    inventory: InventoryCache,
    cluster_quotas: ClusterQuotas,
}

#[derive(Clone, Copy)]
enum Entry {
    /// Pods that name our resources.
    Pods,
    /// GPU pods in namespaces where other systems' forms are translated.
    Compat,
    /// What else is created there. It only warns.
    Advice,
    /// Workloads of any namespace that name a key of ours. It only warns.
    Templates,
    /// Pods of translating namespaces that ask for 0 GPUs. It refuses nothing.
    NoGpus,
}

pub(crate) async fn serve(
    listener: TcpListener,
    tls: RustlsConfig,
    client: &Client,
    settings: &PodSettings,
) -> io::Result<()> {
    let service = routes(client, settings).into_make_service();
    axum_server::from_tcp_rustls(listener.into_std()?, tls)?.serve(service).await
}

fn routes(client: &Client, settings: &PodSettings) -> Router {
    let inventory = InventoryCache::new(client);
    let webhook = Webhook {
        client: client.clone(),
        settings: settings.clone(),
        inventory,
        cluster_quotas: ClusterQuotas::default(),
    };
    let route = |entry| post(move |webhook, body| handle(entry, webhook, body));
    Router::new()
        .route("/pods", route(Entry::Pods))
        .route("/compat", route(Entry::Compat))
        .route("/advice", route(Entry::Advice))
        .route("/templates", route(Entry::Templates))
        .route("/no-gpus", route(Entry::NoGpus))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .with_state(Arc::new(webhook))
}

async fn handle(
    entry: Entry,
    State(webhook): State<Arc<Webhook>>,
    body: Bytes,
) -> Result<Json<Value>, StatusCode> {
    let Review { request } = serde_json::from_slice(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
    let namespace = request.namespace.unwrap_or_default();
    let outcome = webhook.answer(entry, &namespace, &request.object.into()).await;
    if matches!(entry, Entry::Pods | Entry::Compat) {
        WEBHOOK_REQUESTS.inc([if outcome.is_ok() { "accepted" } else { "refused" }]);
    }
    Ok(Json(protocol::response(&request.uid, outcome)))
}

impl Webhook {
    async fn answer(
        &self,
        entry: Entry,
        namespace: &str,
        before: &Value,
    ) -> Result<Allowed, String> {
        if !namespace.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-') {
            return Err("the namespace is not a valid name".into());
        }
        let accepted = match entry {
            Entry::Pods => self.review(namespace, before).await?,
            Entry::Compat => self.translate(namespace, before).await?,
            Entry::NoGpus => Accepted {
                pod: changes::without_gpus(before, before.clone()),
                warnings: Vec::new(),
                gang: None,
            },
            Entry::Advice => {
                return Ok(advice(self.translate(namespace, &template(before)).await, Vec::new()));
            }
            Entry::Templates => {
                let pod = template(before);
                let mistakes = [misplaced::on_workload(before, &pod), misplaced::in_pod(&pod)];
                return Ok(advice(self.review(namespace, &pod).await, mistakes.concat()));
            }
        };
        Ok(Allowed { patch: json_patch::diff(before, &accepted.pod), warnings: accepted.warnings })
    }

    async fn review(&self, namespace: &str, pod: &Value) -> Result<Accepted, String> {
        // Read afresh: a quota and its first pod often arrive in one `kubectl apply`.
        let own = quota::list(&self.client, Some(namespace), StoredQuota::without_status);
        let both = tokio::try_join!(own, self.cluster_quotas.spanning(&self.client, namespace));
        let (mut quotas, cluster_wide) = both.map_err(|error| {
            format!("the namespace's quotas cannot be read; try again: {}", brief(&error))
        })?;
        quotas.extend(cluster_wide);
        let mut accepted = review::review(pod, &quotas, &self.settings)?;
        if let Some(gang) = &accepted.gang {
            gang::check(&self.client, namespace, &changes::gang_label(gang), gang.size).await?;
        }
        accepted.warnings.extend(self.misfit(&accepted.pod).await);
        Ok(accepted)
    }

    /// Nobody sees the warning for a pod that a controller makes, and no pod waits long for one.
    async fn misfit(&self, pod: &Value) -> Option<String> {
        let mut owners = pod["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        let pod =
            owners.all(|owner| owner["controller"] != true).then(|| subset::pod(pod).ok())??;
        pod_request::reservation(&pod)?;
        let (request, spec) =
            (placement::unrestricted_request(&pod, Policy::default()), pod.spec.as_ref()?);
        if let Some(inventory) = self.inventory.at_hand() {
            inventory.misfit(&request, spec)?;
        }
        let cause = timeout(MISFIT_TIMEOUT, self.inventory.recent())
            .await
            .ok()?
            .ok()?
            .misfit(&request, spec)?;
        Some(format!(
            "the pod will wait, and count against any quota, because no node in the cluster could \
             ever hold it: {cause}; change its request, or add a node that it fits"
        ))
    }

    /// Under the rights of earlier releases there are none.
    async fn rules<K>(&self, namespace: &str) -> Result<Vec<K>, String>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let all = Collection::of::<K>(&self.client, Some(namespace));
        let (mut pager, mut rules) =
            (Pager::new(&all, ListParams::default().match_any()), Vec::new());
        loop {
            match pager.next().await {
                Ok(Some(rule)) => rules.push(rule),
                Err(error) if !answer(&error).is_some_and(|status| status.is_forbidden()) => {
                    let kind = K::kind(&());
                    return Err(format!(
                        "the namespace's {kind}s cannot be read; try again: {}",
                        brief(&error)
                    ));
                }
                _ => return Ok(rules),
            }
        }
    }

    /// A translated pod is reviewed here: on reinvocation, no other entry need follow this one.
    async fn translate(&self, namespace: &str, pod: &Value) -> Result<Accepted, String> {
        let reading = Reading::of(pod, &self.settings)?;
        let inventory =
            if reading.needs_gpu_size() { self.inventory.recent().await? } else { Arc::default() };
        let translated = reading.translate(&inventory, self.settings.compat_gpu_size)?;
        let mut accepted =
            Accepted { pod: translated.pod, warnings: translated.warnings, gang: None };
        if let Some(field) = &translated.exclusive {
            let mut alone = accepted.pod.clone();
            alone["metadata"]["annotations"][EXCLUSIVE_ANNOTATION] = json!("true");
            match self.review(namespace, &alone).await {
                Ok(_) => accepted.pod = alone,
                Err(cause) => accepted
                    .warnings
                    .push(format!("{field}: does not keep other pods off its GPUs: {cause}")),
            }
        }
        if translated.outcomes.is_empty() {
            accepted.pod = changes::without_gpus(pod, accepted.pod);
        } else {
            let reviewed = (self.review(namespace, &accepted.pod).await)
                .map_err(|cause| format!("{cause} ({})", translated.outcomes.join("; ")))?;
            accepted.pod = reviewed.pod;
            accepted.warnings.extend(reviewed.warnings);
        }
        if accepted.pod != *pod {
            let (ranges, quotas) = tokio::try_join!(self.rules(namespace), self.rules(namespace))?;
            namespace_rules::apply_limit_ranges(&ranges, &subset::pod(pod)?, &mut accepted.pod)?;
            let uncounted = namespace_rules::quota_warnings(&quotas);
            accepted.warnings.extend(uncounted.filter(|_| !translated.outcomes.is_empty()));
        }
        compat::note_warnings(&mut accepted.pod, &accepted.warnings);
        Ok(accepted)
    }
}

/// Changes and refuses nothing. The API server drops a warning that is repeated.
fn advice(outcome: Result<Accepted, String>, mut warnings: Vec<String>) -> Allowed {
    let refusal = |cause| vec![format!("its pods would be refused now: {cause}")];
    warnings.extend(outcome.map_or_else(refusal, |accepted| accepted.warnings));
    Allowed { patch: json_patch::Patch::default(), warnings }
}

/// A workload's pod template, with the owner that its pods will have. Or the pod itself.
fn template(object: &Value) -> Value {
    let places = ["/spec/jobTemplate/spec/template", "/spec/template"];
    let Some(template) = places.iter().find_map(|place| object.pointer(place)) else {
        return object.clone();
    };
    let (mut pod, owner) =
        (template.clone(), json!({"apiVersion": "", "kind": "", "name": "", "uid": "new"}));
    json_patch::merge(&mut pod, &json!({"metadata": {"ownerReferences": [owner]}}));
    pod
}
