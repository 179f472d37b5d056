//! The choice of victims: the least important first, and then as few of those as will do.

use std::{cmp::Reverse, collections::HashSet};

use gpuquota_placement::{Cost, GpuCapacity, Placement, place};
use gpuquota_size::Bytes;

use crate::{
    node::{Node, Resident},
    problem::{Harm, Plan, Problem},
};

/// `None` unless every shortfall can be met and every member placed. The plan may have no victims.
pub fn plan(nodes: &[Node], problem: &Problem) -> Option<Plan> {
    let mut order: Vec<_> = (0..problem.candidates.len()).collect();
    order.retain(|one| problem.is_affordable([one]));
    order.sort_by_key(|&one| {
        let candidate = &problem.candidates[one];
        (candidate.rank(), Reverse(candidate.created), Reverse(candidate.pods.first()))
    });
    let is_guarded = |one: usize| !problem.candidates[one].budgets.is_empty();
    plan_in_order(nodes, problem, &order).or_else(|| {
        // A budget may have been spent on pods that free too little.
        let frees = |one: usize| problem.candidates[one].frees.iter().copied().sum::<Bytes>();
        order.sort_by_key(|&one| is_guarded(one).then(|| Reverse(frees(one))));
        let may_help = !problem.shortfalls.is_empty() && is_guarded(*order.last()?);
        may_help.then(|| plan_in_order(nodes, problem, &order))?
    })
}

fn plan_in_order(nodes: &[Node], problem: &Problem, order: &[usize]) -> Option<Plan> {
    let mut on_node = vec![Vec::new(); nodes.len()];
    for &one in order {
        for node in problem.candidates[one].pods.iter().filter_map(|(_, node)| *node) {
            let is_new = on_node[node].last() != Some(&one);
            on_node[node].extend(is_new.then_some(one));
        }
    }
    let attempt = |outranks, quota_first| {
        let (victims, members) = (Vec::new(), vec![Vec::new(); nodes.len()]);
        let (on_node, gone) = (on_node.as_slice(), HashSet::new());
        Search { nodes, problem, order, on_node, outranks, victims, gone, members }.run(quota_first)
    };
    // Those that go for the quota may free GPUs too, or those that go for GPUs may free the quota.
    let best = |outranks| {
        let orders = if problem.shortfalls.is_empty() { &[true][..] } else { &[true, false] };
        orders.iter().filter_map(|&it| attempt(outranks, it)).min_by_key(|plan| plan.harm)
    };
    let is_outranked = |one: &Resident| one.uid.is_none() && Some(one.priority) < problem.outranks;
    let has_outranked = || nodes.iter().flat_map(|node| &node.residents).any(is_outranked);
    best(None).or_else(|| has_outranked().then(|| best(problem.outranks))?)
}

struct Search<'a> {
    nodes: &'a [Node],
    problem: &'a Problem<'a>,
    /// The candidates, the least important first.
    order: &'a [usize],
    /// For each node, those of them that have a pod there.
    on_node: &'a [Vec<usize>],
    /// Pods with no GPU memory and a lower priority than this count as gone.
    outranks: Option<i32>,
    victims: Vec<usize>,
    /// The victims' pods.
    gone: HashSet<&'a str>,
    /// For each node, the members that have been given it.
    members: Vec<Vec<usize>>,
}

/// What it takes to put one more member on a node.
#[derive(Clone)]
struct Offer {
    victims: Vec<usize>,
    cost: (Harm, Cost),
}

impl<'a> Search<'a> {
    fn run(mut self, quota_first: bool) -> Option<Plan> {
        if quota_first {
            self.meet_shortfalls()?;
        }
        self.place_members()?;
        self.meet_shortfalls()?;
        self.spare_the_needless();
        let mut places = Vec::new();
        for (node, members) in self.members.iter().enumerate().filter(|(_, all)| !all.is_empty()) {
            let placements = self.seat(node, &mut self.nodes[node].gpus.clone(), members, &[])?;
            places.extend(members.iter().zip(placements).map(|(member, it)| (member, (node, it))));
        }
        places.sort_by_key(|(member, _)| *member);
        let places = places.into_iter().map(|(_, place)| place).collect();
        Some(Plan { harm: self.problem.harm(&self.victims), victims: self.victims, places })
    }

    fn uids(&self, candidate: usize) -> impl Iterator<Item = &'a str> + use<'a> {
        self.problem.candidates[candidate].pods.iter().map(|(uid, _)| *uid)
    }

