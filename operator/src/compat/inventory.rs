//! The cluster's GPUs by kind, whether any could hold a pod, and the size that "a whole GPU" stands for.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use gpuquota_crds::node::GpuReport;
use gpuquota_placement::{GpuSelector, NEGLIGIBLE, Request, is_named, short_id};
use gpuquota_size::Bytes;
use k8s_openapi::api::core::v1::PodSpec;

use super::text::printable;
use crate::node_filter::{LabelTexts, Node, NodeFilter};

/// GPUs of one model differ a little by driver version, so sizes within a fiftieth agree.
const TOLERANCE: u64 = 50;

#[derive(Default)]
pub(crate) struct Inventory {
    nodes: Vec<Node>,
    node_by_name: HashMap<String, usize>,
    /// For each kind, the nodes that have it and its identities there, in lower case.
    kinds: BTreeMap<Arc<Kind>, BTreeMap<usize, Vec<String>>>,
    gpu_by_id: HashMap<String, (Arc<Kind>, usize)>,
    label_texts: LabelTexts,
    /// By key, then value.
    nodes_by_label: HashMap<Arc<str>, HashMap<Arc<str>, Vec<usize>>>,
}

/// Ordered by usable memory.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Kind {
    usable: Bytes,
    installed: Bytes,
    vendor: String,
    model: String,
    /// Something outside pods, such as a display server, holds a part of it.
    is_shared: bool,
}

impl Inventory {
    pub(super) fn add_node(&mut self, name: &str, gpus: Vec<GpuReport>) {
        let node = self.nodes.len();
        self.nodes.push(Node { name: name.into(), ..Node::default() });
        self.node_by_name.insert(name.into(), node);
        // A faulty or cordoned GPU comes back. Another that is healthy and takes no pods is not ours.
        let is_ours =
            |gpu: &GpuReport| !gpu.healthy || gpu.unavailable.is_none() || gpu.is_cordoned();
        for gpu in gpus.into_iter().filter(|gpu| gpu.usable_bytes > Bytes::ZERO && is_ours(gpu)) {
            let entry = self.kinds.entry(Arc::new(Kind {
                usable: gpu.usable_bytes.floor_mib(),
                installed: gpu.total_bytes,
                vendor: gpu.vendor,
                model: gpu.model,
                is_shared: gpu.unmanaged_bytes > NEGLIGIBLE,
            }));
            let id = gpu.id.to_lowercase();
            for name in [&id, short_id(&id)] {
                self.gpu_by_id.insert(name.into(), (entry.key().clone(), node));
            }
            entry.or_default().entry(node).or_default().push(id);
        }
    }

    /// Nodes that have not been added are passed over.
    pub(super) fn label_node(&mut self, name: &str, labels: &BTreeMap<String, String>) {
        let Some(&node) = self.node_by_name.get(name) else { return };
        self.nodes[node].labels = self.label_texts.share(labels);
        for (key, value) in &self.nodes[node].labels {
            let values = self.nodes_by_label.entry(key.clone()).or_default();
            values.entry(value.clone()).or_default().push(node);
        }
    }

    /// The kinds that the pod could be given. It looks at each node of a kind at most once.
    pub(super) fn eligible(&self, selector: &GpuSelector, pod: &PodSpec) -> BTreeSet<&Kind> {
        let filter = NodeFilter::of(pod);
        let suits = |node: usize| filter.allows(&self.nodes[node]);
        if !selector.ids.is_empty() {
            let named = selector.ids.iter().filter_map(|id| {
                let (kind, node) = self.gpu_by_id.get(id)?;
                (selector.accepts(id, &kind.vendor, &kind.model) && suits(*node)).then_some(&**kind)
            });
            return named.collect();
        }
        let is_wanted = |id: &String| !selector.avoided_ids.iter().any(|it| is_named(id, it));
        let offers =
            |(&node, ids): (&usize, &Vec<String>)| suits(node) && ids.iter().any(is_wanted);
        let shortlist = self.shortlist(pod);
        let kinds = self.kinds.iter().filter(|(kind, nodes)| {
            selector.accepts("", &kind.vendor, &kind.model)
                && match shortlist {
                    Some(few) => {
                        few.iter().filter_map(|node| nodes.get_key_value(node)).any(offers)
                    }
                    None => nodes.iter().any(offers),
                }
        });
        kinds.map(|(kind, _)| &**kind).collect()
    }

    /// Why no node that the cluster has now could ever hold the pod. It misses some such pods, and
    /// names no other.
    pub(crate) fn misfit(&self, request: &Request, pod: &PodSpec) -> Option<String> {
        let eligible = self.eligible(&request.selector, pod);
        let Some(largest) = eligible.last() else {
            return Some("the nodes that it selects have no GPU of the vendor, model and identity that it asks for".into());
        };
        request.containers.iter().find_map(|(name, share)| {
            let mut by_node = HashMap::<_, u64>::new();
            let mut roomy = eligible.iter().filter(|kind| kind.usable >= share.per_gpu).flat_map(|kind| &self.kinds[*kind]);
            let fits = roomy.any(|(node, ids)| {
                let count = by_node.entry(node).or_default();
                *count += ids.len() as u64;
                *count >= share.gpus
            });
            let (name, size) = (printable(name), share.size_text());
            (!fits).then(|| match by_node.is_empty() {
                true => format!("container {name} asks for {size} on a GPU, and the largest that it may use is {}", largest.describe()),
                false => format!("container {name} asks for {} GPUs with {size} on each, and no node has that many", share.gpus),
            })
        })
    }

    /// The nodes with the rarest label of the pod's node selector, where it has one.
    fn shortlist(&self, pod: &PodSpec) -> Option<&[usize]> {
        let having = |(key, value): (&String, &String)| {
            let nodes =
                self.nodes_by_label.get(key.as_str()).and_then(|all| all.get(value.as_str()));
            nodes.map(Vec::as_slice).unwrap_or_default()
        };
        pod.node_selector.iter().flatten().map(having).min_by_key(|nodes| nodes.len())
    }
}

/// The size of a whole GPU for a pod that could be given these kinds, and perhaps a warning.
/// `None` where only the GPU that it gets can tell. `needs_bytes` if no percentage would do.
pub(super) fn gpu_size(
    eligible: &BTreeSet<&Kind>,
    configured: Option<Bytes>,
    needs_bytes: bool,
) -> (Option<Bytes>, Option<String>) {
    match (configured, eligible.first().zip(eligible.last())) {
        (size, None) => (size, None),
        (Some(size), Some((smallest, largest))) => {
            // A size off the data sheet would never fit: the driver keeps some for itself.
            let meant = eligible.iter().find(|kind| kind.usable < size && size <= kind.installed);
            let size = meant.map_or(size, |kind| kind.usable);
            let unlike = [smallest, largest].into_iter().find(|kind| !agree(kind.usable, size));
            let warning = unlike.map(|kind| {
                let kind = kind.describe();
                format!(
                    "a whole GPU counts as {size} by compat.gpuSize, but the pod may use {kind}"
                )
            });
            (Some(size), warning)
        }
        (None, Some((smallest, largest))) => {
            let is_plain = agree(smallest.usable, largest.usable)
                && (needs_bytes || !eligible.iter().any(|it| it.is_shared));
            (is_plain.then_some(smallest.usable), None)
        }
    }
}

impl Kind {
    fn describe(&self) -> String {
        format!("{} ({} usable)", printable(&self.model), self.usable)
    }
}

fn agree(one: Bytes, other: Bytes) -> bool {
    one.get().abs_diff(other.get()) <= one.max(other).get() / TOLERANCE
}
