//! Which nodes a pod may run on, as far as that can be told without kube-scheduler.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{
    NodeSelectorRequirement, NodeSelectorTerm, PodAffinityTerm, PodSpec, Taint, Toleration,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Node {
    pub name: String,
    pub labels: BTreeMap<Arc<str>, Arc<str>>,
    /// A cordoned or unready node has one that says so.
    pub taints: Vec<Taint>,
}

/// Nodes have a hundred labels each and differ in few, so they share the texts.
#[derive(Default)]
pub(crate) struct LabelTexts(HashSet<Arc<str>>);

#[derive(Debug, Default, PartialEq)]
pub(crate) struct NodeFilter {
    name: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// Of its required node affinity, of which a node must meet one.
    pub terms: Option<Vec<NodeSelectorTerm>>,
    tolerations: Vec<Toleration>,
    /// The names of its PersistentVolumeClaims.
    pub volumes: Vec<String>,
    pub anti_affinity: Vec<PodAffinityTerm>,
}

impl LabelTexts {
    pub(crate) fn share(
        &mut self,
        labels: &BTreeMap<String, String>,
    ) -> BTreeMap<Arc<str>, Arc<str>> {
        let mut shared = |text: &str| {
            self.0.get(text).cloned().unwrap_or_else(|| {
                let text = Arc::<str>::from(text);
                self.0.insert(text.clone());
                text
            })
        };
        labels.iter().map(|(key, value)| (shared(key), shared(value))).collect()
    }

    pub(crate) fn drop_unused(&mut self) {
        self.0.retain(|text| Arc::strong_count(text) > 1);
    }
}

impl NodeFilter {
    pub(crate) fn of(pod: &PodSpec) -> Self {
        let affinity = pod.affinity.clone().unwrap_or_default();
        let nodes = affinity.node_affinity.unwrap_or_default();
        let pods = affinity.pod_anti_affinity.unwrap_or_default();
        let volumes =
            pod.volumes.iter().flatten().filter_map(|it| it.persistent_volume_claim.as_ref());
        Self {
            name: pod.node_name.clone().filter(|name| !name.is_empty()),
            labels: pod.node_selector.clone().unwrap_or_default(),
            terms: nodes
                .required_during_scheduling_ignored_during_execution
                .map(|it| it.node_selector_terms),
            tolerations: pod.tolerations.clone().unwrap_or_default(),
            volumes: volumes.map(|claim| claim.claim_name.clone()).collect(),
            anti_affinity: pods
                .required_during_scheduling_ignored_during_execution
                .unwrap_or_default(),
        }
    }

    /// By its node name, node selector, node affinity and tolerations.
    /// The parts that `allows` looks at.
    pub(crate) fn on_nodes(&self) -> impl PartialEq {
        (&self.name, &self.labels, &self.terms, &self.tolerations)
    }

    pub(crate) fn allows(&self, node: &Node) -> bool {
        self.name.as_ref().is_none_or(|name| *name == node.name)
            && self.labels.iter().all(|(key, value)| node.label(key) == Some(value))
            && self.terms.as_ref().is_none_or(|terms| node.meets_one_of(terms))
            && node.taints.iter().all(|taint| self.tolerates(taint))
    }

    fn tolerates(&self, taint: &Taint) -> bool {
        let covers = |own: &Option<String>, its: &str| {
            own.as_deref().is_none_or(|own| own.is_empty() || own == its)
        };
        taint.effect == "PreferNoSchedule"
            || self.tolerations.iter().any(|one| {
                let [own, its] =
                    [&one.value, &taint.value].map(|it| it.as_deref().unwrap_or_default());
                covers(&one.key, &taint.key)
                    && covers(&one.effect, &taint.effect)
                    && (one.operator.as_deref() == Some("Exists") || own == its)
            })
    }
}

impl Node {
    pub(crate) fn meets_one_of(&self, terms: &[NodeSelectorTerm]) -> bool {
        terms.iter().any(|term| self.meets(term))
    }

    /// An empty term matches no node, and the only field that one may name is the node's name.
    fn meets(&self, term: &NodeSelectorTerm) -> bool {
        let labels = term.match_expressions.iter().flatten().map(|one| (one, self.label(&one.key)));
        let fields = term.match_fields.iter().flatten().map(|one| (one, Some(self.name.as_str())));
        let mut requirements = labels.chain(fields).peekable();
        requirements.peek().is_some() && requirements.all(|(one, value)| holds(one, value))
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(AsRef::as_ref)
    }
}

fn holds(requirement: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let is_listed = || values.iter().any(|one| Some(one.as_str()) == value);
    let numbers = || Some((value?.parse::<i64>().ok()?, values.first()?.parse::<i64>().ok()?));
    match requirement.operator.as_str() {
        "In" => is_listed(),
        "NotIn" => !is_listed(),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}
