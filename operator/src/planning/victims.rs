//! Asks the planner how room can be made for a demand, in each way that its quotas allow.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use gpuquota_crds::{nomination::Place, placement};
use gpuquota_preemption::{Candidate, Member, Plan, Problem, plan};
use gpuquota_quota::{Demand, Fleet as _, Stage, Way};
use gpuquota_size::Bytes;

use super::{cluster::Cluster, fleet::Fleet};
use crate::pod::GpuPod;

/// Every pod that could be evicted, with a gang's members together.
pub(crate) struct Candidates<'a> {
    groups: Vec<Group<'a>>,
    by_uid: HashMap<&'a str, usize>,
    /// How many evictions each disruption budget allows.
    budgets: Vec<usize>,
}

#[derive(Default)]
struct Group<'a> {
    pods: Vec<&'a GpuPod>,
    budgets: Vec<usize>,
    /// The API server would not evict one of its pods, or it has been chosen already.
    is_excluded: bool,
}

pub(crate) struct Decision<'a> {
    /// For each of the demand's pods.
    pub places: Vec<Place>,
    /// Each with the cluster quota that takes its total back, if it is over quota.
    pub victims: Vec<(&'a GpuPod, Option<String>)>,
}

/// The groups that a way may evict, each with what it frees and with `Decision`'s quota.
type Evictable<'w> = BTreeMap<usize, (Vec<Bytes>, Option<&'w str>)>;

impl<'a> Candidates<'a> {
    pub(crate) fn new(fleet: &Fleet, pods: &'a [Rc<GpuPod>]) -> Self {
        let mut all = Self { groups: Vec::new(), by_uid: HashMap::new(), budgets: Vec::new() };
        let (mut gangs, mut budgets) = (HashMap::new(), HashMap::new());
        for pod in pods
            .iter()
            .filter(|pod| pod.standing.stage == Stage::Admitted && !fleet.is_leaving(pod))
        {
            let next = all.groups.len();
            let position =
                pod.standing.gang_key().map_or(next, |key| *gangs.entry(key).or_insert(next));
            all.groups.extend((position == next).then(Group::default));
            all.by_uid.insert(&pod.standing.uid, position);
            let group = &mut all.groups[position];
            group.pods.push(pod);
            // One that is overdue would not go for being asked again.
            group.is_excluded |= pod.gone_by.is_some()
                || fleet.term.waiting.recent.borrow().refused.contains(&pod.standing.uid);
            let covering = fleet.term.cache.disruption_budgets.covering(pod);
            for (name, allowed) in covering.into_iter().filter(|_| pod.is_ready) {
                group.budgets.push(*budgets.entry((&pod.key.namespace, name)).or_insert_with(
                    || {
                        all.budgets.push(allowed);
                        all.budgets.len() - 1
                    },
                ));
            }
        }
        all
    }

    fn evictable<'w>(&self, demand: &Demand<GpuPod>, way: &Way<'w, GpuPod>) -> Evictable<'w> {
        let (mut all, priority) = (Evictable::new(), demand.priority());
        let group_of = |pod: &GpuPod| self.by_uid.get(pod.standing.uid.as_str()).copied();
        match &way.outranked {
            Some(pods) => {
                all.extend(pods.iter().filter_map(|pod| Some((group_of(pod)?, Default::default()))))
            }
            None => all.extend((0..self.groups.len()).map(|group| (group, Default::default()))),
        }
        for (group, one) in way.evictable.iter().filter_map(|one| Some((group_of(one.pod)?, one))) {
            let (frees, reclaimed_by) = all.entry(group).or_default();
            frees.resize(one.frees.len(), Bytes::ZERO);
            frees
                .iter_mut()
                .zip(&one.frees)
                .for_each(|(sum, more)| *sum = sum.saturating_add(*more));
            *reclaimed_by = reclaimed_by.or(one.reclaimed_by.map(|quota| quota.name.as_str()));
        }
        let own_gang = demand.pods[0].standing.gang_key();
        all.retain(|&group, (_, reclaimed_by)| {
            let Group { pods, is_excluded, .. } = &self.groups[group];
            !is_excluded
                && (own_gang.is_none() || pods[0].standing.gang_key() != own_gang)
                && (reclaimed_by.is_some()
                    || pods.iter().all(|pod| pod.standing.priority < priority))
        });
        all
    }

    fn candidate(
        &self,
        cluster: &Cluster,
        group: usize,
        frees: &[Bytes],
        is_over_quota: bool,
    ) -> Candidate<'a> {
        let Group { pods, budgets, .. } = &self.groups[group];
        let standings = || pods.iter().map(|pod| &pod.standing);
        Candidate {
            pods: pods
                .iter()
                .map(|pod| (pod.standing.uid.as_str(), cluster.position_of(pod)))
                .collect(),
            priority: standings().map(|it| it.priority).fold(i32::MIN, i32::max),
            created: standings().map(|it| it.created).fold(pods[0].standing.created, Ord::min),
            is_over_quota,
            frees: frees.into(),
            budgets: budgets.clone(),
        }
    }
}

