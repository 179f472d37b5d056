//! One domain's namespaces, quotas and pods, from the cache or from the API server.

use std::{collections::BTreeMap, rc::Rc};

use futures::{StreamExt, TryStreamExt, stream};
use gpuquota_crds::names::MANAGED_LABEL;
use gpuquota_daemon::{
    api::Collection,
    list::{PAGE_SIZE, Pager},
};
use gpuquota_quota::{Domain, Pod as _, domains};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{api::ListParams, core::PartialObjectMeta};

use super::fleet::Fleet;
use crate::{
    cache::{NamespaceInfo, Subject},
    pod::GpuPod,
    quota::{self, QuotaObject, StoredQuota},
    subset::{MetadataOnly, PodFields},
    term::Term,
};

const CONCURRENT_LISTS: usize = 8;

type Namespaces = BTreeMap<String, Rc<NamespaceInfo>>;

pub(crate) struct Snapshot {
    pub namespaces: Namespaces,
    pub quotas: Vec<Rc<QuotaObject>>,
    pub pods: Vec<Rc<GpuPod>>,
    pub lost: Vec<Rc<GpuPod>>,
}

impl Snapshot {
    pub(crate) fn cached(term: &Term, subject: &Subject) -> Self {
        let (cache, domain) = (&term.cache, term.cache.teams.domain(subject));
        let own = domain.namespaces.iter().flat_map(|name| cache.namespaces.quotas(name));
        let quotas = own.chain(domain.quotas.iter().filter_map(|name| cache.teams.quota(name)));
        let mut snapshot = Self::without_pods(term, &domain, &Namespaces::new(), quotas.collect());
        snapshot.take_cached_pods(term);
        snapshot
    }

    /// Reads the quotas, and after them the namespaces' labels. It has no pods yet.
    pub(crate) async fn read(term: &Term, subject: &Subject) -> kube::Result<Self> {
        let own = async |domain: &Domain| {
            let only = domain.namespaces.first().filter(|_| domain.namespaces.len() == 1);
            quota::list(&term.client, only.map(String::as_str), StoredQuota::whole).await
        };
        let expected = term.cache.teams.domain(subject);
        let cluster_wide = quota::list_cluster_wide(&term.client, StoredQuota::whole);
        let (mut cluster_wide, mut quotas) = tokio::try_join!(cluster_wide, own(&expected))?;
        let namespaces =
            if cluster_wide.is_empty() { Namespaces::new() } else { read_namespaces(term).await? };

        let labels: Vec<_> =
            namespaces.iter().map(|(name, it)| (name.as_str(), &it.labels)).collect();
        let mut all =
            domains(&Vec::from_iter(cluster_wide.iter().map(|it| &it.quota)), &labels).into_iter();
        let domain = match subject {
            Subject::ClusterQuota(name) => {
                all.find(|it| it.quotas.contains(name)).unwrap_or_default()
            }
            Subject::Namespace(name) => (all.find(|it| it.namespaces.contains(name)))
                .unwrap_or_else(|| Domain {
                    namespaces: [name.clone()].into(),
                    ..Domain::default()
                }),
        };
        if !domain.namespaces.is_subset(&expected.namespaces) {
            quotas = own(&domain).await?;
        }
        quotas.retain(|one| domain.namespaces.contains(&one.key.namespace));
        cluster_wide.retain(|one| domain.quotas.contains(&one.key.name));
        let quotas = quotas.into_iter().chain(cluster_wide).map(Rc::new).collect();
        Ok(Self::without_pods(term, &domain, &namespaces, quotas))
    }

    fn without_pods(
        term: &Term,
        domain: &Domain,
        read: &Namespaces,
        mut quotas: Vec<Rc<QuotaObject>>,
    ) -> Self {
        let info =
            |name: &String| read.get(name).cloned().or_else(|| term.cache.teams.namespace(name));
        let namespaces: Namespaces = domain
            .namespaces
            .iter()
            .map(|name| (name.clone(), info(name).unwrap_or_default()))
            .collect();
        quotas
            .retain(|one| !namespaces.get(&one.key.namespace).is_some_and(|it| it.is_terminating));
        let lost = term.waiting.lost(|name| namespaces.contains_key(name));
        Self { namespaces, quotas, pods: Vec::new(), lost }
    }

    pub(crate) fn take_cached_pods(&mut self, term: &Term) {
        self.set_pods(
            self.namespaces.keys().flat_map(|name| term.cache.namespaces.pods(name)).collect(),
        );
    }

    pub(crate) async fn read_pods(&mut self, term: &Term) -> kube::Result<()> {
        let lists = stream::iter(self.namespaces.keys()).map(|name| read_pods(term, name));
        let pods = lists.buffer_unordered(CONCURRENT_LISTS).try_concat().await?;
        self.set_pods(pods);
        Ok(())
    }

    /// A namespace's quotas may be deleted before its pods, which must not start on that account.
    fn set_pods(&mut self, mut pods: Vec<Rc<GpuPod>>) {
        pods.retain(|pod| {
            let is_terminating =
                || self.namespaces.get(&pod.key.namespace).is_some_and(|it| it.is_terminating);
            let is_claimed = || self.quotas.iter().any(|one| one.quota.claim(&**pod).is_some());
            !pod.is_queued() || !is_terminating() || is_claimed()
        });
        self.pods = pods;
    }

    pub(crate) fn with<'a>(&'a self, fleet: &'a Fleet) -> gpuquota_quota::Snapshot<'a, GpuPod> {
        gpuquota_quota::Snapshot {
            namespaces: self
                .namespaces
                .iter()
                .map(|(name, it)| (name.as_str(), &it.labels))
                .collect(),
            quotas: self.quotas.iter().map(|object| &object.quota).collect(),
            pods: self.pods.iter().map(Rc::as_ref).collect(),
            lost: self.lost.iter().map(Rc::as_ref).collect(),
            now: fleet.now.into(),
            fleet,
        }
    }
}

async fn read_namespaces(term: &Term) -> kube::Result<Namespaces> {
    let collection = Collection::of::<PartialObjectMeta<Namespace>>(&term.client, None);
    let (mut pager, mut all) = (Pager::new(&collection, ListParams::default()), Namespaces::new());
    while let Some(MetadataOnly { metadata }) = pager.next().await? {
        all.insert(metadata.name.clone().unwrap_or_default(), Rc::new(metadata.into()));
    }
    Ok(all)
}

async fn read_pods(term: &Term, namespace: &str) -> kube::Result<Vec<Rc<GpuPod>>> {
    // Pods that the webhook never saw are never gated, so no admission can race with them.
    let mut pods = term.cache.namespaces.pods(namespace);
    pods.retain(|pod| !pod.is_labelled());
    let collection = Collection::of::<Pod>(&term.client, Some(namespace));
    let mut pager =
        Pager::new(&collection, ListParams::default().labels(MANAGED_LABEL).limit(PAGE_SIZE));
    while let Some(pod) = pager.next::<PodFields>().await? {
        pods.extend(GpuPod::of(&pod.into()).map(|pod| term.cache.namespaces.share(pod)));
    }
    Ok(pods)
}
