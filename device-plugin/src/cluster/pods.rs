//! The node's pods: a watched digest, and live reads for where a stale answer would do harm.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use gpuquota_crds::{names::MEMORY_CONDITION, pod_limits, pod_request, record, workload};
use gpuquota_daemon::watch::{self, Key, WatchHandler};
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::{
    Api, Client, ResourceExt,
    api::ListParams,
    core::{Selector, SelectorExt},
    runtime::watcher,
};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::SetOnce;

use crate::{
    service::{Budgets, Service},
    state::PodInfo,
};

/// Longer than the kubelet can be held up in admitting one pod.
const LATELY: Duration = Duration::from_mins(2);
/// Whole pods are large, and a page of them is held at once.
const PAGE: u32 = 25;

pub(crate) struct NodePod {
    pub uid: String,
    pub finished: bool,
    /// The containers that the kubelet gives slots to.
    pub gpu_containers: Vec<String>,
    pub labels: BTreeMap<String, String>,
    /// The usage that the operator has copied to the pod so far.
    pub memory_message: String,
}

pub(crate) struct Pods {
    client: Client,
    selector: String,
    watched: Mutex<HashMap<Key, NodePod>>,
    /// When each name lately lost its pod.
    vacated: Mutex<HashMap<Key, Instant>>,
    synced: SetOnce<()>,
}

impl Pods {
    pub(crate) fn new(client: Client, node: &str) -> Self {
        Self {
            client,
            selector: format!("spec.nodeName={node}"),
            watched: Mutex::default(),
            vacated: Mutex::default(),
            synced: SetOnce::new(),
        }
    }

    pub(super) async fn watch(&self, service: &Arc<Service>) {
        let config = watcher::Config::default().fields(&self.selector).page_size(PAGE);
        watch::watch(Api::all(self.client.clone()), config, &Handler(self, service)).await;
    }

    /// Waits until the watch has shown every pod once.
    pub(super) async fn complete(&self) {
        self.synced.wait().await;
    }

    pub(crate) fn watched(&self) -> MutexGuard<'_, HashMap<Key, NodePod>> {
        self.watched.lock()
    }

    /// Whether the kubelet may still list an earlier pod of this name.
    pub(crate) fn was_just_vacated(&self, key: &Key) -> bool {
        self.vacated().contains_key(key)
    }

    fn vacated(&self) -> MutexGuard<'_, HashMap<Key, Instant>> {
        let mut vacated = self.vacated.lock();
        vacated.retain(|_, since| since.elapsed() < LATELY);
        vacated
    }

    /// No pod counts as guarded where the API server does not say.
    pub(crate) fn budgets(self: &Arc<Self>) -> Budgets {
        let pods = self.clone();
        Box::new(move |namespaces| {
            let pods = pods.clone();
            Box::pin(async move { pods.guarded(&namespaces).await.unwrap_or_default() })
        })
    }

    /// The UIDs of the pods whose disruption budget has nothing left.
    async fn guarded(&self, namespaces: &BTreeSet<String>) -> kube::Result<HashSet<String>> {
        let mut guarded = HashSet::new();
        for namespace in namespaces {
            let api = Api::<PodDisruptionBudget>::namespaced(self.client.clone(), namespace);
            let spent = api.list(&ListParams::default()).await?.into_iter().filter_map(|budget| {
                let is_spent = budget.status.is_none_or(|status| status.disruptions_allowed < 1);
                Selector::try_from(budget.spec?.selector?).ok().filter(|_| is_spent)
            });
            for selector in spent {
                let watched = self.watched();
                let pods = watched.iter().filter(|(key, pod)| {
                    key.namespace == *namespace && selector.matches(&pod.labels)
                });
                guarded.extend(pods.map(|(_, pod)| pod.uid.clone()));
            }
        }
        Ok(guarded)
    }

    pub(crate) async fn get(&self, key: &Key) -> kube::Result<Option<Pod>> {
        Api::namespaced(self.client.clone(), &key.namespace).get_opt(&key.name).await
    }

    pub(crate) async fn list(&self) -> kube::Result<Vec<Pod>> {
        Ok(Api::all(self.client.clone())
            .list(&ListParams::default().fields(&self.selector))
            .await?
            .items)
    }
}

struct Handler<'a>(&'a Pods, &'a Arc<Service>);

impl WatchHandler<Pod> for Handler<'_> {
    fn update(&self, key: &Key, pod: Pod) -> bool {
        let (Self(pods, service), digest) = (self, NodePod::of(&pod));
        let (uid, has_gpus) = (digest.uid.clone(), !digest.gpu_containers.is_empty());
        let earlier = pods.watched().insert(key.clone(), digest);
        if let Some(namesake) = earlier.filter(|earlier| earlier.uid != uid) {
            service.set_pod(namesake.uid, None);
        }
        if has_gpus {
            let ((kind, name), terms) = (workload::of(&pod), record::terms(pod.annotations()));
            let own_quotas = terms.quotas.iter().map(|name| format!("{}/{name}", key.namespace));
            let info = PodInfo {
                is_running: pod.status.as_ref().and_then(|it| it.phase.as_deref())
                    == Some("Running"),
                running: running_containers(&pod),
                workload: workload::name(&kind, &name),
                quotas: terms.cluster_quotas.iter().cloned().chain(own_quotas).collect(),
                namespace: key.namespace.clone(),
                name: key.name.clone(),
                finished: pod_request::is_finished(&pod),
                deleting: pod.metadata.deletion_timestamp.is_some(),
                limits: pod_limits::in_force(&pod),
            };
            service.set_pod(uid, Some(info));
        }
        true
    }

    fn remove(&self, key: &Key) {
        let gone = self.0.watched().remove(key);
        gone.into_iter().for_each(|pod| self.1.set_pod(pod.uid, None));
        self.0.vacated().insert(key.clone(), Instant::now());
    }

    fn synced(&self) {
        // Later lists find it set already.
        let _ = self.0.synced.set(());
    }
}

fn running_containers(pod: &Pod) -> Vec<(String, String)> {
    let lists =
        pod.status.iter().flat_map(|it| [&it.init_container_statuses, &it.container_statuses]);
    let running = lists.flatten().flatten().filter_map(|status| {
        status.state.as_ref()?.running.as_ref()?;
        Some((status.name.clone(), status.container_id.as_ref()?.split_once("://")?.1.into()))
    });
    running.collect()
}

impl NodePod {
    fn of(pod: &Pod) -> Self {
        let mut conditions = pod.status.iter().flat_map(|all| all.conditions.iter().flatten());
        let memory = conditions.find(|condition| condition.type_ == MEMORY_CONDITION);
        Self {
            uid: pod.uid().unwrap_or_default(),
            finished: pod_request::is_finished(pod),
            gpu_containers: (pod_request::requests(pod)
                .filter(pod_request::DeclaredRequest::needs_slots))
            .map(|declared| declared.container.name.clone())
            .collect(),
            labels: pod.labels().clone(),
            memory_message: memory
                .and_then(|condition| condition.message.clone())
                .unwrap_or_default(),
        }
    }
}
