//! Fits all of a pod's containers on a node's GPUs, as they are now.

use std::cmp::Reverse;

use gpuquota_size::Bytes;
use itertools::Itertools;

use crate::{
    gpu::GpuCapacity,
    request::{Choice, ContainerRequest, Request},
    selector::Policy,
};

/// Bounds the search, which grows exponentially with a pod's containers.
const MAX_STEPS: usize = 512;

#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    /// For each of the request's containers, indices into the node's GPUs.
    pub gpus: Vec<Vec<usize>>,
    pub cost: Cost,
}

impl Placement {
    /// Gives the pod its shares of the GPUs that it was placed on.
    pub fn occupy(&self, gpus: &mut [GpuCapacity], request: &Request) {
        for (indices, (_, share)) in self.gpus.iter().zip(&request.containers) {
            request.take(*share, gpus, indices);
        }
    }

    /// The identities of each container's GPUs, by its name.
    pub fn choice(&self, gpus: &[GpuCapacity], request: &Request) -> Choice {
        let ids = |indices: &Vec<usize>| indices.iter().map(|&one| gpus[one].id.clone()).collect();
        let names = request.containers.iter().map(|(name, _)| name.clone());
        names.zip(self.gpus.iter().map(ids)).collect()
    }
}

/// Orders one pod's placements on different nodes. The least is the best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    /// Chosen GPUs on which a loan would have to be taken back.
    pub reclaims: usize,
    /// Workers of the same Job on the chosen GPUs. NCCL refuses two ranks on one GPU.
    pub fellow_workers: usize,
    /// Pairs among a container's GPUs that NVLink does not join.
    pub unlinked: usize,
    /// The memory left on the chosen GPUs, in the policy's order.
    gpu_room: u64,
    /// The same for the whole node, so that binpack also keeps whole nodes empty.
    node_room: u64,
}

impl Cost {
    /// What outweighs the policy.
    pub fn flaws(&self) -> (usize, usize, usize) {
        (self.reclaims, self.fellow_workers, self.unlinked)
    }
}

/// A GPU that the pod may use.
#[derive(Clone, Copy)]
struct Candidate {
    index: usize,
    free: Bytes,
    fellow_workers: usize,
}

struct Search<'a> {
    gpus: &'a [GpuCapacity],
    request: &'a Request,
    candidates: Vec<Candidate>,
    /// For each container, indices into `candidates`.
    chosen: Vec<Vec<usize>>,
    steps_left: usize,
}

/// The best GPUs for each container, or `None` where the pod does not fit now.
pub fn place(gpus: &[GpuCapacity], request: &Request) -> Option<Placement> {
    let candidates = gpus.iter().enumerate().filter_map(|(index, gpu)| {
        let least = request.containers.iter().map(|(_, share)| share.on(gpu)).min()?;
        let free = Some(gpu.free()).filter(|&free| free >= least && request.may_use(gpu))?;
        let fellows = gpu.shares.iter().filter(|held| request.is_fellow(held));
        Some(Candidate { index, free, fellow_workers: fellows.count() })
    });
    let candidates = Some(candidates.collect::<Vec<_>>()).filter(|all| !all.is_empty())?;
    // The largest first: it has the fewest places to go.
    let mut order: Vec<_> = request.containers.iter().map(|one| one.1).enumerate().collect();
    order.sort_by_key(|(_, share)| Reverse((share.percent, share.per_gpu, share.gpus)));
    let chosen = vec![Vec::new(); order.len()];
    let mut search = Search { gpus, request, candidates, chosen, steps_left: MAX_STEPS };
    search.fit(&order).then(|| search.finish())
}

impl<'a> Search<'a> {
    /// Takes each container's best GPUs, and others where a later container then has no room.
    fn fit(&mut self, containers: &[(usize, ContainerRequest)]) -> bool {
        let Some((&(container, share), rest)) = containers.split_first() else { return true };
        let roomy = self.roomy(share);
        let count = usize::try_from(share.gpus).unwrap_or(usize::MAX);
        if count == 1 {
            let mut tried = None;
            // What follows depends only on the room left, so a second GPU with the same would fail too.
            return roomy.into_iter().any(|one| {
                let gpu = self.gpu(one);
                let room = Some((self.candidates[one].free, gpu.whole(), gpu.vendor.as_str()));
                let is_new = std::mem::replace(&mut tried, room) != room;
                is_new && self.attempt(container, share, vec![one], rest)
            });
        }
        let groups = self.groups(&roomy, share, count);
        if groups.is_empty() {
            return false;
        }
        let others = roomy.into_iter().combinations(count).take(MAX_STEPS);
        groups.into_iter().chain(others).any(|group| {
            group.iter().map(|&one| &self.gpu(one).vendor).all_equal()
                && self.attempt(container, share, group, rest)
        })
    }

