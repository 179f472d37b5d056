//! Asks the planner how room can be made for a demand, in each way that its quotas allow.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    rc::Rc,
};

use gpuquota_crds::{nomination::Place, placement};
use gpuquota_placement::Placement;
use gpuquota_preemption::{Candidate, Member, Plan, Problem, plan};
use gpuquota_quota::{Allowance, Demand, Fleet as _, Stage, Way};
use gpuquota_size::Bytes;

use super::{
    cluster::{Cluster, apart_by},
    fleet::Fleet,
};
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
/// `None` also where the pods need neither a victim nor a place that is kept.
pub(crate) fn decide<'a>(
    fleet: &Fleet,
    cluster: &mut Cluster,
    candidates: &mut Candidates<'a>,
    demand: &Demand<GpuPod>,
    ways: &[Way<GpuPod>],
) -> Option<Decision<'a>> {
    // A gang is planned for whole, also where a leader had got as far as nominating some of it.
    demand.pods.iter().for_each(|pod| cluster.release(pod));
    let choice = choose(fleet, cluster, candidates, demand, ways);
    let Some(choice) = choice.filter(|it| demand.needs_place || !it.victims.is_empty()) else {
        for (pod, place) in demand.pods.iter().filter_map(|pod| Some((pod, pod.place()?))) {
            cluster.keep(pod, place);
        }
        return None;
    };
    let mut victims = Vec::new();
    for (group, reclaimed_by) in choice.victims {
        let group = &mut candidates.groups[group];
        group.is_excluded = true;
        group.budgets.iter().for_each(|&budget| candidates.budgets[budget] -= 1);
        group.pods.iter().for_each(|pod| cluster.remove(pod));
        victims.extend(group.pods.iter().map(|&pod| (pod, reclaimed_by.clone())));
    }
    let seats = || demand.pods.iter().zip(&choice.allowances).zip(&choice.places);
    let request = |pod: &GpuPod, allowance| placement::within(allowance, pod.request.clone());
    for ((pod, allowance), place) in seats() {
        cluster.add(pod, &request(pod, allowance), place);
    }
    let places = seats().map(|((pod, allowance), (node, placement))| {
        let leaving = victims.iter().filter(|(it, _)| cluster.position_of(it) == Some(*node));
        let freed = leaving.map(|(it, _)| it.compute).sum();
        Place {
            node: cluster.traits[*node].name.clone(),
            gpus: placement.choice(&cluster.nodes[*node].gpus, &request(pod, allowance)),
            keeps_node: !cluster.nodes[*node].has_compute_for(freed),
            allowed: allowance.clone().into(),
        }
    });
    Some(Decision { places: places.collect(), victims })
}

/// A plan, with its victims as groups.
struct Choice {
    victims: Vec<(usize, Option<String>)>,
    places: Vec<(usize, Placement)>,
    allowances: Vec<Allowance>,
}

fn choose(
    fleet: &Fleet,
    cluster: &Cluster,
    candidates: &Candidates,
    demand: &Demand<GpuPod>,
    ways: &[Way<GpuPod>],
) -> Option<Choice> {
    let mut allowed: Vec<Rc<[bool]>> = Vec::new();
    for (position, pod) in demand.pods.iter().enumerate() {
        let alike = position.checked_sub(1).filter(|&last| demand.pods[last].filter == pod.filter);
        allowed.push(
            alike.map_or_else(|| cluster.allowed(fleet, pod).into(), |it| allowed[it].clone()),
        );
    }
    let keys: BTreeSet<_> = demand.pods.iter().flat_map(|pod| apart_by(pod)).collect();
    let values = |key: &&str| cluster.traits.iter().map(|node| node.label(key)).collect();
    let attempt = |way: &Way<GpuPod>| {
        let evictable = Vec::from_iter(candidates.evictable(demand, way));
        let members = demand.pods.iter().zip(&way.allowances).zip(&allowed);
        let members = members.map(|((pod, allowance), nodes)| Member {
            request: placement::within(allowance, pod.request.clone()),
            compute: pod.compute,
            nodes,
            apart_in: apart_by(pod)
                .filter_map(|key| keys.iter().position(|it| *it == key))
                .collect(),
        });
        let over_quota = way.over_quota.iter().map(|pod| pod.standing.uid.as_str());
        let over_quota: HashSet<_> =
            over_quota.filter_map(|it| candidates.by_uid.get(it)).collect();
        let candidate = |(group, (frees, by)): &(usize, (Vec<_>, Option<_>))| {
            candidates.candidate(cluster, *group, frees, by.is_some() || over_quota.contains(group))
        };
        let may_preempt = demand.pods.iter().all(|pod| pod.standing.may_preempt);
        let problem = Problem {
            members: members.collect(),
            shortfalls: way.shortfalls.clone(),
            candidates: evictable.iter().map(candidate).collect(),
            budgets: candidates.budgets.clone(),
            outranks: may_preempt.then(|| demand.priority()),
            topologies: keys.iter().map(values).collect(),
        };
        let Plan { victims, places, harm } = plan(&cluster.nodes, &problem)?;
        let victims = victims.into_iter().map(|one| &evictable[one]);
        let victims = victims.map(|(group, (_, by))| (*group, by.map(String::from))).collect();
        Some((harm, Choice { victims, places, allowances: way.allowances.clone() }))
    };
    ways.iter().filter_map(attempt).min_by_key(|(harm, _)| *harm).map(|(_, choice)| choice)
}
