//! The leader's copy of the cluster, which can be stale. It stores, and decides nothing.

mod disruption;
mod machines;
mod namespaces;
mod nodes;
mod teams;
mod version;

use gpuquota_daemon::watch::Key;

use self::{disruption::DisruptionBudgets, machines::Machines, teams::Teams};
pub(crate) use self::{
    namespaces::Namespaces,
    nodes::{Advertised, NodeReport, Nodes},
    teams::{NamespaceInfo, Subject},
    version::is_older,
};

#[derive(Default)]
pub(crate) struct Cache {
    pub namespaces: Namespaces,
    pub teams: Teams,
    pub nodes: Nodes,
    pub machines: Machines,
    pub disruption_budgets: DisruptionBudgets,
}

impl Subject {
    pub(crate) fn of_quota(key: &Key) -> Self {
        match key.namespace.as_str() {
            "" => Self::ClusterQuota(key.name.clone()),
            namespace => Self::Namespace(namespace.into()),
        }
    }
}