    fn attempt(
        &mut self,
        container: usize,
        share: ContainerRequest,
        group: Vec<usize>,
        rest: &[(usize, ContainerRequest)],
    ) -> bool {
        let Some(steps_left) = self.steps_left.checked_sub(1) else { return false };
        self.steps_left = steps_left;
        let size = share.on_each(group.iter().map(|&one| self.gpu(one)));
        self.adjust(&group, |free| free.saturating_sub(size));
        let fits = self.fit(rest);
        if fits {
            self.chosen[container] = group;
        } else {
            self.adjust(&group, |free| free.saturating_add(size));
        }
        fits
    }

    fn adjust(&mut self, group: &[usize], change: impl Fn(Bytes) -> Bytes) {
        for &one in group {
            self.candidates[one].free = change(self.candidates[one].free);
        }
    }

    /// The candidates that have room for the container, the best first.
    fn roomy(&self, share: ContainerRequest) -> Vec<usize> {
        let all = 0..self.candidates.len();
        let mut roomy: Vec<_> =
            all.filter(|&one| self.candidates[one].free >= share.on(self.gpu(one))).collect();
        roomy.sort_by_key(|&one| {
            (self.drawbacks(one, share), self.in_order(self.candidates[one].free))
        });
        roomy
    }

    /// Whether a loan would be taken back for the container, and how many of its Job it would join.
    fn drawbacks(&self, one: usize, share: ContainerRequest) -> (bool, usize) {
        let (candidate, gpu) = (self.candidates[one], self.gpu(one));
        (candidate.free.saturating_sub(share.on(gpu)) < gpu.lent, candidate.fellow_workers)
    }

    /// Sets of `count` GPUs of one vendor, the best first. Each grows from one GPU along its links.
    fn groups(&self, roomy: &[usize], share: ContainerRequest, count: usize) -> Vec<Vec<usize>> {
        let mut groups = Vec::new();
        for group in roomy.iter().filter_map(|&seed| self.grow(seed, roomy, share, count)) {
            let reclaims = group.iter().filter(|&&one| self.drawbacks(one, share).0).count();
            let flaws = (reclaims, self.fellow_workers(&group), self.unlinked(&group));
            let is_last_word = self.chosen.len() == 1 && flaws == (0, 0, 0);
            groups.push((flaws, group));
            if is_last_word {
                break;
            }
        }
        groups.sort_by_key(|(flaws, _)| *flaws);
        groups.into_iter().map(|(_, group)| group).collect()
    }

    fn grow(
        &self,
        seed: usize,
        roomy: &[usize],
        share: ContainerRequest,
        count: usize,
    ) -> Option<Vec<usize>> {
        let vendor = &self.gpu(seed).vendor;
        let others = roomy.iter().filter(|&&one| one != seed && self.gpu(one).vendor == *vendor);
        // Each with how many of the group it is not linked to.
        let mut others: Vec<_> = others.map(|&one| (one, 0)).collect();
        let (mut group, mut latest) = (vec![seed], seed);
        while group.len() < count {
            for (one, unlinked) in &mut others {
                *unlinked += usize::from(!self.are_linked(latest, *one));
            }
            let flaws = others.iter().map(|one| (self.drawbacks(one.0, share), one.1));
            let (best, _) = flaws.enumerate().min_by_key(|(_, flaws)| *flaws)?;
            (latest, _) = others.remove(best);
            group.push(latest);
        }
        Some(group)
    }

    fn fellow_workers(&self, group: &[usize]) -> usize {
        group.iter().map(|&one| self.candidates[one].fellow_workers).sum()
    }

    fn unlinked(&self, group: &[usize]) -> usize {
        group.iter().array_combinations().filter(|&[&a, &b]| !self.are_linked(a, b)).count()
    }

    fn are_linked(&self, a: usize, b: usize) -> bool {
        self.gpu(a).links.contains(&self.gpu(b).id)
    }

    fn in_order(&self, room: Bytes) -> u64 {
        match self.request.selector.policy.unwrap_or_default() {
            Policy::Binpack => room.get(),
            Policy::Spread => u64::MAX - room.get(),
        }
    }

    fn finish(mut self) -> Placement {
        let left = self.chosen.iter().flatten().map(|&one| self.candidates[one].free);
        let reclaims = |&&one: &&usize| self.candidates[one].free < self.gpu(one).lent;
        let cost = Cost {
            reclaims: self.chosen.iter().flatten().filter(reclaims).count(),
            fellow_workers: self.chosen.iter().map(|group| self.fellow_workers(group)).sum(),
            unlinked: self.chosen.iter().map(|group| self.unlinked(group)).sum(),
            gpu_room: self.in_order(left.sum()),
            node_room: self.in_order(self.candidates.iter().map(|one| one.free).sum()),
        };
        for group in &mut self.chosen {
            group.iter_mut().for_each(|one| *one = self.candidates[*one].index);
            group.sort_unstable();
        }
        Placement { gpus: self.chosen, cost }
    }

    fn gpu(&self, candidate: usize) -> &'a GpuCapacity {
        &self.gpus[self.candidates[candidate].index]
    }
}
