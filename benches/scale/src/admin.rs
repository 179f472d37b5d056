//! The benchmark's requests to the API server.

use std::time::Duration;

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use gpuquota_crds::{
    GpuMemoryQuota, GpuNode,
    names::MEMORY_RESOURCE,
    node::{ContainerReport, NodeSpec},
};
use k8s_openapi::api::core::v1::{Namespace, Node, Pod, ServiceAccount};
use kube::{
    Api, Client, Config, Resource,
    api::{ListParams, Patch, PatchParams, PostParams},
    core::Request,
};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::objects;

pub(crate) const SYSTEM: &str = "gpuquota-system";
/// As many requests at once as the operator makes to admit a namespace's pods and write their status.
const CONCURRENCY: usize = 32;

pub(crate) struct Admin {
    pub client: Client,
}

pub(crate) async fn for_all<T>(
    items: impl IntoIterator<Item = T>,
    job: impl AsyncFn(T) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    stream::iter(items).map(Ok).try_for_each_concurrent(CONCURRENCY, |item| job(item)).await
}

impl Admin {
    pub(crate) async fn connect() -> anyhow::Result<Self> {
        Ok(Self { client: Client::try_default().await? })
    }

    /// A client with the operator's account, which alone may remove the gate.
    pub(crate) async fn as_operator(&self) -> anyhow::Result<Client> {
        let accounts = Api::<ServiceAccount>::namespaced(self.client.clone(), SYSTEM);
        let (params, request) = (PostParams::default(), json!({"spec": {}}));
        let answer: Value =
            accounts.create_subresource("token", "gpuquota-operator", &params, &request).await?;
        let mut config = Config::infer().await?;
        config.auth_info = serde_json::from_value(json!({"token": answer["status"]["token"]}))?;
        Ok(config.try_into()?)
    }

    pub(crate) async fn create<K: Resource<DynamicType = ()>>(
        &self,
        namespace: Option<&str>,
        mut object: Value,
    ) -> anyhow::Result<()> {
        object["apiVersion"] = json!(K::api_version(&()));
        object["kind"] = json!(K::kind(&()));
        let request = Request::new(K::url_path(&(), namespace));
        let request = request.create(&PostParams::default(), serde_json::to_vec(&object)?)?;
        Ok(self.client.request::<IgnoredAny>(request).await.map(drop)?)
    }

    /// Returns once the operator has given each its GPU memory, and they take pods.
    pub(crate) async fn add_nodes(&self, count: usize) -> anyhow::Result<()> {
        for_all((0..count).map(objects::node_name), async |name| {
            self.create::<Node>(None, objects::node(&name)).await?;
            self.create::<GpuNode>(None, json!(GpuNode::new(&name, NodeSpec::default()))).await?;
            self.report(&name, Vec::new()).await
        })
        .await?;
        let is_ready = |node: &Node| {
            let capacity = node.status.as_ref().and_then(|status| status.capacity.as_ref());
            capacity.is_some_and(|capacity| capacity.contains_key(MEMORY_RESOURCE))
                && node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).count() == 1
        };
        let ours = ListParams::default().labels(objects::LABEL);
        for _ in 0..100 {
            if Api::all(self.client.clone()).list(&ours).await?.iter().all(is_ready) {
                return Ok(());
            }
            sleep(Duration::from_secs(2)).await;
        }
        anyhow::bail!("the nodes did not become ready")
    }

    /// Writes what the node's agent would.
    pub(crate) async fn report(&self, node: &str, all: Vec<ContainerReport>) -> anyhow::Result<()> {
        let patch = Patch::Merge(json!({"status": objects::report(node, all)}));
        let nodes = Api::<GpuNode>::all(self.client.clone());
        Ok(nodes.patch_status(node, &PatchParams::default(), &patch).await.map(drop)?)
    }

    /// With a quota that has room for every pod.
    pub(crate) async fn add_namespace(&self, name: &str) -> anyhow::Result<()> {
        self.create::<Namespace>(None, json!({"metadata": {"name": name}})).await?;
        let quota = json!({"metadata": {"name": "all"}, "spec": {"total": "900Ti"}});
        self.create::<GpuMemoryQuota>(Some(name), quota).await?;
        let accounts = Api::<ServiceAccount>::namespaced(self.client.clone(), name);
        while accounts.get_opt("default").await?.is_none() {
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// The one pod of `operator` or `scheduler`.
    pub(crate) async fn pod_of(&self, component: &str) -> anyhow::Result<Pod> {
        let params =
            ListParams::default().labels(&format!("app.kubernetes.io/component={component}"));
        let pods = Api::<Pod>::namespaced(self.client.clone(), SYSTEM).list(&params).await?;
        pods.into_iter().next().with_context(|| format!("the {component} has no pod"))
    }

    /// The path of the operator's metrics.
    pub(crate) async fn operator_metrics(&self) -> anyhow::Result<String> {
        let name = self.pod_of("operator").await?.metadata.name.unwrap_or_default();
        Ok(format!("/api/v1/namespaces/{SYSTEM}/pods/{name}:8080/proxy/metrics"))
    }

    /// To these resources, by the API server's own count.
    pub(crate) async fn writes(&self, resources: &[&str]) -> anyhow::Result<f64> {
        let is_write = |series: &str| {
            let has = |label: &str, values: &[&str]| {
                values.iter().any(|value| series.contains(&format!(",{label}=\"{value}\"")))
            };
            series.starts_with("apiserver_request_total{")
                && has("verb", &["PATCH", "POST", "PUT", "APPLY"])
                && has("resource", resources)
        };
        self.sum("/metrics", is_write).await
    }

    /// The sum of the samples whose name and labels `wanted` accepts, on a page of metrics.
    pub(crate) async fn sum(
        &self,
        path: &str,
        wanted: impl Fn(&str) -> bool,
    ) -> anyhow::Result<f64> {
        let page = self.client.request_text(http::Request::get(path).body(Vec::new())?).await?;
        let samples = page.lines().filter_map(|line| line.rsplit_once(' '));
        let values =
            samples.filter(|(series, _)| wanted(series)).map(|(_, value)| value.parse::<f64>());
        Ok(values.sum::<Result<_, _>>()?)
    }
}
