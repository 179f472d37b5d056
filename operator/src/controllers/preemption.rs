//! Makes room for waiting pods, across the cluster: for their quotas, their cohorts and on GPUs.
//!
//! Each pass first sees to what earlier ones began, and then takes the demands by priority and age.

use std::{
    cell::LazyCell,
    cmp::Reverse,
    collections::{BTreeSet, HashMap, HashSet},
    rc::Rc,
    time::Duration,
};

use gpuquota_crds::record;
use gpuquota_quota::{Demand, Plan, Setback, Stage, Way, setbacks};
use tokio::{
    task::yield_now,
    time::{Instant, sleep},
};

use super::{
    eviction::{Cause, evict_together},
    nominations,
    pod_writes::{annotating, swap},
    volumes,
};
use crate::{
    cache::Subject,
    metrics::{PREEMPTION_PLAN_SECONDS, PREEMPTION_PLANS},
    planning::{Candidates, Cluster, Fleet, Snapshot, decide},
    pod::GpuPod,
    queue::Priority,
    term::Term,
};

/// For timeouts, and for changes that queue no pass, such as the end of a pod with no GPU.
const RECHECK: Duration = Duration::from_secs(5);
/// After so many the snapshot is getting old.
const DECISIONS_A_PASS: usize = 32;
/// A pass is followed by a rest of this many times its planning, so that admission keeps the thread.
const REST: u32 = 4;

struct Pass<'a> {
    fleet: &'a Fleet<'a>,
    all_pods: &'a [Rc<GpuPod>],
    /// Built when it is first needed.
    cluster: Option<Cluster>,
    /// The UIDs of pods that this pass has changed, and so cannot plan for.
    changed: HashSet<&'a str>,
    planning: Duration,
    /// The first failure. The pass goes on, so that one pod cannot hold up the others.
    outcome: kube::Result<()>,
}

pub(super) async fn reconcile(term: &Term) -> kube::Result<()> {
    let start = Instant::now();
    term.waiting.forget_old_answers();
    let waiting = term.waiting.domains.borrow().clone();
    let subjects: BTreeSet<_> =
        waiting.into_iter().map(|it| term.cache.teams.representative(it)).collect();
    if subjects.is_empty() {
        return Ok(());
    }
    term.work.preemption.push((), Priority::Routine, RECHECK);
    let snapshots: Vec<_> =
        subjects.iter().map(|subject| Snapshot::cached(term, subject)).collect();
    let all_pods = term.cache.namespaces.all_pods();
    let fleet = Fleet::new(term, &all_pods);
    let domains: Vec<_> = snapshots.iter().map(|snapshot| snapshot.with(&fleet)).collect();
    let plans: Vec<_> = domains.iter().map(gpuquota_quota::plan).collect();
    let setbacks: Vec<_> =
        domains.iter().flat_map(|domain| setbacks(domain, term.gang_timeout)).collect();

    let (cluster, changed, planning) = (None, HashSet::new(), start.elapsed());
    let mut pass =
        Pass { fleet: &fleet, all_pods: &all_pods, cluster, changed, planning, outcome: Ok(()) };
    pass.see_to_nominations().await;
    for setback in setbacks {
        pass.let_go(setback).await;
    }
    pass.serve(&subjects.iter().zip(&plans).collect::<Vec<_>>()).await;
    sleep((pass.planning * REST).min(RECHECK)).await;
    pass.outcome
}

impl<'a> Pass<'a> {
    fn note(&mut self, outcome: kube::Result<()>) {
        if self.outcome.is_ok() {
            self.outcome = outcome;
        }
    }

    fn cluster(&mut self) -> &mut Cluster {
        self.cluster.get_or_insert_with(|| {
            let start = Instant::now();
            let cluster = Cluster::new(self.fleet);
            self.planning += start.elapsed();
            cluster
        })
    }

    /// Keeps their places and evicts their victims, which an earlier leader may not have finished.
    async fn see_to_nominations(&mut self) {
        let (fleet, all_pods) = (self.fleet, self.all_pods);
        let by_uid = LazyCell::new(|| {
            HashMap::<_, _>::from_iter(all_pods.iter().map(|it| (&it.standing.uid, &**it)))
        });
        let mut nominated: Vec<_> = all_pods
            .iter()
            .filter_map(|pod| Some((pod, pod.place()?, pod.nomination.as_deref()?)))
            .collect();
        nominated.sort_by_key(|(pod, _, nomination)| (nomination.until, &pod.key));
        let kept: Vec<_> = nominated
            .iter()
            .map(|(pod, place, it)| fleet.now < it.until && self.cluster().keep(pod, place))
            .collect();
        for ((pod, place, nomination), is_kept) in nominated.into_iter().zip(kept) {
            let victims =
                nomination.victims.iter().filter_map(|it| Some((it, *by_uid.get(&it.uid)?)));
            let outcome = match is_kept {
                true => nominations::evict_for(fleet.term, pod, Some(&place.node), victims).await,
                false => nominations::end(fleet, pod, nomination).await,
            };
            self.note(outcome);
        }
    }

