//! Reads on which nodes a waiting pod's volumes can be mounted, so that nobody is evicted elsewhere.

use gpuquota_daemon::{api::Collection, watch::Key};
use k8s_openapi::api::core::v1::{NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim};
use serde::Deserialize;
use serde_json::Value;

use crate::{pod::GpuPod, term::Term};

pub(super) async fn read(term: &Term, pod: &GpuPod) -> kube::Result<()> {
    for name in pod.filter.iter().flat_map(|filter| &filter.volumes) {
        let key = Key { namespace: pod.key.namespace.clone(), name: name.clone() };
        if !term.waiting.recent.borrow().volumes.contains_key(&key) {
            let terms = match node_affinity(term, &key).await {
                // The pod can start nowhere.
                Err(kube::Error::Api(status)) if status.is_not_found() => Some(Vec::new()),
                terms => terms?,
            };
            term.waiting.recent.borrow_mut().volumes.insert(key, terms);
        }
    }
    Ok(())
}

async fn node_affinity(term: &Term, key: &Key) -> kube::Result<Option<Vec<NodeSelectorTerm>>> {
    // A pod's claim may be any text, and it goes into a path.
    let is_name = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.bytes().all(|c| c.is_ascii_alphanumeric() || b"-.".contains(&c))
    };
    if !is_name(&key.name) {
        return Ok(Some(Vec::new()));
    }
    let claims = Collection::of::<PersistentVolumeClaim>(&term.client, Some(&key.namespace));
    let claim: Value = claims.get(&key.name).await?.read()?;
    let Some(name) = claim["spec"]["volumeName"].as_str().filter(|name| is_name(name)) else {
        return Ok(None);
    };
    let volume: Value =
        Collection::of::<PersistentVolume>(&term.client, None).get(name).await?.read()?;
    Ok(Vec::deserialize(&volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]).ok())
}
