//! Which pods a command is about, and reading them with rights in one namespace only.

use anyhow::{anyhow, bail};
use gpuquota_crds::GpuNode;
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{Event, Pod},
};
use kube::{Api, Resource, api::ListParams};

use crate::cluster::{Cluster, Failure, check_name};

pub(crate) const NOT_INSTALLED: &str =
    "gpuquota is not installed in this cluster: check the context, or install the Helm chart";

#[derive(clap::Args, Default)]
pub(crate) struct Selection {
    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Include only pods that match this label selector, such as app=web,tier!=test
    #[arg(short = 'l', long)]
    pub selector: Option<String>,
}

impl Selection {
    pub(crate) fn api<K>(&self, cluster: &Cluster) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        match self.all_namespaces {
            true => Api::all(cluster.client.clone()),
            false => Api::namespaced(cluster.client.clone(), &cluster.namespace),
        }
    }

    /// Not by the webhook's label: a pod that skipped the webhook uses GPU memory all the same.
    pub(crate) async fn pods<T>(
        &self,
        cluster: &Cluster,
        digest: impl Fn(&Pod) -> Vec<T>,
    ) -> anyhow::Result<Vec<T>> {
        let params = ListParams { label_selector: self.selector.clone(), ..ListParams::default() };
        let keep = |pod| Some(digest(&pod)).filter(|items| !items.is_empty());
        let found = cluster.list(&self.api::<Pod>(cluster), params, keep).await.map_err(
            |failure| match (failure.is_forbidden(), self.all_namespaces) {
                (true, true) => anyhow!("{failure}: leave out -A to see one namespace"),
                (true, false) => anyhow!("{failure}: name a namespace of yours with -n"),
                (false, _) => failure.into(),
            },
        )?;
        if found.is_empty() {
            require_install(cluster).await?;
        }
        Ok(found.into_iter().flatten().collect())
    }

    /// `what` is such as "GPU pods".
    pub(crate) fn none_found(&self, cluster: &Cluster, what: &str) -> String {
        match self.all_namespaces {
            true => format!("No {what} found."),
            false => format!("No {what} found in {} namespace.", cluster.namespace),
        }
    }

    /// Oldest first. `fields` is a field selector.
    pub(crate) async fn events(
        &self,
        cluster: &Cluster,
        fields: &str,
    ) -> Result<Vec<Event>, Failure> {
        let params = ListParams::default().fields(fields);
        let mut events = cluster.list(&self.api::<Event>(cluster), params, Some).await?;
        events.sort_by_key(|event| {
            let repeated =
                event.series.as_ref().and_then(|series| series.last_observed_time.as_ref());
            let exact = repeated.or(event.event_time.as_ref()).map(|time| time.0);
            exact.or(event.last_timestamp.as_ref().map(|time| time.0))
        });
        Ok(events)
    }
}

/// The plural names of the resources that our CRDs serve. Every user may ask.
pub(crate) async fn served(cluster: &Cluster) -> Result<Vec<String>, Failure> {
    match cluster.ask(cluster.client.list_api_group_resources(&GpuNode::api_version(&()))).await {
        Err(failure) if failure.is_not_found() => Ok(Vec::new()),
        listed => Ok(listed?.resources.into_iter().map(|resource| resource.name).collect()),
    }
}

pub(crate) async fn require_install(cluster: &Cluster) -> anyhow::Result<()> {
    if served(cluster).await.is_ok_and(|resources| resources.is_empty()) {
        bail!(NOT_INSTALLED);
    }
    Ok(())
}

pub(crate) async fn one_pod(cluster: &Cluster, name: &str) -> anyhow::Result<Pod> {
    let api = Selection::default().api::<Pod>(cluster);
    cluster.ask(api.get(name)).await.map_err(|failure| match failure.is_not_found() {
        true => anyhow!(
            "there is no pod {name} in namespace {0}; a controller that cannot create one says why \
             in `kubectl events -n {0} --types=Warning`",
            cluster.namespace
        ),
        false => failure.into(),
    })
}

/// `NAME` or `pod/NAME`.
pub(crate) fn pod_name(text: &str) -> anyhow::Result<String> {
    object_name(text, &["pod", "pods", "po"])
}

pub(crate) fn node_name(text: &str) -> anyhow::Result<String> {
    object_name(text, &["node", "nodes", "no", "gpunode", "gpunodes", "gpunode.gpuquota.io"])
}

fn object_name(text: &str, kinds: &[&str]) -> anyhow::Result<String> {
    let wanted = kinds[0];
    let (kind, name) = text.split_once('/').unwrap_or((wanted, text));
    if !kinds.contains(&kind.to_lowercase().as_str()) {
        bail!("this takes a {wanted}, as NAME or {wanted}/NAME");
    }
    check_name(wanted, name).map(|()| name.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_have_its_kind_and_nothing_that_would_change_a_url() {
        for text in ["web-0", "pod/web-0", "Pods/web-0", "po/web-0"] {
            assert_eq!(pod_name(text).unwrap(), "web-0");
        }
        for text in ["deploy/web", "pod/", "", "..", "pod/a/log", "a?watch=1", "a b", "Web"] {
            assert!(pod_name(text).is_err(), "{text}");
        }
    }
}