    async fn let_go(&mut self, setback: Setback<'a, GpuPod>) {
        let term = self.fleet.term;
        let (Setback::Requeue(pods) | Setback::Evict(pods)) = &setback;
        self.changed.extend(pods.iter().map(|pod| pod.standing.uid.as_str()));
        match setback {
            Setback::Requeue(pods) => {
                for pod in pods {
                    let outcome = swap(term, pod, annotating(record::at_requeue())).await;
                    self.note(outcome.map(drop));
                }
            }
            Setback::Evict(pods) => {
                let outcome = evict_together(term, pods, Cause::GangTimeout).await;
                self.note(outcome);
            }
        }
    }

    async fn serve(&mut self, plans: &[(&Subject, &Plan<'a, GpuPod>)]) {
        let (fleet, term, all_pods) = (self.fleet, self.fleet.term, self.all_pods);
        let mut demands: Vec<_> = plans
            .iter()
            .flat_map(|&(subject, plan)| plan.demands.iter().map(move |it| (subject, plan, it)))
            .collect();
        demands.sort_by_key(|(.., it)| {
            (Reverse(it.priority()), it.pods[0].standing.created, &it.pods[0].key)
        });
        let admitted = all_pods.iter().filter(|pod| pod.standing.stage == Stage::Admitted);
        let lowest = admitted.map(|pod| pod.standing.priority).min().unwrap_or(i32::MAX);
        let mut candidates = None;
        let (mut hopeless, mut placeless) = (Vec::<&GpuPod>::new(), HashSet::new());
        // What a quota lacks is worked out for one queued demand, with nothing yet kept for another.
        let (mut served, mut decisions) = (HashSet::new(), 0);

        for (subject, plan, demand) in demands {
            let (first, was_placeless) = (
                demand.pods[0],
                term.waiting.placeless.borrow().contains(&demand.pods[0].standing.uid),
            );
            let uids = || demand.pods.iter().map(|pod| pod.standing.uid.clone());
            let is_alone = !demand.is_queued() && !demand.needs_place;
            if decisions == DECISIONS_A_PASS
                || demand.is_queued() && served.contains(subject)
                || demand.pods.iter().any(|pod| {
                    fleet.is_paused(pod) || self.changed.contains(pod.standing.uid.as_str())
                })
                || is_alone && hopeless.iter().any(|other| is_alike(first, other))
            {
                placeless.extend(uids().filter(|_| was_placeless));
                continue;
            }
            let start = Instant::now();
            let mut ways = plan.ways(demand);
            ways.retain(|way| demand.needs_place || has_rivals(way, demand, lowest));
            self.planning += start.elapsed();
            let mut decision = None;
            if !ways.is_empty() && self.read_volumes(demand).await {
                let start = Instant::now();
                let candidates = candidates.get_or_insert_with(|| Candidates::new(fleet, all_pods));
                let cluster = self.cluster.get_or_insert_with(|| Cluster::new(fleet));
                decision = decide(fleet, cluster, candidates, demand, &ways);
                self.planning += start.elapsed();
                PREEMPTION_PLANS.inc([]);
                PREEMPTION_PLAN_SECONDS.add([], start.elapsed());
            }
            match decision {
                Some(decision) => {
                    decisions += 1;
                    served.insert(subject);
                    let outcome = nominations::nominate(fleet, &demand.pods, decision).await;
                    self.note(outcome);
                }
                None if is_alone => hopeless.push(first),
                None if demand.awaits_only_gpus => {
                    placeless.extend(uids());
                    if !was_placeless {
                        term.work.domains.push_now(subject.clone());
                    }
                }
                None => {}
            }
            term.waiting
                .placeless
                .borrow_mut()
                .extend(uids().filter(|uid| placeless.contains(uid)));
            yield_now().await;
        }
        term.waiting.placeless.replace(placeless);
    }

    async fn read_volumes(&mut self, demand: &Demand<'_, GpuPod>) -> bool {
        for pod in &demand.pods {
            if let Err(error) = volumes::read(self.fleet.term, pod).await {
                self.note(Err(error));
                return false;
            }
        }
        true
    }
}

/// Whether anybody may be evicted in this way. `lowest` is the priority of the cluster's least pod.
fn has_rivals(way: &Way<GpuPod>, demand: &Demand<GpuPod>, lowest: i32) -> bool {
    !way.evictable.is_empty()
        || way.outranked.as_ref().map_or(lowest < demand.priority(), |it| !it.is_empty())
}

/// Whether there is no room to be made for one admitted pod, if there is none for the other.
fn is_alike(one: &GpuPod, other: &GpuPod) -> bool {
    fn needs(pod: &GpuPod) -> impl PartialEq {
        let (standing, request) = (&pod.standing, &pod.request);
        let quotas = (&standing.namespace, &standing.admitted_by, &standing.admitted_by_cluster);
        let rank = (
            standing.priority,
            standing.may_preempt,
            standing.has_our_scheduler,
            standing.gang_key(),
        );
        (
            quotas,
            rank,
            &standing.allowance,
            &request.containers,
            &request.selector,
            pod.compute,
            &pod.filter,
        )
    }
    needs(one) == needs(other)
}
