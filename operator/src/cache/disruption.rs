//! The PodDisruptionBudgets, by namespace and name.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
};

use gpuquota_daemon::watch::Key;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::core::{Selector, SelectorExt};

use crate::pod::GpuPod;

/// Which pods it covers, and how many evictions it allows.
type Budget = (Selector, usize);

#[derive(Default)]
pub(crate) struct DisruptionBudgets(RefCell<HashMap<String, BTreeMap<String, Budget>>>);

impl DisruptionBudgets {
    /// The name of each budget that covers the pod, and how many evictions it allows.
    pub(crate) fn covering(&self, pod: &GpuPod) -> Vec<(String, usize)> {
        let all = self.0.borrow();
        let own = all.get(&pod.key.namespace).into_iter().flatten();
        let covering = own.filter(|(_, (selector, _))| selector.matches(&pod.standing.labels));
        covering.map(|(name, (_, allowed))| (name.clone(), *allowed)).collect()
    }

    /// One with no selector covers no pod.
    pub(crate) fn put(&self, key: &Key, budget: Option<PodDisruptionBudget>) {
        let read = budget.and_then(|budget| {
            let allowed = budget.status.and_then(|it| it.disruptions_allowed.try_into().ok());
            Some((Selector::try_from(budget.spec?.selector?).ok()?, allowed.unwrap_or(0)))
        });
        let mut all = self.0.borrow_mut();
        let own = all.entry(key.namespace.clone()).or_default();
        own.remove(&key.name);
        own.extend(read.map(|read| (key.name.clone(), read)));
        if own.is_empty() {
            all.remove(&key.namespace);
        }
    }
}
