//! The JSON of kube-scheduler's extender API, v1, for an extender that keeps its own nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::subset::PodFields;

/// Of `filter` and `prioritize`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Candidates<'a> {
    pub pod: PodFields,
    /// Nodes' names have no character that JSON escapes.
    #[serde(borrow)]
    pub node_names: Vec<&'a str>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Filtered<'a> {
    pub node_names: Vec<&'a str>,
    /// kube-scheduler's preemption skips these. It may evict no GPU pod, so it could help on no node
    /// that we refuse, and would only add its own errors to the pod's message.
    pub failed_and_unresolvable_nodes: BTreeMap<&'a str, String>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Score<'a> {
    pub host: &'a str,
    pub score: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Preemption {
    pub pod: PodFields,
    pub node_name_to_meta_victims: BTreeMap<String, Plan>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Plans {
    pub node_name_to_meta_victims: BTreeMap<String, Plan>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Plan {
    #[serde(rename = "Pods")]
    pub pods: Vec<Victim>,
    #[serde(rename = "NumPDBViolations")]
    pub budget_violations: i64,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Victim {
    #[serde(rename = "UID")]
    pub uid: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Bind {
    pub pod_name: String,
    pub pod_namespace: String,
    #[serde(rename = "PodUID")]
    pub pod_uid: String,
    pub node: String,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Bound {
    /// Empty on success.
    pub error: String,
}