/// The least harmful of the ways. `cluster` and `candidates` are left as they will be after it.
pub(crate) fn decide<'a>(
    fleet: &Fleet,
    cluster: &mut Cluster,
    candidates: &mut Candidates<'a>,
    demand: &Demand<GpuPod>,
    ways: &[Way<GpuPod>],
) -> Option<Decision<'a>> {
    let mut allowed: Vec<Rc<[bool]>> = Vec::new();
    for (position, pod) in demand.pods.iter().enumerate() {
        let alike = position.checked_sub(1).filter(|&last| demand.pods[last].filter == pod.filter);
        allowed.push(
            alike.map_or_else(|| cluster.allowed(fleet, pod).into(), |it| allowed[it].clone()),
        );
    }
    let attempt = |way| {
        let evictable = Vec::from_iter(candidates.evictable(demand, way));
        let members = demand.pods.iter().zip(&way.allowances).zip(&allowed);
        let members = members.map(|((pod, allowance), nodes)| Member {
            request: placement::within(allowance, pod.request.clone()),
            compute: pod.compute,
            nodes,
        });
        let candidate = |(group, (frees, by)): &(usize, (Vec<_>, Option<_>))| {
            candidates.candidate(cluster, *group, frees, by.is_some())
        };
        let problem = Problem {
            members: members.collect(),
            shortfalls: way.shortfalls.clone(),
            candidates: evictable.iter().map(candidate).collect(),
            budgets: candidates.budgets.clone(),
            outranks: demand
                .pods
                .iter()
                .all(|pod| pod.standing.may_preempt)
                .then(|| demand.priority()),
        };
        Some((plan(&cluster.nodes, &problem)?, problem.members, evictable, way))
    };
    let (Plan { victims, places, .. }, members, evictable, way) =
        ways.iter().filter_map(attempt).min_by_key(|(plan, ..)| plan.harm)?;

    let mut decision = Decision { places: Vec::new(), victims: Vec::new() };
    for (group, (_, reclaimed_by)) in victims.into_iter().map(|one| &evictable[one]) {
        let group = &mut candidates.groups[*group];
        group.is_excluded = true;
        group.budgets.iter().for_each(|&budget| candidates.budgets[budget] -= 1);
        group.pods.iter().for_each(|pod| cluster.remove(pod));
        decision
            .victims
            .extend(group.pods.iter().map(|&pod| (pod, reclaimed_by.map(String::from))));
    }
    for (((pod, member), place), allowance) in
        demand.pods.iter().zip(&members).zip(&places).zip(&way.allowances)
    {
        decision.places.push(Place {
            node: cluster.traits[place.0].name.clone(),
            gpus: place.1.choice(&cluster.nodes[place.0].gpus, &member.request),
            allowed: allowance.clone().into(),
        });
        cluster.add(pod, &member.request, place);
    }
    Some(decision)
}
