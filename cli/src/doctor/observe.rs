//! All that the checks read. Its one request that is not a read is a dry run, which stores nothing.

use std::{collections::BTreeMap, fmt::Debug, time::Duration};

use gpuquota_crds::{
    ClusterGpuMemoryQuota, GpuMemoryQuota, GpuNode,
    names::{AGENT_LABEL, ENFORCED_CONDITION, MANAGED_LABEL, MEMORY_RESOURCE, STOP_KILLS},
    node::NodeStatus,
    pod_request::is_finished,
    size::MIN_SIZE,
};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        admissionregistration::v1::{
            MutatingWebhookConfiguration, ValidatingAdmissionPolicy,
            ValidatingAdmissionPolicyBinding,
        },
        apps::v1::{DaemonSet, Deployment},
        coordination::v1::Lease,
        core::v1::{ConfigMap, Namespace, Node, Pod, PodSpec, ResourceQuota},
        node::v1::RuntimeClass,
    },
    jiff::Timestamp,
};
use kube::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, PostParams},
};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    cluster::{Cluster, Failure},
    selection::served,
    usage::{Usage, reason},
};

pub(super) const OPERATOR: &str = "gpuquota-operator";
const USUAL_NAMESPACE: &str = "gpuquota-system";
/// A standby looks at the Lease again within its length, which is 15 seconds.
const HANDOVER: Duration = Duration::from_secs(20);

pub(super) type Seen<T> = Result<T, Failure>;

pub(super) struct Observed {
    /// gpuquota's own.
    pub namespace: String,
    /// By the API server's clock, where the dry run gave it.
    pub now: Timestamp,
    pub version: Seen<String>,
    pub resources: Vec<String>,
    pub webhook: Seen<Option<MutatingWebhookConfiguration>>,
    pub dry_run: Seen<Pod>,
    pub policies: Seen<Vec<String>>,
    /// The policies that some binding makes deny.
    pub bound_policies: Seen<Vec<String>>,
    /// Each one's handler.
    pub runtime_classes: Seen<BTreeMap<String, String>>,
    pub operator: Server,
    pub scheduler: Server,
    pub agents: Seen<Option<DaemonSet>>,
    pub agent_leases: Seen<BTreeMap<String, Lease>>,
    pub own_pods: Seen<Vec<Pod>>,
    pub nodes: Seen<BTreeMap<String, Node>>,
    pub gpu_nodes: Seen<BTreeMap<String, NodeStatus>>,
    pub kills_stopped: Seen<bool>,
    /// Those that have not finished.
    pub pods: Seen<Vec<GpuPod>>,
    /// Untyped, so that one that cannot be read is reported and not fatal.
    pub quotas: Seen<Vec<DynamicObject>>,
    /// Each one's labels.
    pub namespaces: Seen<BTreeMap<String, BTreeMap<String, String>>>,
    pub resource_quotas: Seen<Vec<ResourceQuota>>,
}

#[derive(Clone)]
pub(super) struct GpuPod {
    pub namespace: String,
    pub name: String,
    pub labels: BTreeMap<String, String>,
    /// The reason of its `Enforced` condition.
    pub enforcement: String,
}

/// A Deployment whose replicas elect a leader.
pub(super) struct Server {
    pub deployment: Seen<Option<Deployment>>,
    pub lease: Seen<Option<Lease>>,
}

impl Server {
    fn is_between_leaders(&self) -> bool {
        let (Ok(Some(deployment)), Ok(Some(lease))) = (&self.deployment, &self.lease) else {
            return false;
        };
        deployment.status.as_ref().and_then(|status| status.ready_replicas) > Some(0)
            && !has_holder(lease)
    }
}

pub(super) fn has_holder(lease: &Lease) -> bool {
    let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_ref());
    holder.is_some_and(|name| !name.is_empty())
}

/// For `?`, which cannot move a failure out of what was observed.
pub(super) fn read<T>(seen: &Seen<T>) -> Result<&T, Failure> {
    seen.as_ref().map_err(Clone::clone)
}

