//! A quota, and what it rules out however much of it is free.

use std::{collections::HashMap, fmt, time::Duration};

use gpuquota_size::Bytes;

use crate::{
    pod::{Allowance, Labels, Pod, Request, Standing},
    selector::Selector,
};

pub const EXCLUSIVE_ANNOTATION: &str = "gpuquota.io/exclusive";

#[derive(Clone, Debug, Default)]
pub struct Quota {
    pub name: String,
    pub scope: Scope,
    pub audit: bool,
    pub selector: Selector,
    pub bounds: Bounds,
    pub models: Vec<ModelTotal>,
    pub cohort: Option<String>,
    /// Whether a queued pod may have this quota's pods of lower priority evicted.
    pub preempts: bool,
    /// How long its pods may leave their GPUs unused.
    pub idle_timeout: Option<Duration>,
    /// Why the spec cannot be read. Such a quota admits nothing: it must not mean unlimited.
    pub fault: Option<String>,
    /// By UID, each pod that some leader may still admit.
    pub claims: HashMap<String, Claim>,
}

#[derive(Clone, Debug)]
pub enum Scope {
    Namespace(String),
    /// The namespaces that this selects. `None`, for one that cannot be read, selects none.
    Cluster(Option<Selector>),
}

#[derive(Clone, Debug)]
pub struct ModelTotal {
    /// A part of the GPUs' name, in lower case.
    pub name: String,
    pub total: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    /// The pod is admitted only at this version.
    pub version: String,
    pub allowance: Allowance,
    /// The pod counts in another member of the cohort, and not here.
    pub is_for_cohort: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    pub total: Option<Bytes>,
    pub over_quota_limit: Option<Bytes>,
    pub default: Option<Bytes>,
    pub max: Option<Bytes>,
    pub max_limit: Option<Bytes>,
    pub allow_exclusive: bool,
}

/// Why the pod could never fit the quotas that select it, however empty they were.
pub fn refusal(covering: &[&Quota], request: Request) -> Option<String> {
    let mut enforcing = covering.iter().filter(|quota| !quota.audit);
    enforcing.find_map(|quota| quota.objection(request)).or_else(|| {
        (request.exclusive && !covering.iter().any(|quota| quota.bounds.allow_exclusive)).then(
            || {
                format!(
                    "{EXCLUSIVE_ANNOTATION} needs a GpuMemoryQuota with spec.allowExclusive: true"
                )
            },
        )
    })
}

/// Why a pod that names these models could never fit, where each has a total that it is above.
pub fn model_refusal(covering: &[&Quota], size: Bytes, models: &[String]) -> Option<String> {
    let objection = |model: &String| {
        covering.iter().filter(|quota| !quota.audit).find_map(|quota| {
            let mut totals = quota.models.iter().filter(|one| model.contains(&one.name));
            Some(totals.find(|one| size > one.total)?.objection(quota, size))
        })
    };
    models.iter().map(objection).collect::<Option<Vec<_>>>()?.pop()
}

/// The most that the pod's limits may add up to under these quotas. `None` is no bound.
pub fn max_limit<'a>(covering: impl Iterator<Item = &'a Quota>, request: Request) -> Option<Bytes> {
    // The chart's policy cannot tell what a percentage comes to, so such a pod never borrows.
    let without_loans = (request.percent > 0).then_some(request.reservation);
    covering
        .filter(|quota| !quota.audit)
        .map(|quota| quota.bounds.max_limit.unwrap_or(request.reservation))
        .chain(without_loans)
        .min()
}

impl Default for Scope {
    fn default() -> Self {
        Self::Namespace(String::new())
    }
}

impl ModelTotal {
    pub(crate) fn objection(&self, quota: &Quota, asked: Bytes) -> String {
        let Self { name, total } = self;
        format!(
            "{quota}: asked {asked}, above its total of {total} for the model {name}; ask for less"
        )
    }
}

/// As messages name it.
impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}quota {}", if self.is_cluster_wide() { "cluster " } else { "" }, self.name)
    }
}

impl Quota {
    pub fn is_cluster_wide(&self) -> bool {
        matches!(self.scope, Scope::Cluster(_))
    }

    /// Its claim on this version of the pod.
    pub fn claim(&self, pod: &impl Pod) -> Option<&Claim> {
        self.claims.get(&pod.standing().uid).filter(|claim| claim.version == pod.version())
    }

    pub fn spans(&self, namespace: &str, labels: &Labels) -> bool {
        match &self.scope {
            Scope::Namespace(own) => own == namespace,
            Scope::Cluster(selector) => selector.as_ref().is_some_and(|it| it.matches(labels)),
        }
    }

    /// The most that it may hold, if its cohort has that much idle. `None` is no bound.
    pub fn reach(&self) -> Option<Bytes> {
        match self.cohort {
            Some(_) => Some(self.bounds.total?.saturating_add(self.bounds.over_quota_limit?)),
            None => self.bounds.total,
        }
    }

    /// Whether it covers a pod with these labels, in a namespace that it spans.
    pub fn selects(&self, labels: &Labels) -> bool {
        self.selector.matches(labels)
    }

    /// The same for a pod that exists. Relabelling a pod frees nothing, and pods older than the quota count.
    pub fn counts(&self, pod: &Standing) -> bool {
        let admitted_by =
            if self.is_cluster_wide() { &pod.admitted_by_cluster } else { &pod.admitted_by };
        self.selects(&pod.labels) || admitted_by.contains(&self.name)
    }

    /// Why this quota could never hold the pod.
    pub fn objection(&self, request: Request) -> Option<String> {
        let Request { reservation, limit, exclusive, .. } = request;
        let Bounds { max, max_limit, allow_exclusive, .. } = self.bounds;
        let above = |size, bound: Option<Bytes>| bound.filter(|&bound| size > bound);
        let cause = if let Some(fault) = &self.fault {
            format!("it admits nothing until it is corrected: {fault}")
        } else if let Some(max) = above(reservation, max) {
            format!("asked {reservation}, above spec.perPod.max of {max}; ask for less")
        } else if let Some(total) = above(reservation, self.reach()) {
            let more = if self.cohort.is_some() { " plus spec.overQuotaLimit" } else { "" };
            format!("asked {reservation}, above spec.total{more} of {total}; ask for less")
        } else if let Some(most) = above(limit, max_limit) {
            format!("limits of {limit} are above spec.perPod.maxLimit of {most}; lower them")
        } else if limit > reservation && max_limit.is_none() {
            "a limit above the reservation needs spec.perPod.maxLimit; remove the limit".into()
        } else if exclusive && !allow_exclusive {
            format!("spec.allowExclusive is false; remove {EXCLUSIVE_ANNOTATION}")
        } else {
            return None;
        };
        Some(format!("{self}: {cause}"))
    }
}
