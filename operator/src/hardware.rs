//! Keeps pods off nodes whose GPUs could never hold them: wrong vendor, model, size or number.
//!
//! Without our extender a scheduler sees only a node's sum of memory. So nodes with the same GPUs get the same
//! label, and a pod is told, as its gate is removed, which values of it to avoid. Naming those to
//! avoid leaves the pod free to take a kind of node that an autoscaler has yet to add.

use gpuquota_crds::{names::HARDWARE_LABEL, node::GpuReport};
use gpuquota_placement::{GpuCapacity, Request, place};
use gpuquota_size::Bytes;
use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm};
use sha2::{Digest, Sha256};

/// A node's GPUs, without what tells one such node from another.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Hardware(Vec<Kind>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    vendor: String,
    model: String,
    usable: Bytes,
}

impl Hardware {
    pub(crate) fn of(gpus: &[GpuReport]) -> Self {
        let kind = |gpu: &GpuReport| Kind {
            vendor: gpu.vendor.clone(),
            model: gpu.model.clone(),
            usable: gpu.usable_bytes,
        };
        let mut kinds: Vec<_> = gpus.iter().map(kind).collect();
        kinds.sort_unstable();
        Self(kinds)
    }

    pub(crate) fn usable(&self) -> Bytes {
        self.0.iter().map(|kind| kind.usable).sum()
    }

    /// A hundred for each GPU.
    pub(crate) fn percent(&self) -> u64 {
        self.0.iter().filter(|kind| kind.usable > Bytes::ZERO).map(|_| 100).sum()
    }

    /// The value of the node's label. Waiting pods refer to it, so its derivation must not change.
    pub(crate) fn label(&self) -> Option<String> {
        let lines =
            self.0.iter().map(|kind| format!("{} {} {}\n", kind.vendor, kind.model, kind.usable));
        let digest = format!("{:x}", Sha256::digest(lines.collect::<String>()));
        (!self.0.is_empty()).then(|| digest[..12].into())
    }

    fn could_hold(&self, request: &Request) -> bool {
        let empty = self.0.iter().map(|Kind { vendor, model, usable }| GpuCapacity {
            vendor: vendor.clone(),
            model: model.clone(),
            available: true,
            usable: *usable,
            ..GpuCapacity::default()
        });
        place(&empty.collect::<Vec<_>>(), request).is_some()
    }
}

/// The labels of the known hardware that could never hold the pod.
pub(crate) fn unfit<'a>(
    mut request: Request,
    known: impl IntoIterator<Item = (&'a String, &'a Hardware)>,
) -> Vec<String> {
    // Nodes of one kind differ in their GPUs' identities.
    request.selector.ids.clear();
    let unfit = known.into_iter().filter(|(_, hardware)| !hardware.could_hold(&request));
    unfit.map(|(label, _)| label.clone()).collect()
}

/// A pod's node affinity, narrowed to avoid some hardware and perhaps to one node. `None` is no change.
pub(crate) fn affinity(
    own: &[NodeSelectorTerm],
    unfit: Vec<String>,
    node: Option<&str>,
) -> Option<Vec<NodeSelectorTerm>> {
    let requirement = |key: &str, operator: &str, values| NodeSelectorRequirement {
        key: key.into(),
        operator: operator.into(),
        values: Some(values),
    };
    let avoid = (!unfit.is_empty()).then(|| requirement(HARDWARE_LABEL, "NotIn", unfit));
    let only = node.map(|name| requirement("metadata.name", "In", vec![name.into()]));
    avoid.as_ref().or(only.as_ref())?;
    let mut terms = if own.is_empty() { vec![NodeSelectorTerm::default()] } else { own.to_vec() };
    for NodeSelectorTerm { match_expressions, match_fields } in &mut terms {
        // An empty term of the pod's own matches no node, and the API server keeps it so.
        if own.is_empty() || match_expressions.iter().chain(&*match_fields).flatten().count() > 0 {
            for (list, added) in [(match_expressions, &avoid), (match_fields, &only)] {
                added.iter().for_each(|one| list.get_or_insert_default().push(one.clone()));
            }
        }
    }
    Some(terms)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::{Value, json};

    use super::*;

    fn node(vendor: &str, gib: u64) -> Hardware {
        Hardware(vec![
            Kind { vendor: vendor.into(), model: "Test".into(), usable: Bytes::gib(gib) };
            2
        ])
    }

    fn affinity(memory: &str, annotations: Value, terms: Value) -> Value {
        let pod = json!({
            "metadata": {"annotations": annotations},
            "spec": {
                "containers": [{"name": "main", "resources": {"limits": {"gpuquota.io/memory": memory}}}],
            },
        });
        let known = BTreeMap::from([
            ("big-amd".into(), node("amd", 64)),
            ("small-nvidia".into(), node("nvidia", 16)),
        ]);
        let pod = serde_json::from_value(pod).unwrap();
        let unfit = unfit(gpuquota_crds::placement::request(&pod, Default::default()), &known);
        json!(super::affinity(&serde_json::from_value::<Vec<_>>(terms).unwrap(), unfit, None))
    }

    #[test]
    fn a_pod_avoids_only_the_hardware_that_could_never_hold_it() {
        let avoid = |label| json!({"key": HARDWARE_LABEL, "operator": "NotIn", "values": [label]});
        assert_eq!(affinity("8Gi", json!({}), json!([])), Value::Null);
        assert_eq!(
            affinity("20Gi", json!({}), json!([])),
            json!([{"matchExpressions": [avoid("small-nvidia")]}])
        );

        let zone = json!({"key": "zone", "operator": "Exists"});
        let narrowed = affinity(
            "8Gi",
            json!({"gpuquota.io/vendor": "nvidia"}),
            json!([{"matchExpressions": [zone]}, {}]),
        );
        assert_eq!(narrowed, json!([{"matchExpressions": [zone, avoid("big-amd")]}, {}]));
    }

    #[test]
    fn the_label_is_as_released() {
        assert_eq!(node("nvidia", 16).label().unwrap(), "9aadb98e926f");
        assert_eq!(Hardware::default().label(), None);
    }
}