    fn nodes_of(&self, candidate: usize) -> impl Iterator<Item = usize> + use<'a> {
        self.problem.candidates[candidate].pods.iter().filter_map(|(_, node)| *node)
    }

    fn evict(&mut self, candidate: usize) {
        self.victims.push(candidate);
        self.gone.extend(self.uids(candidate));
    }

    fn is_victim(&self, candidate: usize) -> bool {
        self.uids(candidate).any(|uid| self.gone.contains(uid))
    }

    fn meet_shortfalls(&mut self) -> Option<()> {
        let (problem, mut rest) = (self.problem, self.order.iter());
        let mut missing = problem.missing(&self.victims);
        while missing.iter().any(|&amount| amount > Bytes::ZERO) {
            let &next = rest.find(|&one| {
                let frees = |index| problem.candidates[*one].frees(index).min(missing[index]);
                (0..missing.len()).any(|index| frees(index) > Bytes::ZERO)
                    && !self.is_victim(*one)
                    && problem.is_affordable(self.victims.iter().chain([one]))
            })?;
            self.evict(next);
            missing = problem.missing(&self.victims);
        }
        Some(())
    }

    /// The largest member first: it has the fewest places to go.
    fn place_members(&mut self) -> Option<()> {
        let all = &self.problem.members;
        let mut order: Vec<_> = (0..all.len()).collect();
        order.sort_by_key(|&one| {
            let shares = all[one].request.containers.iter().map(|(_, it)| (it.percent, it.total()));
            Reverse(shares.max())
        });
        // A gang's members are mostly alike, so only the nodes that have changed are searched again.
        let (mut offers, mut previous) = (Vec::new(), None::<usize>);
        for member in order {
            let is_alike = previous.replace(member).is_some_and(|other| {
                let (one, other) = (&all[member], &all[other]);
                one.request.is_like(&other.request) && one.compute == other.compute
            });
            if !is_alike {
                offers = vec![None; self.nodes.len()];
            }
            let open = self.problem.open_to(member, &self.members);
            let allowed = || (0..self.nodes.len()).filter(|&node| open[node]);
            for node in allowed() {
                offers[node].get_or_insert_with(|| self.offer(node, member));
            }
            let made = allowed().filter_map(|node| Some((node, offers[node].as_ref()?.as_ref()?)));
            let (node, offer) = made.min_by_key(|(_, offer)| offer.cost)?;
            for victim in offer.victims.clone() {
                self.evict(victim);
                self.nodes_of(victim).for_each(|node| offers[node] = None);
                if !self.problem.candidates[victim].budgets.is_empty() {
                    previous = None;
                }
            }
            self.members[node].push(member);
            offers[node] = None;
        }
        Some(())
    }

    fn offer(&self, node: usize, member: usize) -> Option<Offer> {
        let members = [self.members[node].as_slice(), &[member]].concat();
        let mut gpus = self.nodes[node].gpus.clone();
        let mut cost_without =
            |victims: &[usize]| Some(self.seat(node, &mut gpus, &members, victims)?.pop()?.cost);
        if let Some(cost) = cost_without(&[]) {
            return Some(Offer { victims: Vec::new(), cost: (Harm::default(), cost) });
        }
        let mut all: Vec<_> =
            self.on_node[node].iter().copied().filter(|&it| !self.is_victim(it)).collect();
        cost_without(&all)?;
        // Where the least important are too many for a budget, the guarded ones are spared first.
        for _ in 0..2 {
            let mut victims = all.clone();
            for position in (0..victims.len()).rev() {
                let spared = victims.remove(position);
                if cost_without(&victims).is_none() {
                    victims.insert(position, spared);
                }
            }
            if self.problem.is_affordable(self.victims.iter().chain(&victims)) {
                let cost = (self.problem.harm(&victims), cost_without(&victims)?);
                return Some(Offer { victims, cost });
            }
            all.sort_by_key(|&one| !self.problem.candidates[one].budgets.is_empty());
        }
        None
    }

    /// Places these members on the node, without the victims and `more`. `gpus` is a copy of its
    /// GPUs to work on, since their shares are far cheaper to copy again than the whole.
    fn seat(
        &self,
        node: usize,
        gpus: &mut [GpuCapacity],
        members: &[usize],
        more: &[usize],
    ) -> Option<Vec<Placement>> {
        let Node { gpus: now, allocatable, residents } = &self.nodes[node];
        let stays = |uid: &str| {
            !self.gone.contains(uid) && !more.iter().any(|&one| self.uids(one).any(|it| it == uid))
        };
        let staying = residents.iter().filter(|one| match &one.uid {
            Some(uid) => stays(uid),
            None => Some(one.priority) >= self.outranks,
        });
        let members = members.iter().map(|&one| &self.problem.members[one]);
        let asked = staying.map(|one| one.compute).chain(members.clone().map(|one| one.compute));
        if !allocatable.covers(asked.sum()) {
            return None;
        }
        for (gpu, now) in gpus.iter_mut().zip(now) {
            gpu.shares.clear();
            gpu.shares.extend(now.shares.iter().filter(|held| stays(&held.pod_uid)).cloned());
        }
        let placed = members.map(|member| {
            let placement = place(gpus, &member.request)?;
            placement.occupy(gpus, &member.request);
            Some(placement)
        });
        placed.collect()
    }

    /// The most important first. A later victim may have made an earlier one needless.
    fn spare_the_needless(&mut self) {
        let chosen: Vec<_> =
            self.order.iter().copied().filter(|&one| self.is_victim(one)).collect();
        for candidate in chosen.into_iter().rev() {
            self.victims.retain(|&one| one != candidate);
            for uid in self.uids(candidate) {
                self.gone.remove(uid);
            }
            let is_met = self.problem.missing(&self.victims).iter().all(|&it| it == Bytes::ZERO);
            match is_met.then(|| self.rearranged(candidate)).flatten() {
                Some(members) => self.members = members,
                None => self.evict(candidate),
            }
        }
    }

    /// The members' nodes with this candidate spared. Those that it displaces go where others are evicted.
    fn rearranged(&self, spared: usize) -> Option<Vec<Vec<usize>>> {
        let fits = |node: usize, members: &[usize]| {
            self.seat(node, &mut self.nodes[node].gpus.clone(), members, &[]).is_some()
        };
        let (mut members, mut displaced) = (self.members.clone(), Vec::new());
        for node in self.nodes_of(spared) {
            while !members[node].is_empty() && !fits(node, &members[node]) {
                displaced.extend(members[node].pop());
            }
        }
        for member in displaced {
            let open = self.problem.open_to(member, &members);
            let node = self.victims.iter().flat_map(|&one| self.nodes_of(one)).find(|&node| {
                open[node] && fits(node, &[members[node].as_slice(), &[member]].concat())
            })?;
            members[node].push(member);
        }
        Some(members)
    }
}
