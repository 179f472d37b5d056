//! Quota admission for one domain: read, plan, record by compare-and-swap, remove the gates.
//!
//! No lease is needed for this to be safe. A gate is removed only after every quota that the pod
//! depends on has recorded a claim for it, and a plan that admits reads the quotas first and the
//! pods second. So each pod that another leader admits is among the pods read, or among the claims
//! read, or its claim makes our own write to a quota fail. docs/internals/architecture.md has the argument.
//!
//! The pods are read from the API server only where another has written a quota since the cache
//! was last seen to hold all of that quota's pods. Otherwise every admission since has been ours.
//! New pods need no reading at all where the cache also has the quotas that the webhook has just read.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use futures::{StreamExt, stream};
use gpuquota_crds::{names::QUOTA_GATE, placement, record};
use gpuquota_quota::{Admission, Pod as _, Stage, Usage};
use serde_json::{Value, json};

use super::{
    pod_writes::{CONCURRENT_WRITES, annotating, swap},
    quota_status::write as write_quota,
};
use crate::{
    cache::{Subject, is_older},
    hardware,
    metrics::{ADMISSIONS, QUEUE_WAIT_SECONDS},
    planning::{Fleet, Snapshot},
    pod::GpuPod,
    queue::Priority,
    quota::{self, QuotaObject},
    quota_status::{self, PodUsage},
    term::{QuotaUpdate, Term},
};

/// How long a quota that the watch has yet to show can be overlooked. A pod's age is in whole seconds.
const NEW_FOR: Duration = Duration::from_secs(2);
/// How often a domain is planned again while room is kept for a gang's lost member.
const VACANCY_CHECK: Duration = Duration::from_secs(5);

type Plan<'a> = gpuquota_quota::Plan<'a, GpuPod>;

pub(super) async fn reconcile(term: &Term, subject: Subject) -> kube::Result<()> {
    let representative = term.cache.teams.representative(subject.clone());
    if representative != subject {
        term.waiting.domains.borrow_mut().remove(&subject);
        term.work.domains.push_now(representative);
        return Ok(());
    }
    let cached = Snapshot::cached(term, &subject);
    let fleet = Fleet::new(term, &cached.pods);
    let guess = gpuquota_quota::plan(&cached.with(&fleet));
    match fleet.was_asked_for_kinds() {
        true => term.waiting.on_hardware.borrow_mut().insert(subject.clone()),
        false => term.waiting.on_hardware.borrow_mut().remove(&subject),
    };
    queue_what_follows(term, &subject, &cached, &guess);
    if guess.admissions.is_empty() && claims_are_spent(&cached) {
        return apply(term, &cached, guess).await;
    }
    // A list so soon after the webhook's would wait 100 ms for the API server's own cache.
    if suffices_for(&cached, &guess)
        && term.accounts.cover(&cached.quotas)
        && apply(term, &cached, guess).await.is_ok()
    {
        return Ok(());
    }
    let mut live = Snapshot::read(term, &subject).await?;
    let is_current = |live: &Snapshot, name: &str| {
        let both = term.cache.teams.namespace(name).zip(live.namespaces.get(name));
        both.is_some_and(|(cached, read)| {
            !is_older(&cached.resource_version, &read.resource_version)
        })
    };
    // A pod that we admit in a namespace that the cache lacks would be missing from its next plan.
    let spans_namespaces = live.quotas.iter().any(|one| one.quota.is_cluster_wide());
    let is_accounted = term.accounts.cover(&live.quotas)
        && (!spans_namespaces || live.namespaces.keys().all(|name| is_current(&live, name)));
    match is_accounted {
        true => live.take_cached_pods(term),
        false => live.read_pods(term).await?,
    }
    let fleet = Fleet::new(term, &live.pods);
    let plan = gpuquota_quota::plan(&live.with(&fleet));
    for (quota, usage) in live.quotas.iter().zip(plan.usages()).filter(|_| !is_accounted) {
        term.accounts.check(&term.cache, quota, &usage.holders, |name| is_current(&live, name));
    }
    apply(term, &live, plan).await
}

fn queue_what_follows(term: &Term, subject: &Subject, snapshot: &Snapshot, plan: &Plan) {
    let needs_upkeep = |pod: &GpuPod| {
        pod.place().is_some()
            || pod.may_be_requeued()
            || pod.standing.provisional_since.is_some() && !pod.is_bound()
    };
    let waits = snapshot.pods.iter().any(|pod| needs_upkeep(pod))
        || plan
            .demands
            .iter()
            .any(|it| it.needs_place || !it.is_queued() || !plan.ways(it).is_empty());
    match waits {
        true => term.waiting.domains.borrow_mut().insert(subject.clone()),
        false => term.waiting.domains.borrow_mut().remove(subject),
    };
    term.queue_preemption();
    if !snapshot.lost.is_empty() {
        term.work.domains.push(subject.clone(), Priority::Routine, VACANCY_CHECK);
    }
}

/// Whether the plan admits only new pods, which were created under these very quotas.
fn suffices_for(snapshot: &Snapshot, plan: &Plan) -> bool {
    let mut known = HashMap::new();
    let mut is_new = |pod: &GpuPod| {
        let namespace = &pod.key.namespace;
        let known = known.entry(namespace.clone()).or_insert_with(|| {
            let labels = &snapshot.namespaces.get(namespace)?.labels;
            let spanning = snapshot.quotas.iter().filter(|one| one.quota.spans(namespace, labels));
            Some(quota::fingerprint(spanning.map(AsRef::as_ref)))
        });
        pod.quotas_seen == *known && pod.standing.created.elapsed().unwrap_or_default() < NEW_FOR
    };
    !plan.admissions.is_empty() && plan.admissions.iter().all(|one| is_new(one.pod))
}