impl Observed {
    /// The values of one of the operator's flags, which is where the chart's values end up.
    pub(super) fn operator_flag(&self, flag: &str) -> Result<Vec<&str>, Failure> {
        let containers = read(&self.operator.deployment)?
            .iter()
            .filter_map(template)
            .flat_map(|pod| &pod.containers);
        let words = containers.flat_map(|container| container.args.iter().flatten());
        Ok(words.filter_map(|word| word.strip_prefix(flag)?.strip_prefix('=')).collect())
    }
}

pub(super) fn template(deployment: &Deployment) -> Option<&PodSpec> {
    deployment.spec.as_ref()?.template.spec.as_ref()
}

/// Fails only where the cluster cannot be used at all.
pub(super) async fn cluster(
    cluster: &Cluster,
    has_namespace_flag: bool,
) -> anyhow::Result<Observed> {
    let resources = served(cluster).await?;
    let webhook: Seen<Option<MutatingWebhookConfiguration>> =
        cluster.ask(Api::all(cluster.client.clone()).get_opt(OPERATOR)).await;
    let hooks = webhook.iter().flatten().flat_map(|all| all.webhooks.iter().flatten());
    let served_from = hooks
        .filter_map(|hook| Some(hook.client_config.service.as_ref()?.namespace.clone()))
        .next();
    // A tenant's -n names their own namespace, where none of gpuquota's parts are.
    let named = (has_namespace_flag && webhook.is_ok()).then(|| cluster.namespace.clone());
    let namespace = served_from.or(named).unwrap_or_else(|| USUAL_NAMESPACE.into());
    let reader = Reader { cluster, namespace: &namespace };

    let (dry_run, nodes, gpu_nodes, pods) = tokio::join!(
        reader.dry_run(),
        reader.all(|mut node: Node| {
            node.metadata.managed_fields = None;
            node.status.as_mut()?.images = None;
            Some((node.name_any(), node))
        }),
        reader.all(|node: GpuNode| {
            let name = node.name_any();
            Some((name, NodeStatus { containers: Vec::new(), ..node.status? }))
        }),
        reader.all(|pod: Pod| gpu_pod(&pod)),
    );
    let created = dry_run.as_ref().ok().and_then(Pod::creation_timestamp);
    let agent_label = format!("{}={}", AGENT_LABEL.0, AGENT_LABEL.1);
    let quotas = async |kind: ApiResource| {
        cluster
            .list(&Api::all_with(cluster.client.clone(), &kind), ListParams::default(), Some)
            .await
    };
    let own = quotas(ApiResource::erase::<GpuMemoryQuota>(&())).await;
    let cluster_wide = quotas(ApiResource::erase::<ClusterGpuMemoryQuota>(&())).await;
    let denies = |binding: ValidatingAdmissionPolicyBinding| {
        let spec = binding.spec?;
        spec.policy_name
            .filter(|_| spec.validation_actions.iter().flatten().any(|action| action == "Deny"))
    };
    Ok(Observed {
        now: created.map_or_else(Timestamp::now, |time| time.0),
        version: cluster.ask(cluster.client.apiserver_version()).await.map(|info| info.git_version),
        policies: reader.all(|policy: ValidatingAdmissionPolicy| policy.metadata.name).await,
        bound_policies: reader.all(denies).await,
        runtime_classes: reader
            .all(|class: RuntimeClass| Some((class.name_any(), class.handler)))
            .await,
        operator: reader.server(OPERATOR).await,
        scheduler: reader.server("gpuquota-scheduler").await,
        agents: reader.own("gpuquota-agent").await,
        agent_leases: reader.labelled(&agent_label, |lease: Lease| (lease.name_any(), lease)).await,
        own_pods: reader.labelled("app.kubernetes.io/name=gpuquota", |pod: Pod| pod).await,
        kills_stopped: reader.own::<ConfigMap>(STOP_KILLS).await.map(|map| map.is_some()),
        quotas: own.and_then(|own| Ok([own, cluster_wide?].concat())),
        namespaces: reader.all(|it: Namespace| Some((it.name_any(), it.labels().clone()))).await,
        resource_quotas: reader.all(Some::<ResourceQuota>).await,
        resources,
        webhook,
        dry_run,
        nodes,
        gpu_nodes,
        pods,
        namespace,
    })
}

