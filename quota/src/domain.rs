//! Which namespaces must be planned together.

use std::collections::BTreeSet;

use crate::{pod::Labels, quota::Quota};

/// Cluster quotas that share namespaces or cohorts, directly or through others, and all that they span.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Domain {
    pub quotas: BTreeSet<String>,
    pub namespaces: BTreeSet<String>,
}

/// A namespace that no cluster quota spans is in none of them, and is planned alone.
pub fn domains(cluster_quotas: &[&Quota], namespaces: &[(&str, &Labels)]) -> Vec<Domain> {
    let mut all: Vec<(Domain, BTreeSet<&String>)> = Vec::new();
    for quota in cluster_quotas {
        let spanned = namespaces.iter().filter(|(name, labels)| quota.spans(name, labels));
        let namespaces = spanned.map(|(name, _)| (*name).to_owned()).collect();
        let mut domain = Domain { quotas: [quota.name.clone()].into(), namespaces };
        let mut cohorts = BTreeSet::from_iter(&quota.cohort);
        let linked = all.extract_if(.., |(other, theirs)| {
            !other.namespaces.is_disjoint(&domain.namespaces) || !theirs.is_disjoint(&cohorts)
        });
        for (other, theirs) in linked.collect::<Vec<_>>() {
            domain.quotas.extend(other.quotas);
            domain.namespaces.extend(other.namespaces);
            cohorts.extend(theirs);
        }
        all.push((domain, cohorts));
    }
    all.into_iter().map(|(domain, _)| domain).collect()
}
