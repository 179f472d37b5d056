//! Each namespace's GPU pods and quotas.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use gpuquota_daemon::watch::Key;

use super::version::is_older;
use crate::{node_filter::NodeFilter, pod::GpuPod, quota::QuotaObject};

const SHARED_FILTERS: usize = 32;

#[derive(Default)]
pub(crate) struct Namespaces {
    by_name: RefCell<HashMap<String, Namespace>>,
    filters: RefCell<Vec<Rc<NodeFilter>>>,
}

#[derive(Default)]
struct Namespace {
    pods: HashMap<String, Rc<GpuPod>>,
    quotas: BTreeMap<String, Rc<QuotaObject>>,
}

impl Namespaces {
    pub(crate) fn pod(&self, key: &Key) -> Option<Rc<GpuPod>> {
        self.read(&key.namespace, |all| all.pods.get(&key.name).cloned())
    }

    pub(crate) fn pods(&self, namespace: &str) -> Vec<Rc<GpuPod>> {
        self.read(namespace, |all| all.pods.values().cloned().collect())
    }

    /// Those that have a GPU pod or a quota.
    pub(crate) fn names(&self) -> Vec<String> {
        self.by_name.borrow().keys().cloned().collect()
    }

    pub(crate) fn all_pods(&self) -> Vec<Rc<GpuPod>> {
        self.by_name.borrow().values().flat_map(|all| all.pods.values()).cloned().collect()
    }

    pub(crate) fn quotas(&self, namespace: &str) -> Vec<Rc<QuotaObject>> {
        self.read(namespace, |all| all.quotas.values().cloned().collect())
    }

    /// By namespace and name.
    pub(crate) fn all_quotas(&self) -> Vec<([String; 2], QuotaObject)> {
        let namespaces = self.by_name.borrow();
        let quotas = namespaces.iter().flat_map(|(namespace, all)| {
            all.quotas
                .iter()
                .map(|(name, quota)| ([namespace.clone(), name.clone()], (**quota).clone()))
        });
        quotas.collect()
    }

    /// Gives the pod the node filter of a recent pod that has the same, as a workload's all do.
    pub(crate) fn share(&self, mut pod: GpuPod) -> Rc<GpuPod> {
        if let Some(filter) = &mut pod.filter {
            let mut recent = self.filters.borrow_mut();
            match recent.iter().find(|other| *other == filter) {
                Some(other) => *filter = other.clone(),
                None => recent.insert(0, filter.clone()),
            }
            recent.truncate(SHARED_FILTERS);
        }
        Rc::new(pod)
    }

    /// Says whether it was stored, which it is not in place of a newer version.
    pub(crate) fn put_pod(&self, pod: &Rc<GpuPod>) -> bool {
        self.edit(&pod.key.namespace, |all| {
            let cached = all.pods.get(&pod.key.name);
            let is_new =
                !cached.is_some_and(|it| is_older(&pod.resource_version, &it.resource_version));
            all.pods.extend(is_new.then(|| (pod.key.name.clone(), pod.clone())));
            is_new
        })
    }

    pub(crate) fn remove_pod(&self, key: &Key) -> Option<Rc<GpuPod>> {
        self.edit(&key.namespace, |all| all.pods.remove(&key.name))
    }

    /// The answer to a write does not `create`: the watch may have shown the deletion already.
    pub(crate) fn put_quota(&self, key: &Key, quota: QuotaObject, create: bool) {
        self.edit(&key.namespace, |all| {
            let cached = all.quotas.get(&key.name);
            if cached.map_or(create, |it| !is_older(&quota.resource_version, &it.resource_version))
            {
                all.quotas.insert(key.name.clone(), Rc::new(quota));
            }
        });
    }

    pub(crate) fn remove_quota(&self, key: &Key) {
        self.edit(&key.namespace, |all| all.quotas.remove(&key.name));
    }

    fn read<T: Default>(&self, name: &str, read: impl FnOnce(&Namespace) -> T) -> T {
        self.by_name.borrow().get(name).map(read).unwrap_or_default()
    }

    fn edit<T>(&self, name: &str, change: impl FnOnce(&mut Namespace) -> T) -> T {
        let mut namespaces = self.by_name.borrow_mut();
        let namespace = namespaces.entry(name.into()).or_default();
        let outcome = change(namespace);
        if namespace.pods.is_empty() && namespace.quotas.is_empty() {
            namespaces.remove(name);
        }
        outcome
    }
}