fn gpu_pod(pod: &Pod) -> Option<GpuPod> {
    // The label decides, since the operator may be down and so not have said.
    let reason = match pod.labels().contains_key(MANAGED_LABEL) {
        true => reason(pod, ENFORCED_CONDITION).unwrap_or_default(),
        false => "NotManaged",
    };
    let Usage { namespace, pod: name, .. } = Usage::of(pod).pop().filter(|_| !is_finished(pod))?;
    Some(GpuPod { namespace, name, labels: pod.labels().clone(), enforcement: reason.into() })
}

struct Reader<'a> {
    cluster: &'a Cluster,
    namespace: &'a str,
}

trait Object: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned> Object for K {}

impl Reader<'_> {
    async fn all<K: Object, T, C: FromIterator<T>>(
        &self,
        keep: impl FnMut(K) -> Option<T>,
    ) -> Seen<C> {
        let api = Api::all(self.cluster.client.clone());
        Ok(self.cluster.list(&api, ListParams::default(), keep).await?.into_iter().collect())
    }

    async fn labelled<K, T, C: FromIterator<T>>(&self, label: &str, keep: fn(K) -> T) -> Seen<C>
    where
        K: Object<Scope = NamespaceResourceScope>,
    {
        let api = Api::namespaced(self.cluster.client.clone(), self.namespace);
        let listed = self.cluster.list(&api, ListParams::default().labels(label), Some).await?;
        Ok(listed.into_iter().map(keep).collect())
    }

    async fn own<K: Object<Scope = NamespaceResourceScope>>(&self, name: &str) -> Seen<Option<K>> {
        self.cluster
            .ask(Api::namespaced(self.cluster.client.clone(), self.namespace).get_opt(name))
            .await
    }

    /// Waits for a ready replica to take a Lease that the last leader has given up, as in an upgrade.
    async fn server(&self, name: &str) -> Server {
        let start = Instant::now();
        loop {
            let server = Server { deployment: self.own(name).await, lease: self.own(name).await };
            if !server.is_between_leaders() || start.elapsed() > HANDOVER {
                return server;
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// In gpuquota's namespace, which tenants' rules do not cover, or else in the user's own.
    async fn dry_run(&self) -> Seen<Pod> {
        let pod = json!({
            "metadata": {"generateName": "gpuquota-doctor-"},
            "spec": {"containers": [{
                "name": "main",
                "image": "gpuquota",
                "resources": {"limits": {MEMORY_RESOURCE: MIN_SIZE.to_string(), "cpu": "10m", "memory": "16Mi"}},
                // The restricted Pod Security Standard.
                "securityContext": {
                    "runAsNonRoot": true,
                    "allowPrivilegeEscalation": false,
                    "capabilities": {"drop": ["ALL"]},
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
            }]},
        });
        let pod: Pod = serde_json::from_value(pod)
            .map_err(|error| Failure { code: None, message: error.to_string() })?;
        let params = PostParams { dry_run: true, ..PostParams::default() };
        let create = async |namespace: &str| {
            self.cluster
                .ask(Api::namespaced(self.cluster.client.clone(), namespace).create(&params, &pod))
                .await
        };
        match create(self.namespace).await {
            Err(failure) if failure.is_not_found() || lacks_right(&failure) => {
                create(&self.cluster.namespace).await
            }
            outcome => outcome,
        }
    }
}

/// Admission refuses with the same status as RBAC.
pub(super) fn lacks_right(failure: &Failure) -> bool {
    failure.is_forbidden() && failure.message.contains("cannot create resource")
}