/// A pod never returns to an earlier version, so this much can be known from a stale cache.
fn claims_are_spent(snapshot: &Snapshot) -> bool {
    let claims = snapshot.quotas.iter().flat_map(|one| &one.quota.claims);
    let mut open: Vec<_> = claims.map(|(uid, claim)| (uid, &claim.version)).collect();
    let uids: HashSet<_> = open.iter().map(|(uid, _)| *uid).collect();
    for pod in snapshot.pods.iter().filter(|pod| uids.contains(&pod.standing.uid)) {
        let is_past = |version| !pod.is_queued() && is_older(version, &pod.resource_version);
        open.retain(|(uid, version)| **uid != pod.standing.uid || !is_past(version));
    }
    open.is_empty()
}

/// Carries on past a failed write, so that one quota or pod cannot hold up the others.
async fn apply(term: &Term, snapshot: &Snapshot, plan: Plan<'_>) -> kube::Result<()> {
    let quotas = snapshot.quotas.iter().zip(plan.usages()).enumerate();
    let claims: Vec<_> = quotas
        .filter_map(|(index, (quota, usage))| {
            Some((index, stage_status(term, snapshot, quota, usage)?))
        })
        .collect();
    let swaps = stream::iter(&claims).map(async |(index, update)| {
        (*index, write_quota(term, &snapshot.quotas[*index].key, update).await)
    });
    let swaps: Vec<_> = swaps.buffer_unordered(CONCURRENT_WRITES).collect().await;
    let unrecorded: HashSet<_> =
        swaps.iter().filter(|(_, swap)| swap.is_err()).map(|(index, _)| *index).collect();
    for (pod, verdict) in plan.verdicts {
        term.set_verdict(pod, verdict);
    }

    let recorded = (plan.admissions.into_iter())
        .filter(|admission| !admission.guards.iter().any(|quota| unrecorded.contains(quota)));
    let admissions = recorded.map(|admission| {
        let patch = admitting(term, &admission);
        term.set_verdict(admission.pod, admission.verdict);
        (admission.pod, patch, true)
    });
    let revocations = (plan.revocations.into_iter())
        .map(|pod| (pod, annotating(record::at_revocation(&pod.resource_version)), false));
    let writes = stream::iter(admissions.chain(revocations)).map(async |(pod, patch, admits)| {
        if swap(term, pod, patch).await? && admits {
            ADMISSIONS.inc([]);
            if pod.standing.stage != Stage::Requeued {
                QUEUE_WAIT_SECONDS.observe([], pod.standing.created.elapsed().unwrap_or_default());
            }
        }
        Ok(())
    });
    let writes: Vec<_> = writes.buffer_unordered(CONCURRENT_WRITES).collect().await;
    swaps.into_iter().map(|(_, swap)| swap).chain(writes).collect()
}

/// Gives a status that has a new claim, and so must be written now. Any other is queued, so that
/// admission never waits for the budget.
fn stage_status(
    term: &Term,
    snapshot: &Snapshot,
    object: &QuotaObject,
    usage: &Usage<GpuPod>,
) -> Option<QuotaUpdate> {
    let of_pod = |pod: &GpuPod| term.cache.nodes.with_reports(pod, PodUsage::of);
    let status = quota_status::status(object, snapshot, usage, of_pod, term.now());
    let update = QuotaUpdate { resource_version: object.resource_version.clone(), status };
    term.quota_updates.borrow_mut().remove(&object.key);
    if !usage.is_recorded() {
        return Some(update);
    }
    if update.status != object.status {
        term.quota_updates.borrow_mut().insert(object.key.clone(), update);
        term.work.quotas.push(object.key.clone(), Priority::Routine, Duration::ZERO);
    }
    None
}

fn admitting(term: &Term, admission: &Admission<GpuPod>) -> Value {
    let Admission { pod, quotas, max_limit, allowance, is_provisional, .. } = admission;
    let names = |cluster_wide| {
        let own = quotas.iter().filter(|quota| quota.is_cluster_wide() == cluster_wide);
        own.map(|quota| quota.name.clone()).collect()
    };
    let mut patch = annotating(record::at_admission(&record::Terms {
        quotas: names(false),
        cluster_quotas: names(true),
        max_limit: *max_limit,
        allowance: allowance.clone(),
        provisional_since: is_provisional.then(|| term.now()),
    }));
    if pod.standing.stage != Stage::Requeued {
        patch["spec"] = json!({"schedulingGates": [{"name": QUOTA_GATE, "$patch": "delete"}]});
    }
    // The extender does better, and says why a node is unfit.
    if let Some(filter) = pod.filter.as_ref().filter(|_| !pod.standing.has_our_scheduler) {
        let request = placement::within(allowance, pod.request.clone());
        let unfit = hardware::unfit(request, &*term.cache.nodes.known_hardware());
        let node = pod.place().filter(|_| pod.standing.gang.is_some()).map(|it| it.node.as_str());
        if let Some(terms) =
            hardware::affinity(filter.terms.as_deref().unwrap_or_default(), unfit, node)
        {
            let affinity = &mut patch["spec"]["affinity"]["nodeAffinity"];
            affinity["requiredDuringSchedulingIgnoredDuringExecution"] =
                json!({"nodeSelectorTerms": terms});
        }
    }
    patch
}
