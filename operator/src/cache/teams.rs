//! The cluster quotas, the namespaces' labels, and the domains that follow from them.

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use gpuquota_quota::{Domain, Labels, domains};
use k8s_openapi::jiff::Timestamp;

use super::version::is_older;
use crate::{quota::QuotaObject, subset::Metadata};

/// Names the domain that has it. A namespace that no cluster quota spans is a domain by itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Subject {
    Namespace(String),
    ClusterQuota(String),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct NamespaceInfo {
    pub labels: Labels,
    pub resource_version: String,
    pub is_terminating: bool,
    pub created: Option<Timestamp>,
}

#[derive(Default)]
pub(crate) struct Teams(RefCell<State>);

#[derive(Default)]
struct State {
    quotas: BTreeMap<String, Rc<QuotaObject>>,
    namespaces: HashMap<String, Rc<NamespaceInfo>>,
    /// Worked out when it is needed, since a list brings thousands of changes.
    domains: OnceCell<HashMap<Subject, Rc<Domain>>>,
}

impl From<Metadata> for NamespaceInfo {
    fn from(metadata: Metadata) -> Self {
        Self {
            labels: metadata.labels.unwrap_or_default(),
            resource_version: metadata.resource_version.unwrap_or_default(),
            is_terminating: metadata.deletion_timestamp.is_some(),
            created: metadata.creation_timestamp.map(|time| time.0),
        }
    }
}

impl Teams {
    pub(crate) fn quota(&self, name: &str) -> Option<Rc<QuotaObject>> {
        self.0.borrow().quotas.get(name).cloned()
    }

    pub(crate) fn quotas(&self) -> Vec<Rc<QuotaObject>> {
        self.0.borrow().quotas.values().cloned().collect()
    }

    pub(crate) fn namespace(&self, name: &str) -> Option<Rc<NamespaceInfo>> {
        self.0.borrow().namespaces.get(name).cloned()
    }

    pub(crate) fn is_terminating(&self, namespace: &str) -> bool {
        self.namespace(namespace).is_some_and(|info| info.is_terminating)
    }

    pub(crate) fn domain(&self, subject: &Subject) -> Rc<Domain> {
        let state = self.0.borrow();
        let known = state.domains.get_or_init(|| {
            let quotas: Vec<_> = state.quotas.values().map(|object| &object.quota).collect();
            let labels = state.namespaces.iter().map(|(name, info)| (name.as_str(), &info.labels));
            let mut all = HashMap::new();
            for domain in domains(&quotas, &labels.collect::<Vec<_>>()).into_iter().map(Rc::new) {
                let quotas = domain.quotas.iter().cloned().map(Subject::ClusterQuota);
                let namespaces = domain.namespaces.iter().cloned().map(Subject::Namespace);
                all.extend(quotas.chain(namespaces).map(|subject| (subject, domain.clone())));
            }
            all
        });
        known.get(subject).cloned().unwrap_or_else(|| match subject {
            Subject::Namespace(name) => {
                Rc::new(Domain { namespaces: [name.clone()].into(), ..Domain::default() })
            }
            Subject::ClusterQuota(_) => Rc::default(),
        })
    }

    /// The one subject by which its domain is planned.
    pub(crate) fn representative(&self, subject: Subject) -> Subject {
        self.domain(&subject).quotas.first().cloned().map_or(subject, Subject::ClusterQuota)
    }

    /// The same, unless that would take working out the domains.
    pub(crate) fn likely_representative(&self, subject: Subject) -> Subject {
        let is_known = self.0.borrow().domains.get().is_some();
        if is_known { self.representative(subject) } else { subject }
    }

    /// Gives the subjects that may now be in another domain. `None` removes the namespace.
    pub(crate) fn put_namespace(&self, name: &str, info: Option<NamespaceInfo>) -> Vec<Subject> {
        let (state, new) = (&mut *self.0.borrow_mut(), info.map(Rc::new));
        let old = state.namespaces.remove(name);
        state.namespaces.extend(new.clone().map(|info| (name.into(), info)));
        let changed = state.quotas.values().filter(|object| {
            let [before, after] = [&old, &new]
                .map(|it| it.as_ref().is_some_and(|it| object.quota.spans(name, &it.labels)));
            before != after
        });
        let changed: Vec<_> =
            changed.map(|it| Subject::ClusterQuota(it.key.name.clone())).collect();
        if !changed.is_empty() {
            state.domains.take();
        }
        changed
    }

    /// The same for a cluster quota, which is not stored in place of a newer version.
    pub(crate) fn put_quota(&self, name: &str, new: Option<QuotaObject>) -> Vec<Subject> {
        let (state, new) = (&mut *self.0.borrow_mut(), new.map(Rc::new));
        let old = state.quotas.get(name).cloned();
        let both = old.as_ref().zip(new.as_ref());
        if both.is_some_and(|(old, new)| is_older(&new.resource_version, &old.resource_version)) {
            return Vec::new();
        }
        state.quotas.remove(name);
        state.quotas.extend(new.clone().map(|quota| (name.into(), quota)));
        if both.is_some_and(|(old, new)| (&old.uid, old.generation) == (&new.uid, new.generation)) {
            return Vec::new();
        }
        state.domains.take();
        let Some(old) = old else { return Vec::new() };
        let namespaces =
            state.namespaces.iter().filter(|(name, info)| old.quota.spans(name, &info.labels));
        let peers = (state.quotas.iter()).filter(|(_, other)| {
            old.quota.cohort.is_some() && other.quota.cohort == old.quota.cohort
        });
        (namespaces.map(|(name, _)| Subject::Namespace(name.clone())))
            .chain(peers.map(|(name, _)| Subject::ClusterQuota(name.clone())))
            .collect()
    }
}
