//! Checks that quotas bind as their owners would assume. Pure.

use std::collections::{BTreeMap, BTreeSet};

use gpuquota_crds::{
    foreign::{self, Meaning},
    names::{COMPAT_ENABLED, COMPAT_LABEL},
};
use gpuquota_size::Bytes;
use k8s_openapi::{api::core::v1::ResourceQuota, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::{
    ResourceExt,
    api::DynamicObject,
    core::{Selector, SelectorExt},
};
use serde::Deserialize;
use serde_json::json;

use super::{
    finding::{Finding, Outcome, or_ok},
    observe::{GpuPod, Observed, read},
};
use crate::page::count;

pub(super) fn conditions(seen: &Observed) -> Outcome {
    let quotas = read(&seen.quotas)?;
    let with = |kind: &'static str, status: &'static str| {
        quotas.iter().filter_map(move |quota| {
            let conditions = quota.data["status"]["conditions"].as_array()?;
            let found =
                conditions.iter().find(|one| one["type"] == kind && one["status"] == status)?;
            let place = quota.namespace().map_or("cluster quota ".into(), |it| format!("{it}/"));
            Some(format!("{place}{}: {}", quota.name_any(), found["message"].as_str()?))
        })
    };
    let troubles = [
        Finding::fault(
            "a quota cannot be read, so it admits none of its pods",
            "kubectl edit gmq NAME -n NAMESPACE, or kubectl edit cgmq NAME",
        )
        .of(with("Ready", "False")),
        Finding::warning(
            "a quota's reservations are above its total",
            "raise spec.total, or let pods finish",
        )
        .of(with("Exceeded", "True")),
        Finding::warning(
            "a quota has a setting that may not do what its author meant",
            "check the setting that the message names",
        )
        .of(with("Ineffective", "True")),
    ];
    or_ok(troubles, format!("{}, none unreadable", count(quotas.len(), "quota")))
}

pub(super) fn coverage(seen: &Observed) -> Outcome {
    let namespaces = read(&seen.namespaces)?;
    let budgets: Vec<_> = read(&seen.quotas)?.iter().filter_map(Budget::of).collect();
    let is_unbounded = |pod: &&GpuPod| {
        !budgets.iter().any(|budget| budget.covers(pod, namespaces.get(&pod.namespace)))
    };
    let pods = read(&seen.pods)?.iter().filter(is_unbounded);
    let unbounded = Finding::warning(
        "a namespace has GPU pods that no enforcing quota with a total selects, so gpuquota lets them take every GPU",
        "give it a GpuMemoryQuota that has spec.total and is not in Audit mode, or make a ClusterGpuMemoryQuota whose namespaceSelector is {}",
    )
    .of(pods.map(|pod| pod.namespace.clone()).collect::<BTreeSet<_>>());

    let gpus = read(&seen.gpu_nodes)?.values().flat_map(|node| &node.gpus);
    let largest = gpus.map(|gpu| gpu.usable_bytes).max().unwrap_or_default();
    let translates = |name: &str| {
        namespaces
            .get(name)
            .and_then(|labels| labels.get(COMPAT_LABEL))
            .is_some_and(|it| it == COMPAT_ENABLED)
    };
    let old = read(&seen.resource_quotas)?
        .iter()
        .filter(|old| old.namespace().is_some_and(|it| translates(&it)));
    or_ok(
        [unbounded].into_iter().chain(old.map(|old| replacement(old, largest))),
        "each GPU pod counts against a quota's total",
    )
}

/// A quota that is enforced and has a total.
struct Budget {
    /// `None` for a cluster quota.
    namespace: Option<String>,
    namespaces: Selector,
    pods: Selector,
}

impl Budget {
    fn of(quota: &DynamicObject) -> Option<Self> {
        let spec = &quota.data["spec"];
        let selector = |field: &str| {
            let written = Option::<LabelSelector>::deserialize(&spec[field]).ok()?;
            Selector::try_from(written.unwrap_or_default()).ok()
        };
        let (namespaces, pods) = (selector("namespaceSelector")?, selector("selector")?);
        let is_binding = spec["mode"] != "Audit" && !spec["total"].is_null();
        is_binding.then(|| Self { namespace: quota.namespace(), namespaces, pods })
    }

    fn covers(&self, pod: &GpuPod, namespace_labels: Option<&BTreeMap<String, String>>) -> bool {
        let spans = match &self.namespace {
            Some(own) => *own == pod.namespace,
            None => namespace_labels.is_some_and(|labels| self.namespaces.matches(labels)),
        };
        spans && self.pods.matches(&pod.labels)
    }
}

/// A number of GPUs counts as that many of the largest. Of several bounds, the tightest holds.
fn replacement(old: &ResourceQuota, largest_gpu: Bytes) -> Option<Finding> {
    let sizes = foreign::bounds(old).filter_map(|(_, meaning, amount)| match meaning {
        Meaning::Mebibytes => Some(Bytes::mib(1).saturating_mul(amount)),
        Meaning::Count => Some(largest_gpu.saturating_mul(amount)),
        Meaning::Percentage => {
            Some(Bytes::new(largest_gpu.saturating_mul(amount).get() / 100).floor_mib())
        }
        Meaning::ComputeShare | Meaning::ComputePriority => None,
    });
    let (total, name, namespace) = (sizes.min()?, old.name_any(), old.namespace()?);
    let new = json!({
        "apiVersion": "gpuquota.io/v1alpha1",
        "kind": "GpuMemoryQuota",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"total": total.to_string()},
    });
    let keys: Vec<_> = foreign::bounds(old).map(|(key, ..)| key.as_str()).collect();
    Some(Finding::warning(
        format!(
            "ResourceQuota {namespace}/{name} no longer bounds GPU pods, since their requests are translated to gpuquota's resources"
        ),
        format!(
            "run `echo '{new}' | kubectl apply -f -`, and remove {} from the ResourceQuota",
            keys.join(" and ")
        ),
    ))
}
