//! What gpuquota puts on nodes.

use std::fmt;

use gpuquota_crds::names::{GPU_RESOURCE, HARDWARE_LABEL, MEMORY_RESOURCE, PERCENT_RESOURCE};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;

use super::step::Step;
use crate::cluster::{Cluster, Failure};

pub(super) struct Clear(String);

impl fmt::Display for Clear {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "remove gpuquota's resources and hardware label from node {}", self.0)
    }
}

impl Step for Clear {
    async fn take(&self, cluster: &Cluster) -> Result<(), Failure> {
        // Removed and never zeroed: a kubelet that restarts fails the pods that exceed a resource.
        let resources = json!({MEMORY_RESOURCE: null, PERCENT_RESOURCE: null, GPU_RESOURCE: null});
        let patch = Patch::Merge(json!({
            "metadata": {"labels": {HARDWARE_LABEL: null}},
            "status": {"capacity": resources, "allocatable": resources},
        }));
        let nodes = Api::<Node>::all(cluster.client.clone());
        cluster.ask(nodes.patch_status(&self.0, &PatchParams::default(), &patch)).await.map(drop)
    }
}

pub(super) async fn marked(cluster: &Cluster) -> Result<Vec<Clear>, Failure> {
    let clear = |node: Node| is_marked(&node).then(|| Clear(node.name_any()));
    cluster.list(&Api::all(cluster.client.clone()), ListParams::default(), clear).await
}

fn is_marked(node: &Node) -> bool {
    let lists = node.status.iter().flat_map(|status| [&status.capacity, &status.allocatable]);
    let mut resources = lists.flatten().flat_map(|list| list.keys());
    node.labels().contains_key(HARDWARE_LABEL)
        || resources
            .any(|name| [MEMORY_RESOURCE, PERCENT_RESOURCE, GPU_RESOURCE].contains(&name.as_str()))
}
